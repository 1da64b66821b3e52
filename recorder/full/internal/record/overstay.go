//go:build amd64

package record

import (
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// overstay follows an exclusive call during which other tasks run. The history stays sound
// for as long as whoever could write for it sleeps whenever they do.
type overstay struct {
	sound   tracefile.Mark
	sleeper ptrace.TID // 0 once it may have woken
	sleeps  uint64
	runs    uint64 // as of sound
	task    *task
}

// beginOverstay logs what the current task's call has done so far.
func (r *syscallRecorder) beginOverstay(t *task) error {
	c := t.call
	c.overstay = overstay{sound: r.mark(), runs: r.runs, task: t}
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
	c.overstay.sleeper, c.overstay.sleeps, c.reference.stale = sleeper, status.Sleeps, true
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
	o.sound, o.runs = a.mark(), a.runs
	return true
}

// watchOverstays comes between turns. A call that has woken while no task ran is exclusive again, and breaks nothing.
func (l *runLoop) watchOverstays() error {
	for _, c := range l.overstaying {
		if c.overstay.sleeper == 0 || l.stillSleeps(c) || c.overstay.runs != l.runs {
			continue
		}
		t := c.overstay.task
		c.overstayed = false
		l.forgetOverstay(c)
		if !t.isStopped() {
			l.scheduler.setRunning(t)
		}
		return l.switchTo(t)
	}
	return nil
}

// watchesSleeper reports whether the stub has to see each call that could wake one.
func (a *addressSpace) watchesSleeper() bool {
	return slices.ContainsFunc(a.overstaying, func(c *call) bool { return c.overstay.sleeper != 0 })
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
