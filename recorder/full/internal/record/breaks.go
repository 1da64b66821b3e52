//go:build amd64

package record

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// datedBreak is a historyBreak that leaves the history sound up to a mark. Any other voids all of it.
type datedBreak struct {
	error
	sound tracefile.Mark
}

func (b datedBreak) Unwrap() error { return b.error }

// brokenSince dates err, if it is a historyBreak, no later than a mark.
func brokenSince(sound tracefile.Mark, err error) error {
	reason, ok := errors.AsType[historyBreak](err)
	if dated, has := errors.AsType[datedBreak](err); !ok || has && dated.sound.Before(sound.Position) {
		return err
	}
	return datedBreak{reason, sound}
}

// mark returns the present position. No task may be running instructions.
func (a *addressSpace) mark() tracefile.Mark {
	return tracefile.Mark{Position: a.Position(), Check: eventlog.Checksum(&a.Guest.Regs)}
}

// restartOnBreak begins another part of the history if err is a historyBreak. It returns any other error as it is.
func (k *checkpointer) restartOnBreak(err error) error {
	reason, ok := errors.AsType[historyBreak](err)
	if !ok {
		return err
	}
	dated, _ := errors.AsType[datedBreak](brokenSince(k.soundUntil(), err))
	if !errors.As(err, new(datedBreak)) {
		dated.sound = tracefile.Mark{}
	}
	k.dropReplay()
	kept := k.sink.breakOff(reason, dated.sound)
	if !k.sink.begun() {
		kept = k.history.Break(history.Gap{End: dated.sound.Position, Check: dated.sound.Check, Reason: string(reason)})
	}
	if kept {
		k.notify(fmt.Sprintf("the history has a gap here, and what came before is kept: %v", reason))
	} else {
		k.notify(fmt.Sprintf("history starts afresh here: %v", reason))
	}
	return k.beginHistory(kept && !k.sink.begun())
}

// breakOff ends the part at a mark, and reports whether anything is left of it.
func (s *sink) breakOff(reason historyBreak, sound tracefile.Mark) bool {
	if s.pending == nil {
		return false
	}
	if sound.Before(s.first) {
		s.end(tracefile.Ending{Fate: tracefile.Invalidated, Text: string(reason)})
		return false
	}
	s.writeVectors()
	s.flush(tracefile.Mark{})
	s.end(tracefile.Ending{Fate: tracefile.Broken, Text: string(reason), Sound: sound})
	return true
}

// soundUntil returns the present, or the position from which on tasks may have seen what a call under way has done.
func (a *addressSpace) soundUntil() tracefile.Mark {
	sound := a.mark()
	for _, c := range a.overstaying {
		if c.breaksHistory() && c.overstay.sound.Before(sound.Position) {
			sound = c.overstay.sound
		}
	}
	return sound
}

// overstay follows an exclusive call during which other tasks run. The history stays sound
// for as long as whoever could write for it is known to have slept.
type overstay struct {
	sound     tracefile.Mark
	sleeper   ptrace.TID // 0 once it may have woken
	sleeps    uint64
	checkedAt time.Time
}

// beginOverstay logs what the current task's call has done so far.
func (r *syscallRecorder) beginOverstay(t *task) error {
	c := t.call
	c.overstay = overstay{sound: r.mark()}
	r.overstaying = append(r.overstaying, c)
	sleeper := t.TID
	if t.phase == inVfork {
		sleeper = c.birth.child
	}
	status, err := procfs.ReadStatus(sleeper)
	if err != nil || status.State != 'S' || c.reference == nil {
		return nil
	}
	if layout, err := readLayout(t.TID); err != nil || !slices.Equal(layout, c.reference.layout) {
		return nil
	}
	changed, err := c.reference.changes(r.addressSpace, c)
	if err != nil { // it is found again when the call ends
		return nil
	}
	record, err := r.mappings.withDiscards(r.log.edit(), c.reference)
	if err := errors.Join(err, r.log.commitEdit(r.log.withMemory(record, changed...))); err != nil {
		return err
	}
	c.overstay.sleeper, c.overstay.sleeps = sleeper, status.Sleeps
	return nil
}

// stillSleeps moves the sound mark to the present if it can. No task may be running instructions.
func (a *addressSpace) stillSleeps(c *call) bool {
	o := &c.overstay
	if o.sleeper == 0 {
		return false
	}
	if status, err := procfs.ReadStatus(o.sleeper); err != nil || status.State != 'S' || status.Sleeps != o.sleeps {
		o.sleeper = 0
		return false
	}
	o.sound, o.checkedAt = a.mark(), time.Now()
	return true
}

// watchOverstays comes between turns.
func (a *addressSpace) watchOverstays() {
	const interval = 200 * time.Microsecond
	for _, c := range a.overstaying {
		if time.Since(c.overstay.checkedAt) > interval {
			a.stillSleeps(c)
		}
	}
}

// endOverstay follows the stop of a task whose call only the stub's halting of every task has woken.
func (a *addressSpace) endOverstay(t *task) {
	c := t.call
	if c.overstay.sleeper != t.TID || c.interrupted == 0 {
		return
	}
	if status, err := procfs.ReadStatus(t.TID); err == nil && status.Sleeps == c.overstay.sleeps+1 {
		c.overstayed = false
		a.forgetOverstay(c)
	}
}

func (a *addressSpace) forgetOverstay(c *call) {
	a.overstaying = slices.DeleteFunc(a.overstaying, func(other *call) bool { return other == c })
}
