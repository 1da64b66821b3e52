//go:build amd64

package pt_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/recorder/pt"
	"github.com/backstep-dev/backstep/test/inferiortest"
	"github.com/backstep-dev/backstep/test/testenv"
)

func debugPast(t *testing.T, gdbPath, program, mode string, options ...string) *testenv.Debugger {
	t.Helper()
	stub := testenv.StartStub(t, options, program, mode)
	gdb := testenv.StartGDB(t, gdbPath, program)
	gdb.Do("target remote "+stub.Address, "Remote debugging using")
	return gdb
}

func TestGDBGoesBackBySourceLines(t *testing.T) {
	program := compilePast(t, "-Wl,-z,lazy")
	for name, find := range map[string]func(testing.TB) string{"gdb": testenv.GDB, "gdb18": testenv.GDB18} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			debugPast(t, find(t), program, "calls", "--record=pt-soft").Script(`
				break finished
				continue => Breakpoint 1, finished
				reverse-finish => calls \(\)
				break middle
				reverse-continue => Breakpoint 2, middle
				next => second in middle
				next => last in middle
				reverse-next => second in middle
				reverse-step => leaf \(
				backtrace => (?s)#0 +leaf .*#1 .* middle .*#2 .* calls .*#3 .* main
				reverse-finish => (first|second) in middle
				print $eflags => <unavailable>
				print $xmm0.uint128 => <unavailable>
				set var total = 1 => Cannot access memory
				monitor bookmark here => bookmark here at
				monitor history => current +\d+:0x
				reverse-continue => Breakpoint 2, middle
				reverse-continue => Breakpoint 2, middle
				reverse-continue => Breakpoint 2, middle
				watch total
				reverse-continue => does not show what memory was accessed
				delete 2 3
				break main
				reverse-continue => Breakpoint 4, main
				continue => Breakpoint 1, finished
				continue => exited normally`)
		})
	}
}

func TestGDBStepsBackOverALazilyBoundCall(t *testing.T) {
	t.Parallel()
	debugPast(t, testenv.GDB(t), compilePast(t, "-Wl,-z,lazy"), "runs_on", "--record=pt-soft").Script(`
		break culprit
		continue => Breakpoint 1
		print leaf(4) => = 13
		reverse-finish => culprit\(\);
		reverse-next => middle\(1\);
		reverse-next => getppid\(\);
		backtrace => (?s)#0 +runs_on .*#1 .* main
		next => middle\(1\);`)
}

func TestGDBShowsNoConstantThatWasChangedAndRestored(t *testing.T) {
	t.Parallel()
	debugPast(t, testenv.GDB(t), compilePast(t), "restores", "--record=pt-soft").Script(`
		break finished
		continue => Breakpoint 1
		break configure
		reverse-continue => Breakpoint 2, configure
		print setting[0] => Cannot access memory
		print constant[0] => = 12`)
}

func TestGDBShowsNoConstantThatWasMappedLater(t *testing.T) {
	t.Parallel()
	gdb := debugPast(t, testenv.GDB(t), compilePast(t), "maps_itself", "--record=pt-soft")
	gdb.Script(`
		break finished
		continue => Breakpoint 1
		set $buffer = buffer
		break filled
		reverse-continue => Breakpoint 2, filled
		print *$buffer => Cannot access memory`)
}

func TestGDBFindsTheCallersOfASmashedStack(t *testing.T) {
	t.Parallel()
	debugPast(t, testenv.GDB(t), compilePast(t), "smash", "--record=pt-soft").Script(`
		continue => SIGSEGV
		break fill
		reverse-continue => Breakpoint 1, fill .*count=64
		backtrace => (?s)#1 .* victim .*#2 .* smash .*#3 .* main
		continue => SIGSEGV
		continue => terminated with signal SIGSEGV`)
}

func TestGDBGoesBackThroughThreads(t *testing.T) {
	t.Parallel()
	debugPast(t, testenv.GDB(t), compilePast(t), "threads", "--record=pt-soft").Script(`
		break finished
		continue => Breakpoint 1
		break leaf
		reverse-continue => Breakpoint 2, leaf
		info threads => (?s)(\d +Thread .*){3}
		delete 2
		break threads
		reverse-continue => Breakpoint 3, threads
		print $_inferior_thread_count => = 1
		continue => Breakpoint 1
		continue => exited normally`)
}

func TestGDBGoesBackAfterAttaching(t *testing.T) {
	testenv.AttachToAny(t)
	t.Parallel()
	program := compilePast(t)
	running := testenv.Start(t, program, "waits")
	running.Expect("ready")
	stub := testenv.StartStub(t, []string{"--record=pt-soft", "--attach"}, fmt.Sprint(running.Pid))
	gdb := testenv.StartGDB(t, testenv.GDB(t), program)
	gdb.Do("target remote "+stub.Address, "Remote debugging using")
	running.Send("go")
	gdb.Script(`
		break finished
		continue => Breakpoint 1
		reverse-continue => No more reverse-execution history
		backtrace => (?s) waits .* main
		detach => detached`)
	running.ExpectExit(0)
}

func TestGDBRecordsBranchTraceWithNoGaps(t *testing.T) {
	program := compilePast(t)
	for mode, record := range map[string]string{"mixed": "full", "threads": "full", "calls": "pt-soft", "long_run": "auto"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			debugPast(t, testenv.GDB(t), program, mode, "--record="+record).Script(`
				break main
				continue => Breakpoint 1
				record btrace pt
				next
				info record => Recorded \d+ instructions in 1 functions \(0 gaps\)
				break finished
				continue => Breakpoint 2
				info record => Recorded \d{3,} instructions in \d+ functions \(0 gaps\)
				record function-call-history => ` + mode + `\n\d+\s+finished
				record instruction-history => call .*<finished>
				reverse-finish => ` + mode + ` \(\)
				record goto end
				record stop => stopped
				record btrace pt
				stepi 2
				info record => Recorded 2 instructions
				continue => exited normally`)
		})
	}
}

func needTracepoints(t *testing.T) {
	fs, err := ftrace.Open()
	testenv.Need(t, err)
	fs.Close()
}

func TestFreezeOnATracepoint(t *testing.T) {
	t.Parallel()
	needTracepoints(t)
	program := compilePast(t)
	for record, script := range map[string]string{
		"pt-soft": `
			reverse-stepi => the trace was frozen
			x/i $pc => getpgid.*syscall
			backtrace => (?s)getpgid.*#1 .* culprit .*#2 .* runs_on
			break middle
			reverse-continue => Breakpoint 2, middle
			reverse-finish => middle\(1\);
			delete 2
			monitor kernel goto 1 => position
			maintenance flush register-cache
			x/i $pc => getppid.*syscall
			monitor kernel goto 2 => position
			maintenance flush register-cache
			x/i $pc => getpgid.*syscall
			continue => the trace was frozen`,
		"full": "", "off": "",
	} {
		t.Run(record, func(t *testing.T) {
			gdb := debugPast(t, testenv.GDB(t), program, "runs_on", "--record="+record,
				"--freeze-on=sys_enter_getpgid if pid == 0", "--kernel-events=sys_enter_getppid,sys_enter_getpgid,sys_exit_getpgid,sys_enter_getuid")
			gdb.Script(`
				break finished
				continue => (?s)frozen at sys_enter_getpgid.*Breakpoint 1
				monitor kernel => getppid.*\n.*enter_getpgid.*\n +=> [^\n]*\s*$`)
			gdb.Script(script)
			if file := filepath.Join(t.TempDir(), "perf.data"); record == "pt-soft" {
				gdb.Do("monitor save-pt "+file, "Wrote")
				calls, err := exec.Command(testenv.Backstep(t), "decode", "--calls", file).Output()
				timeline, _ := exec.Command(testenv.Backstep(t), "decode", "--format", "perfetto", file).Output()
				if last := calls[max(0, len(calls)-200):]; !strings.Contains(string(last), "culprit") || !strings.Contains(string(timeline), "sys_enter_getpgid") {
					t.Errorf("the saved trace lacks the event, or ends with %s (%v)", last, err)
				}
			}
			gdb.Script("continue => exited normally")
		})
	}
}

func TestFreezeOnAnAddress(t *testing.T) {
	t.Parallel()
	h := twoHistories{Driver: &inferiortest.Driver{T: t}, argv: []string{compilePast(t)}}
	debugPast(t, testenv.GDB(t), h.argv[0], "runs_on", "--record=pt-soft", fmt.Sprint("--freeze-on=", h.symbol("culprit"))).Script(`
		hbreak *culprit
		break main
		continue => Breakpoint 2
		delete
		break finished
		continue => (?s)frozen at 0x.*Breakpoint 3
		reverse-stepi => (?s)the trace was frozen.*culprit \(\)
		reverse-stepi => culprit\(\);
		reverse-next => middle\(1\);`)
}

func TestPerfReadsWhatIsSaved(t *testing.T) {
	t.Parallel()
	perf, file := testenv.Tool(t, "perf", "linux-perf"), filepath.Join(t.TempDir(), "perf.data")
	gdb := debugPast(t, testenv.GDB(t), compilePast(t), "threads", "--record=pt-soft")
	gdb.Script(`
		break finished
		continue => Breakpoint 1
		monitor save-pt => name the file
		monitor save-pt /no/such/directory/file => no such file or directory
		monitor save-pt ` + file + ` => Wrote \d+ bytes`)
	count := regexp.MustCompile(`end +(\d+):`).FindStringSubmatch(gdb.Do("monitor history"))[1]
	command := exec.Command(perf, "script", "-i", file, "--itrace=i1ie", "-F", "ip,sym")
	command.Env = append(os.Environ(), "HOME="+t.TempDir())
	output, err := command.Output()
	text := string(output)
	if lines := fmt.Sprint(strings.Count(text, "\n")); err != nil || lines != count || strings.Contains(text, "trace error") || !strings.Contains(text, " worker\n") {
		t.Errorf("perf lists %s of %s instructions: %v\n%.500s", lines, count, err, text)
	}
}

func TestBadOptionsNameTheFix(t *testing.T) {
	t.Parallel()
	cases := map[string]string{
		"--freeze-on=0x1000":                   "nothing to freeze: add --record=pt",
		"--record=pt-soft --freeze-on=0xnope":  "not an address",
		"--record=pt-soft --pt-kernel":         "need --record=pt",
		"--record=pt-soft --freeze-on=sched_s": `no event "sched_s"|run as root`,
	}
	if pt.Probe() != nil {
		cases["--record=pt"] = "--record=pt: .*(pt-soft|perf_event_paranoid)"
	}
	for options, message := range cases {
		stub := testenv.Start(t, testenv.Backstep(t), append(strings.Fields(options), "127.0.0.1:0", "/bin/true")...)
		stub.Expect(message)
		stub.ExpectExit(1)
	}
}

func TestGDBGoesBackFromTheProgramsOwnTrap(t *testing.T) {
	t.Parallel()
	debugPast(t, testenv.GDB(t), compilePast(t), "traps", "--record=pt-soft").Script(`
		continue => SIGTRAP
		break middle
		reverse-continue => Breakpoint 1, middle
		backtrace => (?s)#1 .* traps .*#2 .* main`)
}

func TestGDBKeepsAFrameWhoseReturnAddressServesAsABarrier(t *testing.T) {
	t.Parallel()
	debugPast(t, testenv.GDB(t), compilePast(t), "same_callee", "--record=pt-soft").Script(`
		break finished
		continue => Breakpoint 1
		reverse-stepi 20
		backtrace => (?s)#0 .* spins .*#1 .* redirects`)
}

func TestGDBShowsTheCallersButNotTheWordsThatAStrayStoreMayHaveChanged(t *testing.T) {
	program := compilePast(t)
	for name, find := range map[string]func(testing.TB) string{"gdb": testenv.GDB, "gdb18": testenv.GDB18} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			debugPast(t, find(t), program, "strays_back", "--record=pt-soft").Script(`
				break finished
				continue => Breakpoint 1
				set $target = stray_target
				break strayed
				reverse-continue => (?s)are not proved.*Breakpoint 2, strayed
				backtrace => (?s)#1 .* flips .*#2 .* strays_back .*#3 .* main
				print $target[0] => Cannot access memory
				x/gx $target + 1 => Cannot access memory
				x/gx $target + 1 => Cannot access memory
				print *(char (*)[64]) ((long) ($target + 1) & -64) => Cannot access memory
				x/gx $target + 1 => Cannot access memory
				print *(char (*)[64]) ((long) ($target + 1) & -64) => Cannot access memory
				x/wx $target + 1 => Cannot access memory`)
		})
	}
}

func TestGDBShowsAssumedFramesOnlyOnRequest(t *testing.T) {
	t.Parallel()
	debugPast(t, testenv.GDB(t), compilePast(t), "unchecked", "--record=pt-soft").Script(`
		break finished
		continue => Breakpoint 1
		break poke
		reverse-continue => Breakpoint 2, poke
		backtrace => Cannot access memory
		monitor pt-frames maybe => pt-frames checked
		monitor pt-frames assumed => may be wrong
		maintenance flush register-cache
		maintenance flush dcache
		backtrace => (?s)#1 .* twice .*#2 .* unchecked .*#3 .* main
		delete
		reverse-finish => poke\(\);
		reverse-next => first poke`)
}
