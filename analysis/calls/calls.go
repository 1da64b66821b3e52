// Package calls answers questions about a history's system calls: which were made (listing.go), what they
// wrote to standard output and error (output.go), and which write gave a read its bytes (transfers.go).
//
// All three read a recorder.Journal, and follow the process's descriptors through it (descriptors.go).
// What the log has is taken from there, and only the rest from a replay (memory.go).
package calls

import (
	"cmp"
	"context"
	"fmt"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/parts"
)

// History is a part of a recording, or a live history.
type History struct {
	Part recorder.Part
	Open func() (recorder.Journal, error)
	// Progress, unless nil, hears of each event that is read.
	Progress func(*recorder.Event)
}

// OfRecording returns every part, in order.
func OfRecording(r *parts.Recording) (all []History) {
	for _, journal := range r.Journals() {
		all = append(all, History{Part: journal.Part, Open: journal.Open})
	}
	return all
}

// OfProcess returns a live history, as part 1. It is to be read on the tracer's thread, with the process paused.
func OfProcess(journal recorder.Journal, pid ptrace.TID) []History {
	part := recorder.Part{PID: pid, Replayable: true, Landmarks: recorder.Landmarks{Part: 1}}
	return []History{{Part: part, Open: func() (recorder.Journal, error) { return journal, nil }}}
}

func (h *History) moment(at recorder.Position) recorder.Moment {
	return recorder.Moment{Part: h.Part.Part, Position: at}
}

// events is recorder.Journal's, and ends when ctx does.
func (h *History) events(ctx context.Context, from recorder.Tick, visit func(*recorder.Event) bool) error {
	journal, err := h.Open()
	if err == nil {
		err = journal.Events(from, func(e *recorder.Event) bool {
			if h.Progress != nil {
				h.Progress(e)
			}
			return ctx.Err() == nil && visit(e)
		})
	}
	if err != nil {
		err = fmt.Errorf("part %d: %w", h.Part.Part, err)
	}
	return cmp.Or(ctx.Err(), err)
}

// nameOf is empty unless the event is a call that is known.
func nameOf(e *recorder.Event) string {
	if e.Kind != recorder.SystemCall || e.ABI == nil {
		return ""
	}
	return e.ABI.Name(e.Number)
}
