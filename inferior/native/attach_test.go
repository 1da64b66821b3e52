package native_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

func start(t testing.TB, argv ...string) (*exec.Cmd, io.WriteCloser, *bufio.Reader) {
	command := exec.Command(argv[0], argv[1:]...)
	input, inputErr := command.StdinPipe()
	output, outputErr := command.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, command.Start()); err != nil {
		t.Fatal(err)
	}
	return command, input, bufio.NewReader(output)
}

// startTarget runs a fixture, untraced, that must succeed once the test is over.
func startTarget(t testing.TB, name string, args ...string) ptrace.TID {
	command, input, output := start(t, append([]string{testenv.Compile(t, "testdata/"+name, "-pthread")}, args...)...)
	t.Cleanup(func() {
		if err := errors.Join(input.Close(), command.Wait()); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	})
	if _, err := output.ReadByte(); err != nil {
		t.Fatal(err)
	}
	return ptrace.TID(command.Process.Pid)
}

func TestAttachMissesNoThread(t *testing.T) {
	for name, args := range map[string][]string{"leader alive": nil, "leader gone": {"exit"}} {
		t.Run(name, func(t *testing.T) {
			pid := startTarget(t, "churn.c", args...)
			for range 100 {
				if err := ptrace.Run(func(tracer *ptrace.Tracer) error { return attachAndCheck(tracer, pid) }); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

// Such a leader reports nothing: it is past its exit stop, and its death is held back until the others'.
func TestAttachWhileTheLeaderExits(t *testing.T) {
	pid := startTarget(t, "slow_exit.c")
	testenv.Must(t, ptrace.Run(func(tracer *ptrace.Tracer) error {
		stuck := time.AfterFunc(testenv.Patience, func() { _ = unix.Kill(int(pid), unix.SIGKILL) })
		defer stuck.Stop()
		return attachAndCheck(tracer, pid)
	}))
}

func attachAndCheck(tracer *ptrace.Tracer, pid ptrace.TID) error {
	handover, err := native.Attach(tracer, pid)
	if err != nil {
		return err
	}
	tids, err := procfs.Threads(pid)
	for _, tid := range tids {
		held := slices.ContainsFunc(handover.Threads, func(held inferior.HeldThread) bool { return held.TID == tid })
		for tries := 0; !held; tries++ { // it can only be on its way out
			if status, statusErr := procfs.ReadStatus(tid); statusErr != nil || status.Dead() {
				break
			} else if tries == 5000 {
				return fmt.Errorf("thread %d was missed: %+v", tid, status)
			}
			time.Sleep(time.Millisecond)
		}
	}
	return errors.Join(err, native.Detach(tracer, handover))
}

func TestAttachNamesWhatIsWrong(t *testing.T) {
	pid := startTarget(t, "crowd.c", "2")
	err := ptrace.Run(func(tracer *ptrace.Tracer) error {
		if _, err := native.Attach(tracer, 1<<30); !errors.Is(err, unix.ESRCH) {
			t.Errorf("no such process: %v", err)
		}
		handover, err := native.Attach(tracer, pid)
		if err != nil {
			return err
		}
		if _, err := native.Attach(tracer, pid); err == nil || !strings.Contains(err.Error(), "already traced") {
			t.Errorf("a second tracer: %v", err)
		}
		return native.Detach(tracer, handover)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestAStoppedProcessStaysStopped(t *testing.T) {
	pid := startTarget(t, "crowd.c", "3")
	awaitStop := func() {
		for range 5000 {
			if status, _ := procfs.ReadStatus(pid); status.State == 'T' {
				return
			}
			time.Sleep(time.Millisecond)
		}
		t.Error("the process is not stopped")
	}
	if err := unix.Kill(int(pid), unix.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	awaitStop()
	err := ptrace.Run(func(tracer *ptrace.Tracer) error { return attachAndCheck(tracer, pid) })
	awaitStop()
	if err := errors.Join(err, unix.Kill(int(pid), unix.SIGCONT)); err != nil {
		t.Fatal(err)
	}
}

// BenchmarkAttach times each stub from its start to its first stop reply, with 1,000 threads.
func BenchmarkAttach(b *testing.B) {
	pid := strconv.Itoa(int(startTarget(b, "crowd.c", "1000")))
	backstep, gdbserver := testenv.Backstep(b), testenv.Tool(b, "gdbserver", "gdbserver")
	var ours, theirs time.Duration
	var peak float64
	for b.Loop() {
		elapsed, memory := timeAttach(b, backstep, "--record=off", "--attach", "-", pid)
		ours, peak = ours+elapsed, max(peak, memory)
		elapsed, _ = timeAttach(b, gdbserver, "--attach", "-", pid)
		theirs += elapsed
	}
	b.ReportMetric(float64(theirs)/float64(ours), "x-gdbserver")
	b.ReportMetric(peak, "MiB")
}

func timeAttach(b *testing.B, argv ...string) (elapsed time.Duration, mebibytes float64) {
	began := time.Now()
	stub, input, output := start(b, argv...)
	ask := func(packet, want string) {
		_, writeErr := io.WriteString(input, packet)
		reply, readErr := output.ReadString('#')
		_, ackErr := io.WriteString(input, "+")
		if err := errors.Join(writeErr, readErr); err != nil || !strings.Contains(reply, want) {
			b.Fatalf("%s answered %s with %q: %v", argv[0], packet, reply, errors.Join(err, ackErr))
		}
	}
	ask("$?#3f", "$T")
	elapsed = time.Since(began)
	mebibytes = testenv.PeakMiB(b, stub.Process.Pid)
	ask("$D#44", "$OK")
	if err := errors.Join(input.Close(), stub.Wait()); err != nil {
		b.Fatal(err)
	}
	return elapsed, mebibytes
}
