package recorder

import (
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// ErrInVfork is why a recorder refuses a process, until a vfork child has execed.
var ErrInVfork = errors.New("the program is in the midst of a vfork")

// History is the ability of an engine to show its past, whichever recorder keeps that.
// These methods need a process that is stopped.
type History interface {
	inferior.Recorded
	// Position is where the user is.
	Position() Position
	Extent() Extent
	GoTo(Position) error
	// Time returns when the last event before the user's position happened, and the first after it.
	Time() (last, next clock.Time)
	PositionAt(clock.Time) Position
}

// Linked is the ability of a History to be one part of a tree, which forks and execs join to others.
type Linked interface {
	History
	// EventSince returns the position of the first event at or after a tick, or else the end.
	EventSince(Tick) Position
	// EndAt makes the next move forwards stop with HistoryEnd if it comes to a position, unless that is zero.
	EndAt(Position)
}

// Surroundings is the ability of a History to tell what /proc did, where the user is. What it does not know is empty.
type Surroundings interface {
	Layout() []procfs.Mapping
	// Knows reports whether all of a range of memory can be shown.
	Knows(arch.Range) bool
	ThreadName(ptrace.TID) string
	Directory() string
	// CommandLine returns the arguments, each ended by a zero byte.
	CommandLine() []byte
}

// ControlFlow is a History of branches alone, laid over the engine that runs the present.
type ControlFlow interface {
	History
	Engine() inferior.Process
	// InPast is cheap, whereas Position may have to decode the trace.
	InPast() bool
	// Mark names the user's place as cheaply. GoToMark takes the name until the real process next runs.
	Mark() string
	GoToMark(string) error
	// PastRegisters returns a thread's registers. Each is all ones in known if the trace proves it.
	PastRegisters(ptrace.TID) (values, known arch.Registers, err error)
	// FreezeOn lets the trace end by itself, if it can, the moment that a thread reaches the trigger.
	FreezeOn(Trigger) error
	// Freeze ends the trace, for what happened at a time just past. Keep then saves it from being overwritten.
	Freeze(at clock.Time) error
	Keep() error
}

// MarkPrefix begins every Mark, and no Position.
const MarkPrefix = "~"

// Trigger is a trace event of the kernel, or else an instruction of the program.
type Trigger struct {
	// Tracepoint is the event's id in tracefs, or 0. Filter is in the kernel's syntax, and may be empty.
	Tracepoint uint16
	Filter     string
	Addr       arch.Addr
}

// CrashTeller is a History that knows whether a signal ends the program at its end.
type CrashTeller interface{ Crashed() bool }

// Sharing is a History that tells another process's writes to shared memory from its own.
type Sharing interface {
	// FindsWritten reports whether the event at the user's position has what another process had written to a range.
	FindsWritten(arch.Range) bool
}
