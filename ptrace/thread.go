package ptrace

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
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

// Detach stops tracing the thread and resumes it.
func (t TID) Detach(signal unix.Signal) error {
	return t.request("detach from", unix.PTRACE_DETACH, 0, uintptr(signal))
}

// SetDebugRegister writes DRn.
func (t TID) SetDebugRegister(n int, value uint64) error {
	return t.request("write a debug register of", unix.PTRACE_POKEUSR, debugRegisterOffset(n), uintptr(value))
}

func debugRegisterOffset(n int) uintptr {
	const first = 848 // offsetof(struct user, u_debugreg)
	return uintptr(first + 8*n)
}

func (t TID) failure(action string, errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return fmt.Errorf("%s thread %d: %w", action, t, errno)
}

// Siginfo is the kernel's siginfo_t, in its 64-bit layout.
type Siginfo [128]byte

// Values of Siginfo.Code.
const (
	CodeKernel         = 0x80 // SI_KERNEL, which int3 gives
	CodeTrapBreakpoint = 1
	CodeTrapTrace      = 2
	CodeTrapHardware   = 4
)

// Signal returns si_signo.
func (s *Siginfo) Signal() unix.Signal { return unix.Signal(binary.LittleEndian.Uint32(s[:])) }

// Code returns si_code. It is positive when the kernel, not a process, raised the signal.
func (s *Siginfo) Code() int32 { return int32(binary.LittleEndian.Uint32(s[8:])) }

// Addr returns si_addr, which faults carry.
func (s *Siginfo) Addr() arch.Addr { return arch.Addr(binary.LittleEndian.Uint64(s[16:])) }

// SignalSet is a signal mask.
type SignalSet uint64

// Has reports whether signal is in the set.
func (s SignalSet) Has(signal unix.Signal) bool { return s>>uint(signal-1)&1 != 0 }

// With returns the set with signal added.
func (s SignalSet) With(signal unix.Signal) SignalSet { return s | 1<<uint(signal-1) }

// Without returns the set with signal removed.
func (s SignalSet) Without(signal unix.Signal) SignalSet { return s &^ (1 << uint(signal-1)) }
