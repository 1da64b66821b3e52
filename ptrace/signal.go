package ptrace

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// Siginfo is the kernel's siginfo_t, in the tracer's own layout, whatever the tracee's.
type Siginfo [128]byte

// Values of Siginfo.Code.
const (
	CodeThreadKill     = -6   // SI_TKILL
	CodeKernel         = 0x80 // SI_KERNEL
	CodeTrapBreakpoint = 1    // also ends a step over a system call
	CodeTrapTrace      = 2
	CodeTrapHardware   = 4
	CodeTrapHandler    = 5 // a step has entered a signal handler
	CodeAccessDenied   = 2 // SEGV_ACCERR
)

const (
	codeOffset   = 8
	wordSize     = bits.UintSize / 8
	detailOffset = 8 + wordSize // si_addr, or si_pid and si_uid
)

// NewSiginfo describes signal as if the tracer had sent it with kill.
func NewSiginfo(signal unix.Signal) Siginfo {
	var s Siginfo
	binary.LittleEndian.PutUint32(s[:], uint32(signal))
	binary.LittleEndian.PutUint32(s[detailOffset:], uint32(os.Getpid()))
	binary.LittleEndian.PutUint32(s[detailOffset+4:], uint32(os.Getuid()))
	return s
}

// NewBreakpointSiginfo returns what x86's int3 raises.
func NewBreakpointSiginfo() (info Siginfo) {
	binary.LittleEndian.PutUint32(info[:], uint32(unix.SIGTRAP))
	binary.LittleEndian.PutUint32(info[codeOffset:], CodeKernel)
	return info
}

// Signal returns si_signo.
func (s *Siginfo) Signal() unix.Signal { return unix.Signal(binary.LittleEndian.Uint32(s[:])) }

// Code returns si_code. It is positive when the kernel, not a process, raised the signal.
func (s *Siginfo) Code() int32 { return int32(binary.LittleEndian.Uint32(s[codeOffset:])) }

// Addr returns si_addr, which faults carry.
func (s *Siginfo) Addr() arch.Addr { return arch.Addr(arch.Word(s[detailOffset:][:wordSize])) }

// SetAddr replaces si_addr.
func (s *Siginfo) SetAddr(addr arch.Addr) {
	copy(s[detailOffset:][:wordSize], binary.LittleEndian.AppendUint64(nil, uint64(addr)))
}

// Sender returns si_pid, which a signal carries if its Code is not positive.
func (s *Siginfo) Sender() TID { return TID(binary.LittleEndian.Uint32(s[detailOffset:])) }

// IsFault reports whether an instruction of the thread raised the signal.
func (s *Siginfo) IsFault() bool {
	switch s.Signal() {
	case unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGFPE, unix.SIGTRAP, unix.SIGSYS:
		return s.Code() > 0
	}
	return false
}

// IsTimer reports whether a POSIX timer or an interval timer raised the signal, and it can safely be masked.
func (s *Siginfo) IsTimer() bool {
	const posixTimer = -2 // SI_TIMER
	switch s.Signal() {
	case unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGFPE, unix.SIGTRAP, unix.SIGSYS:
		return false // a fault that came while it was masked would reset its handler
	case unix.SIGALRM, unix.SIGVTALRM, unix.SIGPROF:
		return s.Code() == posixTimer || s.Code() == CodeKernel
	}
	return s.Code() == posixTimer
}

// StopKind reads the siginfo that the kernel makes up for stops that are not a signal's. A
// thread that is killed in any stop moves on, unbidden, to an Exiting one if it has that option.
func (s *Siginfo) StopKind() EventKind {
	code := s.Code()
	if kind, ok := ptraceEvents[unix.WaitStatus(code>>8)]; ok && kind != Signalled {
		return kind
	}
	switch {
	case s.Signal() != unix.SIGTRAP:
	case code == int32(syscallTrap):
		return SyscallStop
	case code == CodeTrapHandler:
		return Interrupted
	}
	return Signalled
}

// StopKind says what stop the thread is in. Only at one of kind Signalled does resuming
// deliver a signal. A group stop and a step into a handler count as Interrupted.
func (t TID) StopKind() (EventKind, error) {
	info, err := t.Siginfo()
	return info.StopKind(), err
}

// SignalSet is a signal mask.
type SignalSet uint64

// Has reports whether signal is in the set.
func (s SignalSet) Has(signal unix.Signal) bool { return s>>uint(signal-1)&1 != 0 }

// With returns the set with signal added.
func (s SignalSet) With(signal unix.Signal) SignalSet { return s | 1<<uint(signal-1) }

// Without returns the set with signal removed.
func (s SignalSet) Without(signal unix.Signal) SignalSet { return s &^ (1 << uint(signal-1)) }

// All yields the signals in the set, in order.
func (s SignalSet) All() iter.Seq[unix.Signal] {
	return func(yield func(unix.Signal) bool) {
		for rest := uint64(s); rest != 0; rest &= rest - 1 {
			if !yield(unix.Signal(bits.TrailingZeros64(rest) + 1)) {
				return
			}
		}
	}
}
