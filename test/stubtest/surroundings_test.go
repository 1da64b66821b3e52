//go:build amd64

package stubtest

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// inEachPast runs a test in a live history and in a recording of surroundings.c, each time stopped at main.
func inEachPast(t *testing.T, test func(t *testing.T, gdb *testenv.Debugger, program string)) {
	program := testenv.Compile(t, "testdata/surroundings.c", "-pthread", "-w")
	for _, source := range []string{"live", "file"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			options, operands := []string{"--record=full"}, []string{program, "word"}
			if source == "file" {
				recording := filepath.Join(t.TempDir(), "run.rec")
				if output, err := exec.Command(testenv.Backstep(t), "record", "-o", recording, "--", program, "word").CombinedOutput(); err != nil {
					t.Fatalf("%v: %s", err, output)
				}
				options, operands = []string{"replay"}, []string{recording}
			}
			stub := testenv.StartStub(t, options, operands...)
			gdb := testenv.StartGDB(t, testenv.GDB(t), program)
			gdb.Do("target remote " + stub.Address)
			gdb.Script("tbreak main\ncontinue => main")
			test(t, gdb, program)
		})
	}
}

func TestProcIsThatOfThePast(t *testing.T) {
	inEachPast(t, func(t *testing.T, gdb *testenv.Debugger, program string) {
		core := filepath.Join(t.TempDir(), "core")
		gdb.Script(`break after
			continue => after
			info proc cwd => cwd = '/'
			info proc cmdline => Word
			break before
			reverse-continue => before
			info proc => (?s)cmdline = '\S+ word'.*cwd = '/usr'.*exe = '\S+/surroundings'
			info proc status => (?s)Name:\s+morning.*Threads:\s+2
			info proc stat => Exec file: morning
			info threads => (?s)"morning".*"young"
			print $fioff == (int)(long)&last_x87 => = 1
			print environment[3] == (unsigned)(long)&stored_x87 => = 1
			gcore ` + core + ` => Saved corefile`)
		if maps := gdb.Do("info proc mappings", `0x510000000`, `0x2[0-9a-f]000 .*\[stack\]`, `\[heap\]`); strings.Contains(maps, "0x620000000") {
			t.Errorf("a later mapping is listed:\n%s", maps)
		}
		testenv.StartGDB(t, testenv.GDB(t), program, core).Do("print first", `"dawn"`)
	})
}

func TestBreakpointWhereAHandlerInterruptedIsHitOnceALap(t *testing.T) {
	inEachPast(t, func(_ *testing.T, gdb *testenv.Debugger, _ string) {
		gdb.Script(`break after
			continue => after
			continue => SIGTRAP
			break *interrupted
			reverse-continue => Breakpoint 3
			print 10 * lap + handled => = 23
			reverse-continue => Breakpoint 3
			print 10 * lap + handled => = 12
			reverse-continue => Breakpoint 3
			print 10 * lap + handled => = 1\b
			reverse-continue => after
			continue => Breakpoint 3
			print 10 * lap + handled => = 1\b
			continue => Breakpoint 3
			print 10 * lap + handled => = 12`)
	})
}

func TestOwnTrapIsSeenAgainInThePast(t *testing.T) {
	inEachPast(t, func(_ *testing.T, gdb *testenv.Debugger, _ string) {
		gdb.Script(`break after
			break end
			continue => after
			continue => SIGTRAP
			signal SIGTRAP => end
			print handled * 1000 + trap_code => = 4128
			reverse-continue => SIGTRAP
			print $pc == (char *)&trap + 1 && $_siginfo.si_code == 128 && handled == 3 => = 1
			reverse-continue => after
			continue => SIGTRAP
			tbreak on_signal
			continue => on_signal \(number=5
			break *trap
			reverse-continue => SIGTRAP
			reverse-continue => Breakpoint 5
			delete 5
			stepi
			print $pc == (char *)&trap + 1 => = 1
			reverse-stepi
			break *trap
			continue => SIGTRAP
			continue => end`)
	})
}
