// Package origin follows a value back through a history, to where it came from.
//
// The *subject* is some bytes of memory or of a thread's registers, with their contents. The instruction
// that last wrote them is found by a reverse watchpoint or by stepping back, and decode/x86/dataflow gives
// the next subject. Each step is checked against the contents, and ends the chain as Unknown if it fails.
package origin

import (
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// Kind says what a step did to the value.
type Kind string

// The kinds. Those from Constant on end a chain.
const (
	Copy     Kind = "copy"
	Computed Kind = "computed"
	Constant Kind = "constant"
	Input    Kind = "input"
	Unknown  Kind = "unknown"
)

// Site is an instruction's run. Its source is that of the innermost frame outside the system's libraries and headers.
type Site struct {
	Moment   recorder.Moment `json:"moment"`
	PID      ptrace.TID      `json:"pid"`
	TID      ptrace.TID      `json:"tid"`
	Function string          `json:"function"`
	File     string          `json:"file"`
	Line     int             `json:"line"`
}

// Step is the oldest of some instructions in a row that have one source line.
type Step struct {
	Kind Kind `json:"kind"`
	Site
	// Variable is one that the line wrote, if it has a name.
	Variable string `json:"variable,omitempty"`
	Detail   string `json:"detail,omitempty"`
}

// Explanation is a value, and its chain with the newest step first.
type Explanation struct {
	Site    Site   `json:"site"`
	Subject string `json:"subject"`
	Chain   []Step `json:"chain"`
}

func (e *Explanation) add(step Step) {
	if len(e.Chain) == 0 {
		e.Chain = append(e.Chain, step)
		return
	}
	last := &e.Chain[len(e.Chain)-1]
	sameLine := last.TID == step.TID && last.Function == step.Function && last.File == step.File && last.Line == step.Line
	if !sameLine || step.Kind == Unknown || step.Kind == Input {
		e.Chain = append(e.Chain, step)
		return
	}
	if step.Kind == Copy {
		step.Kind = last.Kind
	}
	if last.Variable != "" {
		step.Variable = last.Variable
	}
	*last = step
}
