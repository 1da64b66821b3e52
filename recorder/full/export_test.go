//go:build amd64

package full

import (
	"slices"
	"time"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// FlipFlags changes the flags in the past, as another processor might have left them.
func (p *Process) FlipFlags(flags uint64) { p.past.Machine().Guest.Regs.Eflags ^= flags }

// InOneSegment reports whether no checkpoint stands between two positions.
func (p *Process) InOneSegment(from, to recorder.Position) bool {
	all := p.navigator.source.History().Checkpoints
	return all.AtOrBefore(from) == all.AtOrBefore(to)
}

// OwnCheckpoints counts those that the program has taken itself.
func (p *Process) OwnCheckpoints() int {
	all := slices.Clone(p.navigator.source.History().Checkpoints)
	return len(slices.DeleteFunc(all, func(c *history.Checkpoint) bool { return c.Replayed }))
}

// ForgetReplays makes the next replay start from the program's own checkpoints, and be checked.
func (p *Process) ForgetReplays() {
	p.timeline.Drop()
	h := p.navigator.source.History()
	h.Checked = nil
	h.Checkpoints.DropIf(func(c *history.Checkpoint) bool { return c.Replayed })
}

// ClonesAfter returns those of the checkpoints later than a position.
func (p *Process) ClonesAfter(position recorder.Position) (found []ptrace.TID) {
	all := p.navigator.source.History().Checkpoints
	for _, c := range all[all.FirstAfter(position):] {
		if c.Clone != nil {
			found = append(found, c.Clone.TID)
		}
	}
	return found
}

type alwaysFollow struct{}

func (alwaysFollow) Begin(time.Duration, uint64) bool     { return true }
func (alwaysFollow) Continue(_, follower ptrace.TID) bool { return follower != 0 }

// AlwaysFollow starts a follower whatever checkpoints cost, and however busy the machine is.
func (c *Config) AlwaysFollow() { c.followPolicy = alwaysFollow{} }

// Follow lets the follower go on as far as a position. It returns its process and the tick that it has come to, or 0 if it has failed.
func (p *Process) Follow(to recorder.Position) (ptrace.TID, recorder.Tick) {
	return p.timeline.Follower.Follow(history.Following{To: to.Tick, Interval: time.Millisecond, Room: 1 << 30})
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
