//go:build amd64

package full

import (
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// FlipFlags changes the flags in the past, as another processor might have left them.
func (p *Process) FlipFlags(flags uint64) { p.past.Machine().Guest.Regs.Eflags ^= flags }

// InOneSegment reports whether no checkpoint stands between two positions.
func (p *Process) InOneSegment(from, to recorder.Position) bool {
	all := p.navigator.source.History().Checkpoints
	return all.AtOrBefore(from) == all.AtOrBefore(to)
}

// LoggedEvents yields the live history's records, in place.
func (p *Process) LoggedEvents(yield func(eventlog.Record) bool) {
	h := p.navigator.source.History()
	for cursor := h.Checkpoints[0].Cursor; cursor < h.Log.End(); {
		event := eventlog.First(h.Log.From(cursor))
		if !yield(event) {
			return
		}
		cursor = cursor.After(event)
	}
}

// Summaries returns those on the way back from a run's end, in place.
func (r *Run) Summaries() (all []*tracefile.Summary) {
	for s := r.part.SummaryBefore(r.part.End.Position); s != nil; s = r.part.SummaryBefore(s.From) {
		all = append(all, s)
	}
	return all
}
