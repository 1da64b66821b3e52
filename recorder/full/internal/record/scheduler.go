//go:build amd64

package record

import (
	"math/rand/v2"
	"time"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/recorder"
)

const (
	// A slice is a few milliseconds of most programs. Between slices the stub switches tasks
	// and takes checkpoints.
	sliceTicks = 1 << 20
	// A lone task's slices double, up to this many times, until they take about pollInterval.
	maxDoublings = 4
	// An exit to the stub takes about as long as this many ticks.
	exitTicks = 1 << 13
	// A call that sleeps, though it was not expected to, keeps other tasks from running for this long.
	patience = 250 * time.Millisecond
	// A vfork child that works, or sleeps for a set time, does for this long.
	vforkPatience = 5 * time.Second
)

// scheduler decides which task runs, and for how long. It runs nothing itself.
type scheduler struct {
	// running is the task in translated code or in an exclusive call, if any. No other may run.
	running *task
	since   time.Time
	due     time.Time // when to decide again, though nothing has happened

	sliceEnd   recorder.Tick
	sliceBegan time.Time
	doublings  int
	chaos      *chaos // nil for round robin

	handoff  handoff
	cutFor   *task // the one that polls, for whose sake the slice is short
	sequence rand.PCG
	skew     recorder.Tick // shortens slices, so that they do not all end at one point of a loop
}

func newScheduler(chaotic bool, seed uint64) scheduler {
	if chaotic {
		return scheduler{chaos: newChaos(seed)}
	}
	return scheduler{}
}

func (s *scheduler) setRunning(t *task) { s.running, s.since = t, time.Now() }

// pick returns the task to run next, or nil: the current one until its slice is over, and the
// log has whatever its last call has done.
func (s *scheduler) pick(tasks *taskIndex, current *task, now recorder.Tick) *task {
	if tasks.count > 1 && s.doublings > 0 {
		s.doublings = 0
		s.sliceEnd = min(s.sliceEnd, now+sliceTicks)
	}
	if favoured, wait := s.pickFavoured(tasks, current, now); favoured != nil || wait {
		s.beginSlice(tasks, now)
		return favoured
	}
	if current.isRunnable() && (now < s.sliceEnd || current.hasCallToSettle()) {
		return current
	}
	if s.chaos != nil && tasks.count > 1 {
		return s.pickAtRandom(tasks, current, now)
	}
	s.beginSlice(tasks, now)
	t := tasks.nextRunnable(current.serial)
	if t != nil && t.spin.spins && tasks.count > 1 {
		s.sliceEnd = now + spinTicks - s.skew
	}
	return t
}

func (s *scheduler) pickAtRandom(tasks *taskIndex, current *task, now recorder.Tick) (next *task) {
	if current.isRunnable() && s.chaos.takeStep() {
		return current
	}
	s.chaos.steps = 0
	s.endSlice()
	next, s.due = s.chaos.pick(tasks, current)
	if next != nil {
		s.beginSlice(tasks, now)
	}
	return next
}

// stepsSingly reports whether all that is left of the slice is single instructions.
func (s *scheduler) stepsSingly(now recorder.Tick) bool { return s.chaos != nil && now >= s.sliceEnd }

// beginSlice sets the end of a new slice.
func (s *scheduler) beginSlice(tasks *taskIndex, now recorder.Tick) {
	s.sliceBegan = time.Now()
	switch {
	case tasks.count == 1:
		s.sliceEnd = now + sliceTicks<<s.doublings
	case s.chaos == nil:
		s.sliceEnd = now + sliceTicks - s.skew
	default:
		s.sliceEnd = now + s.chaos.beginSlice()
	}
}

func (s *scheduler) endSlice() { s.sliceEnd = 0 }

// outOfTicks ends a slice that has been used up, and fits a lone task's next one to the time that it took.
func (s *scheduler) outOfTicks(tasks *taskIndex) {
	switch took := time.Since(s.sliceBegan); {
	case took > 4*pollInterval:
		s.doublings = 0
	case took > pollInterval:
		s.doublings = max(s.doublings-1, 0)
	case took < pollInterval/2 && tasks.count == 1:
		s.doublings = min(s.doublings+1, maxDoublings)
	}
	s.skew = s.draw(sliceTicks >> 8)
	s.endSlice()
}

// chargeExit shortens the slice of a task that spends its time in the stub.
func (s *scheduler) chargeExit() { s.sliceEnd -= min(s.sliceEnd, exitTicks) }

// preemptCall ends the turn of the running task, which is in an exclusive call while others wait,
// if it has slept there for too long. Otherwise it sets when to ask again.
func (s *scheduler) preemptCall() {
	if t := s.running; t.phase == inVfork && time.Since(s.since) < vforkPatience && needsNoThread(t.call.birth.child) {
		s.due = time.Now().Add(patience)
		return
	}
	if time.Since(s.since) >= patience {
		status, err := procfs.ReadStatus(s.running.TID)
		if err != nil || status.State != 'R' && status.State != 't' {
			s.running.call.overstayed = true
			s.running = nil
			return
		}
		s.since = time.Now() // its call is slow, but waits for nobody
	}
	s.due = s.since.Add(patience)
}
