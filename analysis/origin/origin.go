// Package origin follows a value back through a history, to where it came from, and tells a heap block's history.
//
// The *subject* is some bytes of memory or of a thread's registers, with their contents. The instruction
// that last wrote them is found by a reverse watchpoint or by stepping back, and decode/x86/dataflow gives
// the next subject. Each step is checked against the contents, and ends the chain as Unknown if it fails.
// A *crossing* takes the subject to another part: over a fork, an exec, a pipe, a socket or shared memory.
//
// The heap's history is found afterwards, by breakpoints in the allocator. The block that an *access* of the
// chain meant is the one whose allocation its pointer goes back to.
package origin

import (
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// Kind says what a step did to the value, or to a block.
type Kind string

// The kinds of a chain's steps. Those from Constant on end it.
const (
	Copy     Kind = "copy"
	Computed Kind = "computed"
	Transfer Kind = "transfer"
	Constant Kind = "constant"
	Input    Kind = "input"
	Unknown  Kind = "unknown"
)

// The kinds of the heap's steps.
const (
	Allocated Kind = "allocated"
	Freed     Kind = "freed"
)

// Site is an instruction's run. Its source is that of the innermost frame outside the system's libraries and headers.
type Site struct {
	Moment   recorder.Moment `json:"moment"`
	PID      ptrace.TID      `json:"pid"`
	TID      ptrace.TID      `json:"tid"`
	Function string          `json:"function"`
	File     string          `json:"file"`
	Line     int             `json:"line"`
	// Source is the text of the line, if the file is known to be what the program was built from.
	Source string `json:"source,omitempty"`
}

func (s *Site) sameLine(other *Site) bool {
	return s.TID == other.TID && s.Function == other.Function && s.File == other.File && s.Line == other.Line
}

// Step is the oldest of some instructions in a row that have one source line.
type Step struct {
	Kind Kind `json:"kind"`
	Site
	// Variable is one that the line wrote, if it has a name.
	Variable string `json:"variable,omitempty"`
	Detail   string `json:"detail,omitempty"`
	// Inputs are those of a computation that has several, and so ends its chain.
	Inputs []Value `json:"inputs,omitempty"`
}

// Value is what is explained, in words, and its chain with the newest step first.
type Value struct {
	Subject string `json:"subject"`
	Chain   []Step `json:"chain"`
}

// Explanation is a value at a site, or with no chain the history of an address.
type Explanation struct {
	Site Site `json:"site"`
	// Failure is the name of a signal, or "panic". It is empty for an expression.
	Failure string `json:"failure,omitempty"`
	Value
	// Findings name each misuse of the heap. Heap has the history of their blocks, the newest step first.
	Findings []string `json:"findings"`
	Heap     []Step   `json:"heap"`
}

// last returns the oldest step so far if it has the line of a site, or else nil.
func (v *Value) last(site *Site) *Step {
	if n := len(v.Chain); n > 0 && v.Chain[n-1].sameLine(site) {
		return &v.Chain[n-1]
	}
	return nil
}

func (v *Value) add(step Step) {
	last := v.last(&step.Site)
	switch {
	case last != nil && last.Kind == Transfer && step.Kind == Copy: // to a library's buffer
		return
	case last == nil, step.Kind == Unknown, last.Kind == Transfer, last.Kind == Computed && step.Kind != Copy && step.Kind != Computed:
		v.Chain = append(v.Chain, step)
		return
	case step.Kind == Copy, step.Kind == Computed && step.Detail == "":
		step.Detail = last.Detail
	}
	if step.Kind == Copy {
		step.Kind = last.Kind
	}
	if last.Variable != "" {
		step.Variable = last.Variable
	}
	*last = step
}
