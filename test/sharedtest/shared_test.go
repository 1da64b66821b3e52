//go:build amd64

// Package sharedtest_test records processes that share memory. Each recording is verified when its test ends.
package sharedtest_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// record returns the path of a recording of a command that succeeds, and what was printed.
func record(t *testing.T, children string, command ...string) (path, output string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "run.rec")
	p := testenv.Start(t, testenv.Backstep(t), append([]string{"record", "--children=" + children, "-o", path, "--"}, command...)...)
	p.ExpectExit(0)
	return path, p.Output()
}

func expect(t *testing.T, output string, wanted ...string) {
	t.Helper()
	for _, text := range wanted {
		if !strings.Contains(output, text) {
			t.Fatalf("%q is not in:\n%s", text, output)
		}
	}
}

// expectWhole requires that a recording has some number of parts, and that none has stopped early.
func expectWhole(t *testing.T, path string, least int) {
	t.Helper()
	list, err := exec.Command(testenv.Backstep(t), "replay", "--list", path).Output()
	testenv.Must(t, err)
	if strings.Count(string(list), "(process ") < least || strings.Contains(string(list), "unrecorded") {
		t.Fatalf("not every process was recorded:\n%s", list)
	}
}

func replayInGDB(t *testing.T, path string, options ...string) *testenv.Debugger {
	gdb := testenv.StartGDB(t, testenv.GDB(t))
	gdb.Do("set sysroot target:")
	gdb.Do("target remote | "+testenv.Backstep(t)+" replay "+strings.Join(options, " ")+" - "+path, "from target:/lib64/ld-linux")
	return gdb
}

func TestAccessesBesideAnOutsider(t *testing.T) {
	program := testenv.Compile(t, "testdata/accesses.c", "-O1", "-w", "-mno-red-zone")
	for _, scenario := range []string{"instructions", "races", "faults", "sparse"} {
		t.Run(scenario, func(t *testing.T) {
			path, output := record(t, "none", program, scenario)
			expect(t, output, "done")
			expectWhole(t, path, 1)
		})
	}
}

func TestTurnsOutliveWhatDisturbsThem(t *testing.T) {
	program := testenv.Compile(t, "testdata/turns.c", "-O1", "-pthread")
	for _, scenario := range []string{"read", "fork", "thread", "remove", "unrecordable", "robust", "spin"} {
		t.Run(scenario, func(t *testing.T) {
			native, err := exec.Command(program, scenario).Output()
			testenv.Must(t, err)
			_, output := record(t, "all", program, scenario)
			expect(t, output, string(native))
		})
	}
}

func TestAllIsKnownInTurns(t *testing.T) {
	path, _ := record(t, "all", testenv.Compile(t, "testdata/turns.c", "-O1", "-pthread"), "undisturbed")
	expectWhole(t, path, 2)
	replayInGDB(t, path, "--part=1").Script(`
		break mark if round == 19
		continue => =19
		print shared->far => = 0
		break mark if round == 21
		continue => =21
		print shared->far => = 42`)
}

func TestMultiprocessingPool(t *testing.T) {
	python := testenv.Tool(t, "/usr/bin/python3", "python3")
	path, output := record(t, "all", python, "-B", "testdata/pool.py")
	expect(t, output, "squares 2646700", "total 19900")
	expectWhole(t, path, 3)
}

func TestWatchpointFindsTheWriter(t *testing.T) {
	path, _ := record(t, "own", testenv.Compile(t, "testdata/turns.c", "-O1", "-pthread"), "undisturbed")
	// The processes begin to take turns between the two.
	for _, round := range []string{"3", "27"} {
		replayInGDB(t, path, "--part=1").Script(strings.NewReplacer("ROUND", round).Replace(`
			break work if round == ROUND
			continue => =ROUND
			delete
			watch -l shared->turn
			reverse-continue => now in part 2[^\n]*which wrote it.*Old value = ROUND.*shared->turn = round \+ 1
			print round + 1 => = ROUND
			reverse-continue => now in part 1.*shared->turn = round \+ 1
			print round + 2 => = ROUND`))
	}
}

func TestWriterHasItElsewhere(t *testing.T) {
	program := testenv.Compile(t, "testdata/elsewhere.c", "-w")
	for _, c := range []struct{ children, how, arrival string }{
		{"own", "fork", `which wrote it, and has it at 0x.*\*own = 42`},
		{"own", "exec", `now in part 3[^\n]*which wrote it.*\*own = 42`},
		{"none", "fork", `another process wrote this.*no recorded process.*Old value = 42`},
	} {
		t.Run(c.children+" "+c.how, func(t *testing.T) {
			path, _ := record(t, c.children, program, c.how)
			replayInGDB(t, path, "--part=1").Script(`
				tbreak seen
				continue => value=42
				watch -l *shared
				reverse-continue => ` + c.arrival)
		})
	}
}
