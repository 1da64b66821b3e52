package gdbstub

import (
	"syscall"

	"github.com/backstep-dev/backstep/arch"
)

// Action says how one thread is to run.
type Action struct {
	// Step stops the thread after one instruction, or once its pc has left Range if that is not empty.
	Step  bool
	Range arch.Range
	// Signal is delivered first unless it is 0.
	Signal syscall.Signal
}

// Reason says why a thread stopped.
type Reason uint8

// The reasons for a stop, with the fields of Stop that each fills in.
const (
	Stepped       Reason = iota
	HitBreakpoint        // Hardware; the pc is the breakpoint's address
	HitWatchpoint        // Access, Addr
	Signalled            // Signal, which is 0 after Halt
	SyscallEntry         // Syscall
	SyscallReturn        // Syscall
	Forked               // Child, now a stopped process of the target
	Vforked              // Child, likewise
	VforkDone
	Cloned // Child, a new thread that is stopped too
	Execed // Path
	ThreadCreated
	ThreadExited // Code
	NoneResumed  // every resumed thread has exited, and others remain
	Exited       // Code; the process is gone
	Killed       // Signal; the process is gone
	HistoryBegin
	HistoryEnd
	Remark // nothing has stopped: there is only a Message
)

// Stop is something that the client is to be told of.
type Stop struct {
	Reason   Reason
	Thread   Thread
	Signal   syscall.Signal
	Code     int
	Syscall  int
	Hardware bool
	Access   Access
	Addr     arch.Addr
	Child    Thread
	Path     string
	// Message, unless empty, is shown to the user first.
	Message string
}

func (s *Stop) endsProcess() bool { return s.Reason == Exited || s.Reason == Killed }

func (s *Stop) hasLivingThread() bool {
	return !s.endsProcess() && s.Reason != ThreadExited && s.Reason != NoneResumed && s.Reason != Remark
}

// trapped is the stop of a thread that has just come under control.
func trapped(thread Thread) Stop {
	return Stop{Reason: Signalled, Thread: thread, Signal: syscall.SIGTRAP}
}
