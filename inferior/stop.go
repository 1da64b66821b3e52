package inferior

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// Reason says why a thread stopped.
type Reason uint8

// The reasons for a stop, with the fields of Stop that each fills in.
const (
	Stepped       Reason = iota // the step or range step is done
	HitBreakpoint               // Hardware; the pc is the breakpoint's address
	HitWatchpoint               // Watchpoint, Addr
	Signalled                   // Signal
	SyscallEntry                // Syscall
	SyscallReturn               // Syscall
	Forked                      // Child, which the receiver must adopt or detach
	Vforked                     // Child, likewise
	VforkDone
	Execed        // Path; the only thread left has the process's id
	ThreadCreated // TID is the new thread
	Cloned        // Born, which is stopped too, and only from now on among Threads
	ThreadExited  // Code
	NoneResumed   // every resumed thread has exited, and others remain
	Exited        // Code; the process is gone
	Killed        // Signal, perhaps Fault; the process is gone
	HistoryBegin  // going backwards reached the oldest recorded position
	HistoryEnd    // the program is about to end, and its history with it
	// Unrecordable is not for the client: the process is paused, and must be released to
	// the native engine and resumed as before. Message says why.
	Unrecordable
	// TraceRequested is for the driver: the thread is about to make Request.
	TraceRequested
)

// UnknownSignal is that of a Killed stop if it is not known how the process ended.
const UnknownSignal unix.Signal = -1

// Stop is something that the client is to be told of.
type Stop struct {
	Reason     Reason
	TID        ptrace.TID
	Signal     unix.Signal
	Code       int
	Syscall    int
	Hardware   bool
	Watchpoint Watchpoint
	Addr       arch.Addr // a watched address that was accessed
	Child      *Handover
	Request    syscalls.TraceRequest
	Born       ptrace.TID
	Path       string
	Message    string
	// Fault, unless nil, is one of thread TID that can end the process only once the driver has detached from that.
	Fault *ptrace.Siginfo
}

// Gone reports whether the stop is the end of its process.
func (s *Stop) Gone() bool { return s.Reason == Exited || s.Reason == Killed }

// Status returns the exit status of a process that is Gone, as a shell would give it.
func (s *Stop) Status() int {
	if s.Reason == Killed {
		return 128 + int(s.Signal)
	}
	return s.Code
}

// Recorded is a Process with a history. In the past, its State and Threads are those of
// the time, and Resume moves forward through history and on into live execution.
type Recorded interface {
	Process
	// Reverse starts going backwards: by one instruction of tid if step is set, else to the
	// previous stop. With alone, other threads cause no stop. The result comes from NextStop,
	// after as many Handle calls as Deadline asks for; Pause ends the search early.
	Reverse(tid ptrace.TID, step, alone bool) error
	// Current returns the thread that runs at the current position.
	Current() ptrace.TID
}
