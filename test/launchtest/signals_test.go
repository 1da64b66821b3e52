package launchtest

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

// eachLauncher runs a test with the words that put a program under record, and under trace.
func eachLauncher(t *testing.T, test func(t *testing.T, launcher []string)) {
	for _, args := range [][]string{{"record"}, {"trace", "-b", "abort"}} {
		t.Run(args[0], func(t *testing.T) {
			t.Parallel()
			test(t, slices.Concat([]string{testenv.Backstep(t)}, args, []string{"-o", filepath.Join(t.TempDir(), "output"), "--"}))
		})
	}
}

func start(t *testing.T, launcher []string, program ...string) *testenv.Process {
	command := exec.Command(launcher[0], slices.Concat(launcher[1:], program)...)
	command.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	return testenv.StartCommand(t, command)
}

func TestEachSignalArrivesOnce(t *testing.T) {
	listener, queue := testenv.Compile(t, "testdata/listener.c"), testenv.Compile(t, "testdata/queue.c")
	eachLauncher(t, func(t *testing.T, launcher []string) {
		backstep := start(t, launcher, listener)
		backstep.Expect("ready\n")
		const mark = 63
		for signal := unix.Signal(1); signal < mark; signal++ {
			if signal == unix.SIGKILL || signal == unix.SIGSTOP || signal == 32 || signal == 33 { // the last two are libc's
				continue
			}
			// The mark follows the signal through backstep, so a second copy would come before it.
			for _, receiver := range []int{backstep.Pid, -backstep.Pid} {
				testenv.Must(t, unix.Kill(receiver, signal))
				got := backstep.Expect(`\[\d+\]`)[0]
				testenv.Must(t, backstep.Signal(unix.Signal(mark)))
				got += backstep.Expect(`\[\d+\]`)[0]
				if want := fmt.Sprintf("[%d][%d]", signal, mark); got != want {
					t.Fatalf("after kill(%d, %d) it got %s", receiver, signal, got)
				}
			}
		}
		testenv.Must(t, exec.Command(queue, strconv.Itoa(backstep.Pid)).Run())
		backstep.ExpectExit(9)
	})
}

func TestShutdownTakesAsLongAsItNeeds(t *testing.T) {
	t.Parallel()
	backstep := start(t, []string{testenv.Backstep(t), "trace", "-b", "abort", "--"},
		"sh", "-c", `trap 'sleep 2.5; exit 6' TERM; echo ready; while :; do sleep 0.1; done`)
	backstep.Expect("ready")
	testenv.Must(t, backstep.Signal(unix.SIGTERM))
	backstep.ExpectExit(6)
}

func TestSignalForTheParentReachesOurs(t *testing.T) {
	eachLauncher(t, func(t *testing.T, launcher []string) {
		const parent = `trap 'echo "parent has heard"' USR1; "$@" <&9 & wait; wait $!`
		shell := start(t, slices.Concat([]string{"sh", "-c", "exec 9<&0;" + parent, "-"}, launcher), "sh", "-c", "kill -USR1 $PPID; read line; exit 3")
		shell.Expect("parent has heard")
		shell.Send("")
		shell.ExpectExit(3)
	})
}

func TestClosingADescriptorTakesEffect(t *testing.T) {
	eachLauncher(t, func(t *testing.T, launcher []string) {
		const script = `{ "$@" 3>&1 | { cat; echo "end of file"; }; }`
		shell := start(t, slices.Concat([]string{"sh", "-c", script, "-"}, launcher), "sh", "-c", "exec >&- 3>&-; read line")
		shell.Expect("end of file")
		shell.Send("")
		shell.ExpectExit(0)
	})
}

func awaitStop(t *testing.T, pid int) {
	testenv.Eventually(t, "backstep stops", func() bool {
		status, _ := procfs.ReadStatus(ptrace.TID(pid))
		return status.State == 'T'
	})
}

func TestStopsWithTheProgramAndIsContinuedByEitherID(t *testing.T) {
	eachLauncher(t, func(t *testing.T, launcher []string) {
		backstep := start(t, launcher, "sh", "-c", `echo "pid $$"; kill -STOP $$; echo once; read line; kill -STOP $$; exit 4`)
		program, err := strconv.Atoi(backstep.Expect(`pid (\d+)\n`)[1])
		testenv.Must(t, err)
		awaitStop(t, backstep.Pid)
		testenv.Must(t, backstep.Signal(unix.SIGCONT))
		backstep.Expect("once")
		backstep.Send("")
		awaitStop(t, backstep.Pid)
		testenv.Must(t, unix.Kill(program, unix.SIGCONT))
		backstep.ExpectExit(4)
	})
}

func TestChildCanContinueItsStoppedParent(t *testing.T) {
	eachLauncher(t, func(t *testing.T, launcher []string) {
		backstep := start(t, launcher, "sh", "-c", `exec 9<&0; (read line <&9; sleep 0; kill -CONT $$) & kill -STOP $$; wait; exit 4`)
		awaitStop(t, backstep.Pid)
		backstep.Send("")
		backstep.ExpectExit(4)
	})
}

func TestStopsWithAProgramThatRunsOnUntraced(t *testing.T) {
	backstep := testenv.Start(t, testenv.Backstep(t), "trace", "--engine=ptrace", "-b", "malloc", "-o", "/dev/full", "--", "sh", "-c", "read line; kill -STOP $$; exit 4")
	backstep.Expect("runs on untraced")
	backstep.Send("")
	awaitStop(t, backstep.Pid)
	testenv.Must(t, backstep.Signal(unix.SIGCONT))
	backstep.ExpectExit(1)
}
