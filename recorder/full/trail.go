package full

import (
	"bytes"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// footprint is what it takes to undo one instruction or event. gdb steps back one
// instruction at a time, so a replay that single-steps leaves a trail of these.
type footprint struct {
	before history.State
	// shown is set for what a user would call a step: an instruction, or the entry to a handler.
	shown bool
	// permanent ones cannot be undone in place, and only say where to seek.
	permanent bool
	xstate    arch.XState
	memory    []eventlog.Effect
}

const (
	maxTrail = 8192
	// maxFootprint is the most memory worth saving for one event.
	maxFootprint = 64 << 10
	// A long rep instruction is stepped only for this many iterations at its end.
	steppedRepeats = 32
)

// tread runs one instruction, or one event, and leaves a footprint.
func (r *replay) tread() (shown bool, access *cpu.Access, err error) {
	event, err := r.due()
	if err != nil {
		return false, nil, err
	}
	f := footprint{before: r.Snapshot(), shown: true}
	if event == nil {
		inst := r.Fetch()
		ranges, known := inst.Accesses(nil, &r.Guest.Regs)
		f.permanent = !known && !inst.OnlyLoadsWidely()
		r.save(&f, ranges...)
	} else {
		f.shown = event.Header().Kind <= eventlog.Delivery
		r.saveForEvent(&f, event)
	}
	if f.xstate, err = r.Task.TID.XState(); err != nil {
		return false, nil, err
	}
	r.leaveFootprint(f)
	if event == nil {
		access, err = r.execute(1)
	} else {
		access, err = r.applyEvent(event)
	}
	return f.shown, access, err
}

func (r *replay) leaveFootprint(f footprint) {
	switch n := len(r.trail); {
	case f.permanent:
		r.trail = r.trail[:0]
	case n == maxTrail:
		r.trail = slices.Delete(r.trail, 0, n/2)
	case n > 0 && bytes.Equal(r.trail[n-1].xstate, f.xstate):
		f.xstate = r.trail[n-1].xstate
	}
	r.trail = append(r.trail, f)
}

func (r *replay) save(f *footprint, ranges ...arch.Range) {
	for _, span := range ranges {
		f.memory = append(f.memory, eventlog.Effect{Addr: span.Start, Data: r.ReadSome(span)})
	}
}

func (r *replay) saveForEvent(f *footprint, event eventlog.Record) {
	f.permanent = len(event) > maxFootprint
	for effect := range event.Effects() {
		if effect.Tag == eventlog.Mapping || effect.Tag == eventlog.Memory && r.ReadOnly(effect.Range()) {
			f.permanent = true
		} else if effect.Tag == eventlog.Memory && !f.permanent {
			r.save(f, effect.Range())
		}
	}
}

// treadTo single-steps to goal, so that the trail leads back from there.
func (r *replay) treadTo(goal recorder.Position) error {
	for r.Position().Before(goal) {
		skipped, err := r.skipRepeats(goal)
		if err == nil && !skipped {
			_, _, err = r.tread()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// skipRepeats runs most of a long rep instruction at once.
func (r *replay) skipRepeats(goal recorder.Position) (bool, error) {
	count := r.Guest.Regs.Rcx
	if count <= 2*steppedRepeats {
		return false, nil
	}
	if inst := r.Fetch(); inst.Class != codecache.Ordinary || !inst.Repeats() {
		return false, nil
	}
	at, stop := r.Position(), goal
	if event := r.event(r.Cursor); event != nil && event.Header().Position().Before(goal) {
		stop = event.Header().Position()
	}
	if stop.Tick == at.Tick && stop.PC == at.PC {
		count = stop.Repeats - min(stop.Repeats, at.Repeats)
	}
	if count <= 2*steppedRepeats {
		return false, nil
	}
	f := footprint{before: r.Snapshot(), shown: true, permanent: true}
	if _, err := r.execute(count - steppedRepeats); err != nil {
		return false, err
	}
	f.before.Guest.Repeats += f.before.Guest.Regs.Rcx - r.Guest.Regs.Rcx - 1
	r.leaveFootprint(f)
	return true, nil
}

// undo takes back the last footprint, which is not permanent.
func (r *replay) undo(f footprint) error {
	for _, old := range f.memory {
		// Most of what was saved was only read, and may lie where a write would be a change of ours.
		if now := r.ReadSome(old.Range()); len(now) < len(old.Data) {
			return history.ErrCloneKilled
		} else if !bytes.Equal(now, old.Data) {
			first, last := 0, len(now)
			for now[first] == old.Data[first] {
				first++
			}
			for now[last-1] == old.Data[last-1] {
				last--
			}
			if err := r.Memory.Write(old.Addr+arch.Addr(first), old.Data[first:last]); err != nil {
				return err
			}
		}
	}
	r.Context, r.Guest, r.needsStub = f.before.Context, f.before.Guest, false
	return r.Task.TID.SetXState(f.xstate)
}

// mayTrigger reports whether the step may have triggered one of points.
func (f *footprint) mayTrigger(points *cpu.Points) bool {
	return points.Watching() && (f.permanent || slices.ContainsFunc(f.memory, func(e eventlog.Effect) bool { return points.Watches(e.Range()) }))
}

func (f *footprint) isStepOf(tid ptrace.TID) bool { return f.shown && f.before.Current == tid }
