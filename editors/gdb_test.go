package editors_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/cmd/backstep/doctor"
	"github.com/backstep-dev/backstep/test/testenv"
)

// script returns a file with what `backstep gdb-script` prints.
func script(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "backstep.py")
	text, err := exec.Command(testenv.Backstep(t), "gdb-script").Output()
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func inEachGDB(t *testing.T, test func(t *testing.T, gdb string)) {
	t.Parallel()
	for name, find := range map[string]func(testing.TB) string{"system": testenv.GDB, "18": testenv.GDB18} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, find(t))
		})
	}
}

// connect starts a stub with the ledger program, and a gdb that has loaded the script.
func connect(t *testing.T, gdb string, options []string, args ...string) *testenv.Debugger {
	t.Helper()
	program := testenv.Compile(t, "testdata/ledger.c")
	stub := testenv.StartStub(t, options, append([]string{program}, args...)...)
	d := testenv.StartGDB(t, gdb, "-x", script(t), program)
	d.Do("target remote " + stub.Address)
	return d
}

func TestLastAndUndo(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		connect(t, gdb, []string{"--wrapper", "env", "LEDGER_SIGNAL=1", "--"}).Script(`
			undo => no move to undo
			last => Expected an expression
			break 22
			continue => SIGUSR1
			continue => Breakpoint 1
			break add
			watch flags.high
			last total => total is about to change from 6 to 12.*amount=3.*\n12\t
			last => from 2 to 6.*amount=2
			last amount => amount is about to change from 1 to 2
			undo => amount=2.*\n12\t
			undo => amount=3.*\n12\t
			undo => \n22\t
			when => the present
			last flags.low => from 0 to 3.*\n18\t
			last untouched => No earlier change of untouched
			frame => \n18\t
			last nothing => No symbol "nothing"
			last total = 1 => not allowed
			last total + 1 => from 7 to 13
			continue => Old value = 0\s+New value = 5
			reverse-continue => Old value = 5\s+New value = 0
			reverse-continue => Breakpoint 2, add .amount=3
			next => 12\t
			undo => \n11\t
			next => 12\t
			whe => #1 .*main`)
	})
}

func TestRecordCommands(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		connect(t, gdb, nil).Script(`
			break add
			continue
			record => Already recording
			record full => Already recording
			bookmark => bookmark b1 at .*ledger.c:11
			continue
			bookmark second
			continue
			info record => target: backstep\nbegin +\d+:0x
			goto-bookmark 1 => amount=1
			record goto second => amount=2
			reverse-continue => amount=1
			record goto nowhere => expected begin, end, a bookmark
			delete bookmark 1
			bookmark => bookmark b2
			delete bookmark 1 => no bookmark is named
			info bookmarks => ^bookmark second at [^\n]*\nbookmark b2 at [^\n]*\n$
			record goto start => from .*ld-linux
			info sharedlibrary => ld-linux[^\n]*\n(\(\*\)[^\n]*\n)?$
			record goto end => amount=3
			info sharedlibrary => libc\.so
			set print when on
			reverse-continue => position \d+:0x
			kernel-events => --kernel-events=
			record stop => stopped
			print amount => = 3
			info record => No recording
			undo => there is no history
			delete
			next
			record => Recording from here on
			undo => no move to undo
			next => 13\t
			reverse-continue => 12\t`)
	})
}

func TestPassHits(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		connect(t, gdb, nil).Script(`
			pass-hits 1 2 => Expected the number of a breakpoint
			monitor ignore 5 => expected a count and addresses
			break 18
			break add
			pass-hits 2 2 => next 2 hits
			continue => Breakpoint 2, add \(amount=3
			continue => Breakpoint 1
			pass-hits 2 1
			reverse-continue => Breakpoint 2, add \(amount=2
			pass-hits 2 7
			continue => Breakpoint 1
			pass-hits => 6 more hits
			delete 2
			pass-hits => No hits
			break add if $_streq("a", "b")
			pass-hits 3 1 => use .ignore`)
		connect(t, gdb, []string{"--record=off"}).Script(`
			break add if amount > 1
			pass-hits 1 1
			continue => Breakpoint 1, add \(amount=3`)
	})
}

func TestKernelEvents(t *testing.T) {
	testenv.Need(t, doctor.Tracefs())
	inEachGDB(t, func(t *testing.T, gdb string) {
		connect(t, gdb, []string{"--kernel-events=sys_enter_rt_sigaction"}).Script(`
			break 22
			continue
			kernel-events => 1 .*rt_sigaction +sig=10 .*\n +=> position
			kernel-events goto 1 => sigaction
			backtrace => main .*ledger.c:20
			undo => \n22\t`)
	})
}

func TestUndoStopsAtExec(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		connect(t, gdb, nil, testenv.Compile(t, "testdata/ledger.c")).Script(`
			break 22
			continue
			continue => executing new program.*Breakpoint 1
			undo => no move to undo`)
	})
}

// The script may be in a .gdbinit, for every session.
func TestGDBKeepsItsOwnRecorder(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		path := script(t)
		testenv.StartGDB(t, gdb, "-x", path, "-x", path, testenv.Compile(t, "testdata/ledger.c")).Script(`
			when => not connected to backstep
			break add
			run
			record full
			next
			info record => record-full\nRecord mode
			record goto begin => 11\t
			record stop => stopped`)
	})
}

// The system's gdb is used because it is built with libipt.
func TestBranchTraceStillWorks(t *testing.T) {
	t.Parallel()
	d := connect(t, testenv.GDB(t), nil)
	d.Script("break add\ncontinue")
	if output := d.Do("record btrace pt"); strings.Contains(output, "disabled at compile time") || strings.Contains(output, "does not support") {
		testenv.Unavailable(t, "this gdb has no Intel PT: %s", output)
	}
	d.Script(`
		continue
		info record => record-btrace.*Recorded \d+ instructions in 3 functions
		record goto 2
		info record => At instruction 2\.
		record goto end
		record stop => stopped
		info record => target: backstep`)
}

// Eclipse and Qt Creator send `record full` to turn their reverse buttons on. Only the stub's
// history reaches back to before that command, and only the stub prints the packets that it gets.
func TestMachineInterface(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		program := testenv.Compile(t, "testdata/ledger.c")
		stub := testenv.StartStub(t, []string{"--debug=remote"}, program)
		mi := testenv.Start(t, gdb, "-nx", "-q", "-i", "mi2", "-iex", "set debuginfod enabled off", "-iex", "set sysroot", program)
		do := func(command, want string) {
			t.Helper()
			mi.Send("1" + command)
			if want == "" {
				want = "done"
			}
			if line := mi.Expect(`(?m)^1\^(.*)\n`)[1]; !strings.HasPrefix(line, want) {
				t.Fatalf("%s gave %s, want %s", command, line, want)
			}
		}
		move := func(command, stop string) {
			t.Helper()
			do(command, "running")
			mi.Expect(`\*stopped,[^\n]*` + stop)
		}
		do("source "+script(t), "")
		do("-target-select remote "+stub.Address, "connected")
		do("-break-insert -t 18", "")
		move("-exec-continue", `line="18"`)
		do("record full", "")
		do("-break-insert add", "")
		move("-exec-continue --reverse", `breakpoint-hit.*name="amount",value="3"`)
		stub.Expect(`got +"bc"`)
		move("-exec-finish --reverse", `line="17"`)
		move("-exec-next --reverse", `func="main"`)
		stub.Expect(`got +"bs"`)
		do("-data-evaluate-expression total", `done,value="6"`)
		move(`-interpreter-exec console "last total"`, `line="12"`)
		do("-data-evaluate-expression total", `done,value="2"`)
		move("undo", `func="main"`)
		do("-data-evaluate-expression total", `done,value="6"`)
		do("record goto nowhere", `error,msg="expected begin`)
		move("record stop", `line="18"`)
		do("-data-evaluate-expression total", `done,value="12"`)
		do("record", "")
		move("-exec-next", `line="19"`)
		move("-exec-continue --reverse", `line="18"`)
	})
}
