package job

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

// witness is a process in our group that never runs an instruction, so that its pending signals are those
// that were sent to the group. No siginfo says that. Being younger than we are, it gets each before we do.
// A nil witness has seen nothing.
type witness struct {
	tracer *ptrace.Tracer
	pid    ptrace.TID
}

func startWitness(tracer *ptrace.Tracer) *witness {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil
	}
	defer null.Close() //nolint:errcheck // it was not used
	// Another program than ours is not taken for backstep by pidof or killall.
	for _, path := range []string{"/bin/true", "/proc/self/exe"} {
		pid, err := tracer.Launch(ptrace.Command{
			Path: path, Args: []string{"(signal witness)"}, Env: []string{}, Dir: "/", Stdin: null, Stdout: null, Stderr: null, SameGroup: true, Randomize: true,
		})
		if err == nil {
			return &witness{tracer, pid}
		}
	}
	return nil
}

// take removes a pending signal. The witness is resumed at address 0, where it faults if it has none.
func (w *witness) take(signal unix.Signal) (info ptrace.Siginfo, ok bool) {
	if w == nil || w.pid == 0 {
		return info, false
	}
	regs, err := w.pid.Registers()
	if err != nil {
		return info, false
	}
	regs.SetPC(0)
	if errors.Join(w.pid.SetRegisters(&regs), w.pid.SetSignalMask(^setOf(signal))) != nil {
		return info, false
	}
	for w.pid.Continue(0) == nil {
		event, err := w.tracer.WaitFor(w.pid)
		if err != nil || event.Gone() {
			w.pid = 0
			break
		}
		if event.Kind == ptrace.Signalled && event.Signal != unix.SIGSTOP {
			info, err = w.pid.Siginfo()
			return info, err == nil && !info.IsFault()
		}
	}
	return info, false
}

func (w *witness) kill() {
	if w != nil && w.pid != 0 {
		_ = w.tracer.Kill(w.pid) // or else the kernel does, as we exit
	}
}
