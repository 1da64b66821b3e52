package record_test

import (
	"path/filepath"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func expectCount(t *testing.T, path string, count int) {
	t.Helper()
	if values, output := marks(t, path); len(values) != count || !countsUp(values) {
		t.Errorf("the recording has these marks:\n%s", output)
	}
	finish(t, start(t, "verify", path), 0)
}

func TestAChildsWriteHasItsMoment(t *testing.T) {
	expectCount(t, record(t, 0, "--", testenv.Compile(t, "testdata/objects.c", "-w")), 3)
}

func TestAGrowingLogIsStoredAboutOnce(t *testing.T) {
	program := testenv.Compile(t, "testdata/objects.c", "-w")
	for _, how := range []string{"closed", "open", "mremap"} {
		t.Run(how, func(t *testing.T) {
			path := record(t, 0, "--", program, filepath.Join(t.TempDir(), "log"), how)
			expectSmaller(t, path, 16<<20) // as input, and as a file
			expectCount(t, path, 32)
		})
	}
}

func TestWhatAChildMayHaveWrittenIsUnavailable(t *testing.T) {
	path := record(t, 0, "--", testenv.Compile(t, "testdata/objects.c", "-w"), "unread")
	replayInGDB(t, overPipe(t, path)).Script(`
		break mark
		continue => n=1
		print *shared => Cannot access memory
		set unwindonsignal on
		print peek() => SIGSEGV
		continue => n=7
		print *shared => = 7
		print peek() => = 7`)
}
