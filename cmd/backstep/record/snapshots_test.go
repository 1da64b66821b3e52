package record_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/test/recfiletest"
	"github.com/backstep-dev/backstep/test/testenv"
)

func requireSnapshot(t *testing.T, path string) []recfiletest.Section {
	sections := recfiletest.Split(t, path)
	if !slices.ContainsFunc(sections, func(s recfiletest.Section) bool { return s.Kind == recfile.Snapshot }) {
		t.Fatal("the recording has no snapshot")
	}
	return sections
}

// showsTheCrash looks at the end of long.c, and goes back to its start.
func showsTheCrash(t *testing.T, path string) {
	t.Helper()
	session(t, t.TempDir(), []string{"--from", path, "--at", "crash"},
		"print made; print heard; thread 2; print $xmm7.v2_int64[0]; thread 1; watch -l early; reverse-continue; print rounds",
		"// CRASH", "made half way", "an early input", "= 424242", "// EARLY", `\$4 = 0`)
}

func TestSnapshots(t *testing.T) {
	t.Parallel()
	program := testenv.Compile(t, "testdata/long.c", "-pthread")
	path := record(t, 128+11, "--", program)
	sections := requireSnapshot(t, path)

	t.Run("show what replay does", func(t *testing.T) { showsTheCrash(t, path) })

	t.Run("spare replay the way there", func(t *testing.T) {
		damaged := replaceLast(t, path, []byte("an early input"), []byte("an EARLY input"))
		session(t, t.TempDir(), []string{"--from", damaged, "--at", "crash"}, "print heard", "// CRASH", "an early input")
		finish(t, start(t, "verify", damaged), 1, "FAILED", "the call of read")
	})

	t.Run("are passed over if they are wrong", func(t *testing.T) {
		edited, input := 0, []byte("an early input")
		firstDigest := slices.IndexFunc(sections, func(s recfiletest.Section) bool { return s.Kind == recfile.Digest })
		for i, s := range sections {
			if s.Kind == recfile.Content && bytes.Contains(s.Data, input) && i > firstDigest && !bytes.Contains(s.Data, []byte("// CRASH")) {
				sections[i].Data = bytes.ReplaceAll(s.Data, input, []byte("a wrong memory"))
				edited++
			}
		}
		if edited == 0 {
			t.Fatal("no snapshot has the input")
		}
		showsTheCrash(t, writeFile(t, recfiletest.Join(recfile.Version, sections...)))
	})

	t.Run("end a saved history", func(t *testing.T) {
		saved := newPath(t)
		session(t, t.TempDir(), []string{"--", program}, "continue; record save "+saved, "SIGSEGV", "Saved the history")
		requireSnapshot(t, saved)
		verifies(t, saved)
		showsTheCrash(t, saved)
	})
}
