package editors_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// debug starts a stub with a program, and a gdb that has loaded the script.
func debug(t *testing.T, gdb, program string) *testenv.Debugger {
	t.Helper()
	stub := testenv.StartStub(t, []string{"--stop-at-exit"}, program)
	d := testenv.StartGDB(t, gdb, "-x", script(t), program)
	d.Do("target remote "+stub.Address, "backstep: go back .*help backstep")
	return d
}

func callsProgram(t *testing.T) string {
	t.Helper()
	return testenv.Compile(t, "testdata/calls.cc", "-pthread")
}

// A jump leaves gdb as a stop there would.
func TestJumps(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		debug(t, gdb, callsProgram(t)).Script(`
			help backstep => last +Go back.*restart +Go to a checkpoint
			break visit if level == 2
			continue
			checkpoint => Checkpoint 1 at .*calls.cc:34
			condition 1
			continue
			display level
			restart 1 => visit.*level = 2
			continue => Breakpoint 1.*level = 3
			info checkpoints => ^Checkpoint 1 at
			restart 2 => no checkpoint 2
			delete checkpoint 1
			info checkpoints => No checkpoints
			delete
			tbreak finished
			continue
			break helper
			reverse-continue => Thread 2 .*helper
			delete
			undo => finished
			info threads
			reverse-next => ^main \(\)|\nmain \(\)
			back => #0 +main`)
		debug(t, gdb, testenv.Compile(t, "testdata/ledger.c")).Script(`
			break 22
			continue
			up => Initial frame
			last untouched => No earlier change
			break add
			reverse-continue
			up
			last untouched => No earlier change.*#1 .*main`)
	})
}

func TestSignalOutlastsJumps(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		debug(t, gdb, callsProgram(t)).Script(`
			continue => SIGUSR1
			record goto begin
			record goto end
			continue => about to exit with status 1`)
	})
}

func TestLastPassesTheProgramsOwnSIGINT(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		debug(t, gdb, callsProgram(t)).Script(`
			handle SIGINT pass
			tbreak finished
			continue
			call (void) signal(2, (void (*)(int)) visit)
			signal SIGINT => SIGUSR1
			last level => level is about to change from 4 to 5`)
	})
}

// Much of a search by steps is spent in monitor commands, which gdb must not abandon half way.
func TestLastCanBeInterrupted(t *testing.T) {
	t.Parallel()
	d := debug(t, testenv.GDB(t), testenv.Compile(t, "testdata/optimized.c", "-O2"))
	d.Script(`
		tbreak getppid
		continue`)
	d.Send("last $cs")
	d.Expect("still searching")
	testenv.Must(t, d.Signal(syscall.SIGINT))
	d.Expect("(?s)Interrupted, with no change found.*<<gdb>>")
	d.Script(`
		undo => getppid
		print (long) rounds => = 300000`)
}

func TestTUIFollowsAJump(t *testing.T) {
	t.Parallel()
	command := exec.Command(testenv.Backstep(t), "debug", "--gdb", testenv.GDB(t), "--gdb-arg=-nx", "--gdb-arg=-iex=set debuginfod enabled off",
		"--gdb-arg=-iex=set pagination off", "--", testenv.Compile(t, "testdata/ledger.c"))
	command.Env = append(os.Environ(), "TERM=vt100", "LINES=24", "COLUMNS=100")
	screen := testenv.StartOnTerminal(t, command)
	screen.Expect(`\(gdb\) `)
	screen.Type("tbreak add\ncontinue\nbookmark\ntbreak 22\ncontinue\n", `Temporary breakpoint 2, .*\n22\t`)
	screen.Type("tui enable\n", `In: main +L22`)
	screen.Type("goto-bookmark 1\nrefresh\n", `In: add +L11`) // without refresh, only the cells that differ are sent
}

func TestLastInOptimizedCode(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		debug(t, gdb, testenv.Compile(t, "testdata/optimized.c", "-O2")).Script(`
			tbreak getppid
			continue
			up
			last key => key is about to become 13\. Until then it is optimized out.*\n10\t
			undo => getppid
			up
			last seed * 2 => seed \* 2 has been 8 since this call of churn.*\n27\t
			tbreak 22 if depth == 6
			continue
			last mark => mark is about to become 19.*depth=(depth@entry=)?6.*\n19\t
			tbreak pick if n == 13
			reverse-continue => pick \(n=(n@entry=)?13\)
			last $rdi => \$rdi is about to (change from \S+ to|be set to) 13.*churn`)
	})
}

func TestCallsInThePast(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		dir := t.TempDir()
		note, made := filepath.Join(dir, "note"), filepath.Join(dir, "made")
		testenv.Must(t, os.WriteFile(note, []byte("hello"), 0o600))
		debug(t, gdb, callsProgram(t)).Script(`
			tbreak finished
			continue
			break visit if current() == 2
			reverse-continue => Breakpoint 2, visit
			info breakpoints => stop only if current\(\) == 2
			show exec-direction => Forward
			delete
			print wide().last + wide().first => = 22\n
			print span(wide()) => = 18\n
			print banner().size() => = 35\n
			print banner().c_str() + 32 => "end"
			print *chain()->next => value = 3,
			print total(chain()) => = 5\n
			python print(gdb.parse_and_eval("spoil()->value"), gdb.parse_and_eval("kept->value")) => ^0 1\n
			print calls => = 0\n
			print caught() => = 102\n
			print size_of("` + note + `") => = 5\n
			print first_byte("` + note + `") => = 104\n
			print create("` + made + `") => openat cannot be made in the past.*= -1\n
			print give_up() => SIGABRT
			reverse-stepi => back at where you called it
			backtrace => ^#0 +visit
			print load(0) => SIGSEGV
			reverse-continue => back at where you called it
			tbreak total
			print total(chain()) => stopped while in a function
			print n->next->value => = 3\n
			continue
			print level => = 2\n
			tbreak visit
			continue => Temporary breakpoint 4
			print level => = 3\n`)
		if _, err := os.Stat(made); err == nil {
			t.Error("a call in the past has made a file")
		}
	})
}
