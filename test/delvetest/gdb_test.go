//go:build amd64

package delvetest

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func buildWorkers(t *testing.T) string {
	program := filepath.Join(t.TempDir(), "workers")
	if output, err := exec.Command("go", "build", "-gcflags=-N -l", "-o", program, "./testdata/workers").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return program
}

func TestGDBListsGoroutinesInAReplay(t *testing.T) {
	t.Parallel()
	recording := filepath.Join(t.TempDir(), "run.rec")
	testenv.Start(t, testenv.Backstep(t), "record", "-o", recording, "--", buildWorkers(t)).ExpectExit(0)
	gdb := testenv.Start(t, testenv.Backstep(t), "debug", "--gdb", testenv.GDB(t), "--gdb-arg=-nx", "--from", recording)
	run(gdb, `
		break main.square => Breakpoint 1
		continue => main.square \(n=
		info goroutines => \* +\d+ running +main.main.gowrap1
		print/x $sp => \$1 = 0x
		goroutine 1 backtrace => main\.main \(
		goroutine all frame => runtime\.gopark
		print $sp == $1 => = true
		frame => main.square \(n=
		set var n = 77 => Could not write|read-only|Cannot access
		reverse-finish => main.work`)
}
