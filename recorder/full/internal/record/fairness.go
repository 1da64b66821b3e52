//go:build amd64

package record

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder"
)

// Taking turns is not enough for fairness. A task that gives up its turn only while it holds a lock,
// as by a yield or a sleep, would never be found without it. So a futex's waiter that has lost
// the race gets the turn at the next wake, and a task that keeps pausing is preempted soon after.

const (
	// A waiter that waits again within so many ticks has been woken in vain.
	retryTicks = 256
	// handoffPatience is how long to wait for a task that has been woken, or has yielded, to stop.
	handoffPatience = 20 * time.Millisecond
	sleeperPatience = 200 * time.Microsecond
	// A task polls once it has made so many yields or sleeps in a row.
	pollingPauses = 8
	// spinTicks is the slice of a task that spins.
	spinTicks = 1 << 14
	// maxSliceTime ends a slice whose ticks are slow, while another task could run.
	maxSliceTime = 50 * time.Millisecond
)

// contention is how a task has fared with locks.
type contention struct {
	word       uint64        // the futex that its last call waited for, or 0
	ticks      recorder.Tick // that it has run since
	wokeInVain bool
	pauses     int
	// patience is how long to wait for the end of its next pause. It is 0 if it does any work between them.
	patience time.Duration
}

// starves reports whether the task waits for a futex that it was woken for, and lost.
func (t *task) starves() bool {
	return t.contention.wokeInVain && t.contention.ticks <= retryTicks && t.resumed && !t.isStopped()
}

// polls reports whether the task does little but pause.
func (t *task) polls() bool {
	return t.contention.pauses >= pollingPauses && t.contention.patience > 0 && t.contention.ticks <= retryTicks && t.resumed
}

// spinDetector notices a task that ends its slices with the same registers again. That is probably waiting for another.
type spinDetector struct {
	recent [4]arch.Registers
	spins  bool
}

func (d *spinDetector) noteSliceEnd(regs *arch.Registers) {
	now := *regs
	now.Rip, now.Eflags = 0, 0 // an interrupt finds it anywhere in its loop
	d.spins = slices.Contains(d.recent[:], now)
	copy(d.recent[1:], d.recent[:])
	d.recent[0] = now
}

// handoff says who is to run next.
type handoff struct {
	to    func(*task) bool // or nil
	until time.Time
}

// noteCall follows each call that the stub has logged for the current task.
func (s *scheduler) noteCall(t *task, c *call, tasks *taskIndex, now recorder.Tick) {
	defer t.reindex()
	last := t.contention
	t.contention = contention{}
	switch waits, wakes := futexRole(c); {
	case waits && (c.result == 0 || syscalls.Errno(c.result) == unix.EAGAIN):
		t.contention = contention{word: c.args[0], wokeInVain: last.word == c.args[0] && last.ticks <= retryTicks}
	case wakes:
		t.contention.pauses = last.pauses
		starved := func(other *task) bool { return other.starves() && other.contention.word == c.args[0] }
		if int64(c.result) > 0 && tasks.find(mayStarve, starved) != nil {
			woken := func(other *task) bool { return other.call != nil && other.call.done && other.call.args[0] == c.args[0] }
			s.handoff = handoff{woken, time.Now().Add(handoffPatience)}
		}
	case c.number == unix.SYS_SCHED_YIELD || c.number == unix.SYS_NANOSLEEP || c.number == unix.SYS_CLOCK_NANOSLEEP:
		t.contention.pauses = last.pauses + 1
		yielded := c.number == unix.SYS_SCHED_YIELD
		if last.ticks <= retryTicks {
			t.contention.patience = sleeperPatience
		}
		if last.ticks <= retryTicks && yielded {
			t.contention.patience = handoffPatience
		}
		s.notePause(t, yielded, tasks, now)
	}
}

func futexRole(c *call) (waits, wakes bool) {
	if c.number != unix.SYS_FUTEX {
		return false, false
	}
	return syscalls.FutexRole(c.args)
}

// notePause now and then cuts short the slice of a task that keeps pausing, in favour of one that polls.
func (s *scheduler) notePause(t *task, yielded bool, tasks *taskIndex, now recorder.Tick) {
	poller := tasks.find(mayPoll, func(other *task) bool { return other != t && other.polls() })
	switch {
	case t.contention.pauses >= pollingPauses && (poller != nil || tasks.contend(t)) && (yielded || s.draw(2) == 0):
		s.sliceEnd = now + 1 + s.draw(4<<s.draw(1+s.draw(10)))
		if poller != nil {
			s.cutFor = poller
		}
	case yielded:
		s.endSlice()
	}
}

// pickFavoured returns the task that a handoff is for. If wait is set, that has yet to stop, and no task is to run.
func (s *scheduler) pickFavoured(tasks *taskIndex, current *task, now recorder.Tick) (favoured *task, wait bool) {
	if poller := s.cutFor; poller != nil && (now >= s.sliceEnd || !current.isRunnable()) {
		s.cutFor = nil
		if current.isRunnable() && current.call == nil {
			s.handoff = handoff{func(t *task) bool { return t == poller }, time.Now().Add(poller.contention.patience)}
		}
	}
	if s.handoff.to == nil {
		return nil, false
	}
	favoured = tasks.find(isStopped, func(t *task) bool { return t.resumed && s.handoff.to(t) })
	if favoured == nil && time.Now().Before(s.handoff.until) {
		s.due = s.handoff.until
		return nil, true
	}
	s.handoff = handoff{}
	return favoured, false
}

// limitTime ends the slice of the task in translated code, while others wait, if that has taken too long.
// Otherwise it sets when to ask again. Under chaos only the seed is to decide.
func (s *scheduler) limitTime() {
	end := s.sliceBegan.Add(maxSliceTime)
	switch {
	case s.chaos != nil || s.sliceEnd == 0:
	case time.Now().Before(end):
		s.due = end
	default:
		s.endSlice()
		_ = s.running.TID.Interrupt() // a task that has died reports that instead
	}
}

// draw returns a number below n, from a sequence that is the same in every run.
func (s *scheduler) draw(n recorder.Tick) recorder.Tick {
	return recorder.Tick(s.sequence.Uint64()) % n
}
