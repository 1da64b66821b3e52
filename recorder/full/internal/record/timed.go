//go:build amd64

package record

import (
	"time"

	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
)

// A lone task that computes for long needs no slices. It runs with no limit on its ticks, which makes its
// translation faster, and the stub looks on from outside and interrupts it only when there is something to do.

const (
	// computedBeforeTimed is about what it costs to translate a program's hot code again,
	// and translatedPerByte what each byte of a large program's translation does.
	computedBeforeTimed, translatedPerByte = 50 * time.Millisecond, 15 * time.Nanosecond
	// maxTimedRun keeps the position that a recording has reached up to date.
	maxTimedRun = 40 * time.Millisecond
)

// timedRun decides which runs of translated code are ended by time.
type timedRun struct {
	on bool
	// computed is the time in full slices since runs were last timed, and setbacks how often they have ceased to be.
	computed time.Duration
	setbacks int
	// lookAt is zero once the run is sure to end.
	began, lookAt time.Time
}

// begin reports whether the next run is timed.
func (r *timedRun) begin(allowed bool, cache *codecache.Cache) bool {
	const mostSetbacks = 8
	lastWas := cache.RanUnlimited() // unless a replay has changed the translations since
	if r.on && (!allowed || !lastWas) {
		r.computed, r.setbacks = 0, min(r.setbacks+1, mostSetbacks)
	}
	cost := max(computedBeforeTimed, time.Duration(cache.CodeSize())*translatedPerByte)
	r.on = allowed && (r.on && lastWas || r.computed >= cost<<(2*r.setbacks))
	if r.on {
		r.began = time.Now()
		r.planLook(r.began, &cache.Traces)
	}
	return r.on
}

func (r *timedRun) planLook(now time.Time, traces *codecache.Traces) {
	const soonest = time.Millisecond // for the run to be under way
	r.lookAt = now.Add(min(max(traces.NextLook().Sub(now), soonest), pollInterval))
}

// needsNoLimit reports whether nothing waits for the task to come to a certain tick.
func (e *executor) needsNoLimit(t *task) bool {
	alone := len(e.tasks) == 1 && !e.member.groupInTurns() && e.CheckLevel == codecache.CheckNothing
	return alone && e.scheduler.chaos == nil && t.throttle.maskedUntil == 0 && codecache.MayRunUnlimited(&e.Guest.Regs)
}

// attendTimedRun ends the run if a checkpoint is due or there is hot code to translate, and otherwise sets when to ask again.
func (e *executor) attendTimedRun(t *task) {
	r, now := &e.timed, time.Now()
	if r.lookAt.IsZero() || now.Before(r.lookAt) {
		e.scheduler.due = r.lookAt
		return
	}
	e.budget.worked += now.Sub(e.scheduler.since)
	e.scheduler.since = now
	if e.budget.checkpointDue(e.addressSpace) {
		e.budget.interval = 0
		e.budget.measureAhead(t.TID)
	} else if now.Sub(r.began) < maxTimedRun && !e.budget.digestDue() && !e.Cache.Traces.Look() {
		r.planLook(time.Now(), &e.Cache.Traces)
		e.scheduler.due = r.lookAt
		return
	}
	r.lookAt = time.Time{}
	if inCall := e.closeSlot(); !inCall { // else it stops when the call returns
		_ = t.TID.Interrupt() // a task that has died reports that instead
	}
}
