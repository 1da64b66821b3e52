//go:build amd64

package replay

import (
	"bytes"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// undoEntry is what it takes to undo one instruction or event.
type undoEntry struct {
	before history.State
	isStep bool
	// permanent ones cannot be undone in place, and only say where to seek.
	permanent bool
	xstate    arch.ExtraRegisters
	memory    []eventlog.Effect
}

// undoLog leads back from a session's position, the latest entry last. gdb steps back one
// instruction at a time, so a session that single-steps keeps one; any other move empties it.
type undoLog []undoEntry

const (
	maxUndoEntries = 8192
	// maxUndoneEvent is the most memory worth saving for one event.
	maxUndoneEvent = 64 << 10
	// A long rep instruction is stepped only for this many iterations at its end.
	steppedRepeats = 32
)

func (l *undoLog) push(e undoEntry) {
	switch n := len(*l); {
	case e.permanent:
		*l = (*l)[:0]
	case n == maxUndoEntries:
		*l = slices.Delete(*l, 0, n/2)
	case n > 0 && bytes.Equal((*l)[n-1].xstate, e.xstate):
		e.xstate = (*l)[n-1].xstate
	}
	*l = append(*l, e)
}

func (l *undoLog) pop() undoEntry {
	last := (*l)[len(*l)-1]
	*l = (*l)[:len(*l)-1]
	return last
}

// stepWithUndo runs one instruction, or one event, and reports whether that was a step.
func stepWithUndo(s *Session) (stepped bool, access *cpu.Access, err error) {
	event, err := s.due()
	if err != nil {
		return false, nil, err
	}
	e := undoEntry{before: s.Snapshot(), isStep: isStep(event)}
	var touched []arch.Range
	if event == nil {
		touched, e.permanent = touchedByInstruction(s)
	} else {
		touched, e.permanent = touchedByEvent(s, event)
	}
	for _, r := range touched {
		e.memory = append(e.memory, eventlog.Effect{Addr: r.Start, Data: s.ReadSome(r)})
	}
	e.xstate, err = s.Task.TID.ExtraRegisters()
	if err != nil {
		return false, nil, err
	}
	s.undoLog.push(e)
	err = s.checking(s.Position(), func(recorder.Position) (err error) {
		if event == nil {
			access, err = s.execute(1)
		} else {
			access, err = s.applyEvent(event)
		}
		return err
	})
	return e.isStep, access, err
}

func touchedByInstruction(s *Session) (touched []arch.Range, permanent bool) {
	inst := s.Fetch()
	touched, known := inst.Accesses(nil, &s.Guest.Regs)
	return touched, !known && !inst.OnlyLoadsWidely()
}

func touchedByEvent(s *Session, event eventlog.Record) (touched []arch.Range, permanent bool) {
	if len(event) > maxUndoneEvent {
		return nil, true
	}
	for effect := range event.Effects() {
		switch {
		case effect.Tag == eventlog.Mapping, effect.Tag == eventlog.Memory && s.ReadOnly(effect.Range()):
			return nil, true
		case effect.Tag == eventlog.Memory:
			touched = append(touched, effect.Range())
		}
	}
	return touched, false
}

// stepTo single-steps to goal, so that the undo log leads back from there.
func stepTo(s *Session, goal recorder.Position) error {
	for s.Position().Before(goal) {
		skipped := false
		err := s.checking(goal, func(goal recorder.Position) (err error) {
			skipped, err = skipRepeats(s, goal)
			return err
		})
		if err == nil && !skipped {
			_, _, err = stepWithUndo(s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// skipRepeats runs most of a long rep instruction at once, if the session stands at one.
func skipRepeats(s *Session, goal recorder.Position) (bool, error) {
	count := s.Guest.Regs.Rcx
	if count <= 2*steppedRepeats {
		return false, nil
	}
	if inst := s.Fetch(); inst.Class != codecache.Ordinary || !inst.Repeats() {
		return false, nil
	}
	event, err := EventAt(s.source, s.Cursor)
	if event != nil && event.Header().Position().Before(goal) {
		goal = event.Header().Position()
	}
	if at := s.Position(); goal.Tick == at.Tick && goal.PC == at.PC {
		count = goal.Repeats - min(goal.Repeats, at.Repeats)
	}
	if err != nil || count <= 2*steppedRepeats {
		return false, err
	}
	e := undoEntry{before: s.Snapshot(), isStep: true, permanent: true}
	if _, err := s.execute(count - steppedRepeats); err != nil {
		return false, err
	}
	// The entry is for the last iteration that ran.
	e.before.Guest.Repeats += e.before.Guest.Regs.Rcx - s.Guest.Regs.Rcx - 1
	s.undoLog.push(e)
	return true, nil
}

// undo takes back an entry that has just been popped, and is not permanent.
func (e *undoEntry) undo(s *Session) error {
	for _, old := range e.memory {
		// Most of what was saved was only read, and may lie where a write would be a change of ours.
		now := s.ReadSome(old.Range())
		if len(now) < len(old.Data) {
			return history.ErrCloneKilled
		}
		if bytes.Equal(now, old.Data) {
			continue
		}
		first, last := 0, len(now)
		for now[first] == old.Data[first] {
			first++
		}
		for now[last-1] == old.Data[last-1] {
			last--
		}
		if err := s.Memory.Write(old.Addr+arch.Addr(first), old.Data[first:last]); err != nil {
			return err
		}
	}
	s.Context, s.Guest, s.needsStub = e.before.Context, e.before.Guest, false
	return s.Task.TID.SetExtraRegisters(e.xstate)
}

// mayTrigger reports whether the step may have triggered one of the watchpoints.
func (e *undoEntry) mayTrigger(points *cpu.Points) bool {
	return points.Watching() && (e.permanent || slices.ContainsFunc(e.memory, func(old eventlog.Effect) bool { return points.Watches(old.Range()) }))
}
