// Package report merges events by time, and writes them as text, JSON lines or Trace Event JSON.
package report

import (
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/strace"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// Kind is the kind of an event, as JSON names it.
type Kind string

// The kinds.
const (
	Breakpoint Kind = "breakpoint"
	Watch      Kind = "watch"
	Kernel     Kind = "kernel"
	Lost       Kind = "lost"  // Count events of the source called Name
	Print      Kind = "print" // a script's Text
	// Progress says only that all earlier events have come. It is for a script's timers, and is never written.
	Progress Kind = "progress"
)

// Phase marks the two ends of a call in the kernel's call graph.
type Phase string

// The phases. Other events have none.
const (
	Enter Phase = "enter"
	Exit  Phase = "exit"
)

// Event is something that a thread did.
type Event struct {
	Time     clock.Time
	PID, TID ptrace.TID
	CPU      int
	Kind     Kind
	Name     string

	// Moment is that of a hit in a recording. Otherwise its Part is 0.
	Moment recorder.Moment
	// Site is where a hit was.
	Site *Site
	// Values are the expressions of a hit, and Fields those of a kernel event.
	Values, Fields []expr.Field
	// Text is a kernel event's fields as the kernel would print them, if that is known.
	Text string

	// Syscall is set at both ends of a system call, if both are traced.
	Syscall *strace.Call

	// Callchain, which is the kernel's, and Backtrace become Stack before the event is written.
	Callchain []arch.Addr
	Backtrace *symbols.Backtrace
	Stack     []symbols.Frame
	StackCut  bool

	Phase Phase
	// Depth counts the kernel calls that are open around the event.
	Depth    int
	Duration time.Duration // of the call that exits, if its entry was seen
	Count    uint64
	// Call tells apart the calls of a function that are under way, at the hits that time them.
	Call arch.Addr

	// Request is what asked for the event, or nil.
	Request *Request
}

// Request asks for events of one kind.
type Request struct {
	Kind Kind
	// What is a location, an expression to watch, a kernel event, or with Graph a kernel function.
	What  string
	Graph bool
	// Values and Condition are expressions.
	Values    []string
	Condition string
	// KernelStack needs Stack.
	Stack, KernelStack bool
}

// Site is an instruction that hits happen at.
type Site struct {
	symbols.Frame
	Engine string
	// Instruction is set for the sites of a range.
	Instruction string
}
