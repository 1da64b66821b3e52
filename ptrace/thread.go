package ptrace

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// TID is a kernel thread id. A process is named by the TID of its leader.
// Requests need the thread in a ptrace stop; any of them may fail with ESRCH.
type TID int32

// Options are the PTRACE_O flags that every tracee carries.
const Options = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK |
	unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACEVFORKDONE | unix.PTRACE_O_TRACEEXEC

// Seize starts tracing the thread without stopping it.
func (t TID) Seize(options int) error {
	return t.request("attach to", unix.PTRACE_SEIZE, 0, uintptr(options))
}

// SetOptions replaces the thread's PTRACE_O flags.
func (t TID) SetOptions(options int) error {
	return t.request("set options of", unix.PTRACE_SETOPTIONS, 0, uintptr(options))
}

// Continue resumes the thread, delivering signal unless that is 0.
func (t TID) Continue(signal unix.Signal) error {
	return t.request("continue", unix.PTRACE_CONT, 0, uintptr(signal))
}

// Step resumes the thread for one instruction.
func (t TID) Step(signal unix.Signal) error {
	return t.request("step", unix.PTRACE_SINGLESTEP, 0, uintptr(signal))
}

// ContinueToSyscall resumes the thread until it enters or leaves a system call.
func (t TID) ContinueToSyscall(signal unix.Signal) error {
	return t.request("continue", unix.PTRACE_SYSCALL, 0, uintptr(signal))
}

// Interrupt asks a running thread to stop, with no signal that it could see.
func (t TID) Interrupt() error { return t.request("interrupt", unix.PTRACE_INTERRUPT, 0, 0) }

// Listen leaves a thread in its group stop, but lets SIGCONT end that. It then reports Interrupted.
func (t TID) Listen() error { return t.request("listen to", unix.PTRACE_LISTEN, 0, 0) }

// Detach stops tracing the thread and resumes it.
func (t TID) Detach(signal unix.Signal) error {
	return t.request("detach from", unix.PTRACE_DETACH, 0, uintptr(signal))
}

// Raise sends the thread a signal; it need not be stopped. The signal's Sender is the
// tracer, and its Code is CodeThreadKill.
func (t TID) Raise(signal unix.Signal) error {
	_, _, errno := unix.RawSyscall(unix.SYS_TKILL, uintptr(t), uintptr(signal), 0)
	return t.failure("signal", errno)
}

func (t TID) failure(action string, errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return fmt.Errorf("%s thread %d: %w", action, t, errno)
}
