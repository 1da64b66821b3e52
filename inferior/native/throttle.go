package native

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

const (
	// The last of so many signals of a timer that find a thread in one state is masked, for maskedTime.
	maxConsecutive = 3
	maskedTime     = time.Millisecond
)

// timerThrottle notices a timer that fires faster than its signals can be passed on. One would then be
// pending whenever the thread is resumed, so now and then the thread runs with them blocked. The
// program cannot tell, for it has its own mask back at its next stop, and system calls are stops.
type timerThrottle struct {
	arrivals  map[unix.Signal]arrival
	starved   bool
	masked    bool
	wasMasked bool // until its last stop
	ownMask   ptrace.SignalSet
}

// arrival is where a timer's signals last found the thread, and how many in a row did.
type arrival struct {
	regs        arch.Registers
	consecutive int
}

// noteTimer follows a timer's signal that is to be passed on.
func (t *thread) noteTimer(signal unix.Signal) {
	if t.throttle.arrivals == nil {
		t.throttle.arrivals = map[unix.Signal]arrival{}
	}
	last := t.throttle.arrivals[signal]
	if last.regs != t.regs || last.consecutive == maxConsecutive {
		last = arrival{regs: t.regs}
	}
	last.consecutive++
	t.throttle.arrivals[signal] = last
	t.throttle.starved = last.consecutive == maxConsecutive && !t.owesHandler(signal)
}

// owesHandler reports whether the thread is leaving a call, after which the program may count on a handler having run.
func (t *thread) owesHandler(signal unix.Signal) bool {
	if t.regs.SyscallNumber() < 0 {
		return false
	}
	status, err := procfs.ReadStatus(t.tid)
	return err != nil || status.Caught.Has(signal)
}

// maskTimers blocks the timers' signals. The kernel queues again one that the thread is then resumed with.
func (t *thread) maskTimers() error {
	mask, err := t.tid.SignalMask()
	if err != nil {
		return err
	}
	t.throttle.ownMask, t.throttle.masked = mask, true
	for signal := range t.throttle.arrivals {
		mask = mask.With(signal)
	}
	return t.tid.SetSignalMask(mask)
}

// unmaskTimers follows each stop.
func (t *thread) unmaskTimers() error {
	t.throttle.wasMasked = t.throttle.masked
	t.throttle.starved, t.throttle.masked = false, false
	return t.giveOwnMask(t.tid)
}

// giveOwnMask undoes maskTimers in the thread, or in a child that it has just made.
func (t *thread) giveOwnMask(tid ptrace.TID) error {
	if !t.throttle.wasMasked {
		return nil
	}
	return tid.SetSignalMask(t.throttle.ownMask)
}

// throttle returns the mode in which to start a thread, having masked its timers if they starve it.
func (s *scheduler) throttle(t *thread, how resumeMode) (resumeMode, error) {
	starved := t.throttle.starved && t.atSignal && t.signalDue()
	stalls := t.throttle.wasMasked && t.phase == enteringCall && t.startsAfresh()
	if !starved && !stalls || how == oneStep {
		return how, nil
	}
	if s.unmaskAt.IsZero() {
		s.unmaskAt = time.Now().Add(maskedTime)
	}
	return toSyscall, t.maskTimers()
}

// startsAfresh reports whether the call being entered gets nowhere while a signal is pending.
func (t *thread) startsAfresh() bool {
	regs := t.callRegisters()
	call := currentCall(regs)
	return call.Kind == syscalls.Clones || call.Restart(restart.Args(regs)).Data == syscalls.Spliced
}

// endThrottling stops the threads that have run for long enough with their timers masked.
func (s *scheduler) endThrottling() {
	if s.unmaskAt.IsZero() || time.Now().Before(s.unmaskAt) {
		return
	}
	s.unmaskAt = time.Time{}
	for _, t := range s.group.living {
		if t.throttle.masked {
			t.interrupt()
		}
	}
}
