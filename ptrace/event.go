package ptrace

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// EventKind says why a thread stopped or ended.
type EventKind uint8

// The kinds of event, in the terms of ptrace(2).
const (
	Woken       EventKind = iota // no thread's event: see Tracer.Wait
	Exited                       // gone, with Code
	Killed                       // gone, by Signal
	Signalled                    // signal-delivery-stop for Signal
	SyscallStop                  // syscall-enter-stop or syscall-exit-stop
	Interrupted                  // PTRACE_EVENT_STOP: after Interrupt, or a new tracee's first stop
	GroupStop                    // PTRACE_EVENT_STOP while the process is stopped by Signal
	Forked
	Vforked
	Cloned
	Execed
	VforkDone
	Exiting
)

var eventNames = [...]string{
	"wake-up", "exit", "death by signal", "signal", "system call stop", "interrupt", "group stop",
	"fork", "vfork", "clone", "exec", "end of vfork", "exit stop",
}

func (k EventKind) String() string { return eventNames[k] }

// Event is one result of waiting.
type Event struct {
	TID    TID
	Kind   EventKind
	Signal unix.Signal
	Code   int
}

// Gone reports whether the thread no longer exists.
func (e Event) Gone() bool { return e.Kind == Exited || e.Kind == Killed }

func (e Event) String() string {
	return fmt.Sprintf("%v of thread %d (signal %d, code %d)", e.Kind, e.TID, e.Signal, e.Code)
}

var ptraceEvents = map[unix.WaitStatus]EventKind{
	0:                            Signalled,
	unix.PTRACE_EVENT_FORK:       Forked,
	unix.PTRACE_EVENT_VFORK:      Vforked,
	unix.PTRACE_EVENT_CLONE:      Cloned,
	unix.PTRACE_EVENT_EXEC:       Execed,
	unix.PTRACE_EVENT_VFORK_DONE: VforkDone,
	unix.PTRACE_EVENT_EXIT:       Exiting,
	unix.PTRACE_EVENT_STOP:       Interrupted,
}

const syscallTrap = unix.SIGTRAP | 0x80 // PTRACE_O_TRACESYSGOOD

func decodeStatus(tid TID, status unix.WaitStatus) Event {
	switch {
	case status.Exited():
		return Event{TID: tid, Kind: Exited, Code: status.ExitStatus()}
	case status.Signaled():
		return Event{TID: tid, Kind: Killed, Signal: status.Signal()}
	}
	event := Event{TID: tid, Kind: ptraceEvents[status>>16], Signal: unix.Signal(status >> 8 & 0xff)}
	switch {
	case event.Signal == syscallTrap:
		event.Kind = SyscallStop
	case event.Kind == Interrupted && event.Signal != unix.SIGTRAP:
		event.Kind = GroupStop
	}
	return event
}
