package record_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/test/recfiletest"
	"github.com/backstep-dev/backstep/test/testenv"
)

const keptFormat2 = "testdata/format-2.rec"

func large(t testing.TB) string {
	return testenv.Compile(t, "testdata/large.c", "-D_GNU_SOURCE", "-pthread", "-static", "-w")
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// recordSums records large.c, and returns the sums that it printed.
func recordSums(t *testing.T, args ...string) (path string, sums []string) {
	path = newPath(t)
	output := finish(t, start(t, append([]string{"record", "-o", path}, args...)...), 0)
	for _, match := range regexp.MustCompile(`sum (\d+)`).FindAllStringSubmatch(output, -1) {
		sums = append(sums, match[1])
	}
	return path, sums
}

func expectMarks(t *testing.T, path string, want []string, args ...string) {
	t.Helper()
	if got, _ := marks(t, path, args...); !slices.Equal(got, want) || len(want) == 0 {
		t.Errorf("the replay has %v, and the run had %v", got, want)
	}
}

func expectSmaller(t *testing.T, path string, limit int64) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	if info.Size() >= limit {
		t.Errorf("the recording has %d bytes, and should have under %d", info.Size(), limit)
	}
}

func TestAnEventLargerThanTheHistory(t *testing.T) {
	data := writeFile(t, slices.Concat(noise(3<<20), make([]byte, 16<<20), noise(1<<20+77)))
	path, sums := recordSums(t, "--history=16M", "--", large(t), "read", fmt.Sprint(20<<20+77), data)
	expectMarks(t, path, sums, "--history=16M")
	finish(t, start(t, "verify", path), 0)
}

func TestLikeContentsAreStoredOnce(t *testing.T) {
	const size = 2 << 20
	program, original := large(t), noise(size)
	edited := slices.Clone(original)
	edited[509*2000]++
	files := []string{writeFile(t, original), writeFile(t, original), writeFile(t, edited), writeFile(t, slices.Concat(original[size/2:], original[:size/2]))}
	path, sums := recordSums(t, append([]string{"--", program, "copies", fmt.Sprint(size)}, files...)...)
	expectMarks(t, path, sums)
	expectSmaller(t, path, size*3/2)

	path, sums = recordSums(t, "--children=all", "--", program, "forks", fmt.Sprint(size), files[0])
	for child := range 3 {
		expectMarks(t, path, sums[child:][:1], "--part", fmt.Sprint(child+2))
	}
	expectSmaller(t, path, size*5/2) // once as it was read, and once as it lies in memory
}

func TestManyMappingsInAnImage(t *testing.T) {
	path, sums := recordSums(t, "--children=all", "--", large(t), "mappings", "9000")
	expectMarks(t, path, sums, "--part=2")
}

// Among so many threads the tracer waits for one at a time, which must not keep it from reaping the rest.
func TestManyThreads(t *testing.T) {
	program := large(t)
	path, sums := recordSums(t, "--", program, "threads", "150")
	expectMarks(t, path, []string{"450"})
	if !slices.Equal(sums, []string{"450"}) {
		t.Errorf("the run had %v", sums)
	}
	expectMarks(t, record(t, 0, "--", program, "threads", "80", "exec"), []string{"3"})
	record(t, 128+9, "--", program, "threads", "80", "kill")
}

func TestTheSuggestedCommandCanBeTyped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "it's a $run; x.rec")
	output := finish(t, start(t, "record", "-o", path, "--", story(t, "-static"), "nothing"), 3)
	word := regexp.MustCompile("`backstep debug --from (.*)` replays it").FindStringSubmatch(output)[1]
	finish(t, testenv.Start(t, "sh", "-c", `exec "$0" replay --list `+word, testenv.Backstep(t)), 0, "exited with status 3")
}

type listedPart struct {
	PID, PPID int
	Origin    struct {
		Kind       string
		Part, Tick int
	}
	Arguments   []string
	Directory   string
	Begin       int64 `json:"begin_ns"`
	End         int64 `json:"end_ns"`
	Descriptors []struct {
		FD   int
		Name string
	}
}

func listParts(t *testing.T, path string) (parts []listedPart, origins []string) {
	for line := range strings.Lines(finish(t, start(t, "replay", "--list", "--format=json", path), 0)) {
		var part listedPart
		must(t, json.Unmarshal([]byte(line), &part))
		parts = append(parts, part)
		origins = append(origins, fmt.Sprint(part.Origin.Kind, part.Origin.Part))
	}
	return parts, origins
}

func TestPartsKnowWhereTheyComeFrom(t *testing.T) {
	program, input := story(t, "-static"), writeFile(t, nil)
	script := `cd /; "$0" "" 'two words' 7<"$1"; exec "$0" last`
	path := record(t, 3, "--children=all", "--", "bash", "--norc", "-c", script, program, input)
	parts, origins := listParts(t, path)
	if want := []string{"0", "fork1", "exec2", "exec1"}; !slices.Equal(origins, want) {
		t.Fatalf("the origins are %v, want %v", origins, want)
	}
	shell, child, last := parts[0], parts[2], parts[3]
	if child.PPID != shell.PID || !slices.Equal(child.Arguments, []string{program, "", "two words"}) || child.Directory != "/" ||
		!strings.Contains(fmt.Sprint(child.Descriptors), "{7 "+input+"}") {
		t.Errorf("the child is %+v", child)
	}
	if times := []int64{1, shell.Begin, parts[1].Begin, child.Begin, child.End, shell.End, last.Begin, last.End}; !slices.IsSorted(times) {
		t.Errorf("the times are %v", times)
	}
	if fork, exec := parts[1].Origin.Tick, last.Origin.Tick; fork <= 0 || exec <= fork {
		t.Errorf("the shell forks at tick %d, and execs at %d", fork, exec)
	}
	finish(t, start(t, "replay", "--list", "--format=tree", path), 0, `1  bash --norc .*from 0.000 s to .*\n   2    fork: .*\n   3      exec: .*two words.*\n\*  4    exec: .* last `)

	_, origins = listParts(t, record(t, 3, "--", "sh", "-c", `sh -c '"$0" x; :' "$0"; exit 3`, program))
	if want := []string{"0", "descent1"}; !slices.Equal(origins, want) {
		t.Errorf("by way of an unrecorded shell, the origins are %v", origins)
	}
	finish(t, start(t, "replay", "--list", "--format=yaml", path), 1, "give text, tree or json")
	finish(t, start(t, "replay", "--list", "--format=tree", kept), 0, `\*  1  /kept \(process`)
}

func keptNotes(t *testing.T, path string) (notes []string) {
	output := finish(t, start(t, "trace", "--from", path, "--part=1", "-b", "note", "--print", "what", "--print", "value"), 0)
	for _, match := range regexp.MustCompile(`what="(\w+)" value=(\d+)`).FindAllStringSubmatch(output, -1) {
		notes = append(notes, match[1]+match[2])
	}
	return notes
}

var format2Notes = []string{"read5", "input0", "mapped1", "rdtsc1", "signal10", "piped5", "far1200003", "child9", "thread2250000750000", "main1125000375000"}

// Every later version must pass this test with the same file.
func TestFormat2(t *testing.T) {
	if got := keptNotes(t, keptFormat2); !slices.Equal(got, format2Notes) {
		t.Errorf("got %v, want %v", got, format2Notes)
	}
	finish(t, start(t, "verify", keptFormat2), 0, `status 7: replays exactly\n.*status 9; forked from part 1: replays exactly\n`)
	if parts, origins := listParts(t, keptFormat2); !slices.Equal(origins, []string{"0", "fork1"}) || !slices.Equal(parts[1].Arguments, []string{"/kept", "an argument"}) {
		t.Errorf("the parts are %+v", parts)
	}
}

// This is what docs/format.md lets a later backstep add.
func TestLaterAdditionsArePassedOver(t *testing.T) {
	var sections []recfiletest.Section
	for _, s := range recfiletest.Split(t, keptFormat2) {
		sections = append(sections, recfiletest.Section{Kind: 255, Stream: s.Stream, Data: []byte("unknown")})
		switch s.Kind {
		case recfile.Machine, recfile.FileName, recfile.Begin, recfile.Thread, recfile.Ending, recfile.Process, recfile.Close:
			s.Data = append(s.Data, "more fields"...)
		case recfile.Events: // the input of the write becomes another note
			s.Data = bytes.Replace(s.Data, []byte("\x40\x01\x05piped"), []byte("\x7f\x01\x05other"), 1)
		}
		if s.Kind == recfile.Process && s.Stream == 2 {
			s.Data = append([]byte("\x01\x05turns"), s.Data[1:]...)
		}
		sections = append(sections, s)
	}
	contents := recfiletest.Join(2, sections...)
	path := writeFile(t, contents)
	if got := keptNotes(t, path); !slices.Equal(got, format2Notes) || !bytes.Contains(contents, []byte("\x05other")) {
		t.Errorf("got %v, want %v", got, format2Notes)
	}
	finish(t, start(t, "trace", "--from", path, "--part=2", "-b", "note"), 1, `needs .*"turns".*upgrade backstep`)
}
