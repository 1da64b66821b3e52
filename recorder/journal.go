package recorder

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// Journal is the ability of a history to list its system calls and signals. It leaves the user where they are.
type Journal interface {
	// Events calls visit for each from a tick on, until that returns false. If memory was asked for and the
	// history could not be replayed, it goes on without, and returns why at the end.
	Events(from Tick, visit func(*Event) bool) error
}

// EventKind says what an Event is.
type EventKind uint8

// The kinds.
const (
	SystemCall EventKind = iota
	SignalArrival
	// HistoryBegin comes first, if the tick from which events are wanted is 0.
	HistoryBegin
	// HistoryGap says that what follows is missing, up to the next event.
	HistoryGap
	// HistoryEnd comes last. A call that ends the program is no event, and its thread stands at it here.
	HistoryEnd
)

// Event is valid, with all that it refers to, only while it is being visited.
type Event struct {
	Kind EventKind
	// Position is just before it.
	Position
	TID ptrace.TID
	// Time is when it had ended. A call began no earlier than Since.
	Time, Since clock.Time
	// State is the program at Position. Asking it may take a replay up to there.
	State State

	// These are a call's. ABI is nil if it is not known which call it was, or with what arguments.
	ABI    *syscalls.ABI
	Number uint64
	Args   syscalls.Args
	Result uint64
	// Inputs have the start of what the arguments pointed to, as syscalls.InputKind keeps it; or nil.
	Inputs [len(syscalls.Args{})][]byte
	// Outputs are what it wrote to memory, in order.
	Outputs []Output
	// Files are what descriptors name after it, where its arguments do not tell.
	Files []procfs.OpenFile
	// NewThread is the thread that it made, or 0.
	NewThread ptrace.TID

	Signal ptrace.Siginfo
}

// Output is bytes that the kernel wrote.
type Output struct {
	Addr arch.Addr
	Data []byte
}

// State is a program at some position of its past.
type State interface {
	Read(arch.Addr, []byte) (int, error)
	// Threads returns the registers of each.
	Threads() (map[ptrace.TID]arch.Registers, error)
}

// Witness hears of the system calls that the user's moves forwards replay.
type Witness interface {
	// Minds reports whether a call of this number can matter to it.
	Minds(number uint64) bool
	// Wants reports whether the replay is to stop at a call that is still to come. Only what the log has of it is filled in.
	Wants(*Event) bool
	// Saw is told of a call. Its State is that just after it, and is nil unless it was wanted.
	Saw(*Event)
	// Stopped ends a move, which has passed every call before a tick.
	Stopped(Tick)
}

// Witnessed is the ability of a history to have a Witness.
type Witnessed interface {
	Journal
	// SetWitness takes nil for none.
	SetWitness(Witness)
}
