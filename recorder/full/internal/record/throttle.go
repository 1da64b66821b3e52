//go:build amd64

package record

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

const (
	// A signal comes at once if the task has run no more ticks than this since its last handler.
	minProgress = 1 << 12
	// The last of so many timer signals in a row that come at once is masked, for maskedTicks.
	maxConsecutive = 3
	maskedTicks    = 1 << 19
)

// timerThrottle notices a timer that fires faster than its signals can be recorded. The task
// would then run nothing but its handler, so now and then a signal is made to wait.
type timerThrottle struct {
	// unblockedAt follows the task's last sigprocmask, until a handler returns. It can count on getting a signal there.
	unblockedAt   arch.Addr
	lastSigreturn recorder.Tick
	consecutive   int
	deferredLast  bool             // the latest signal
	maskedUntil   recorder.Tick    // or 0
	timers        ptrace.SignalSet // which are masked together, or they would take turns
	lastIgnored   unix.Signal
}

// defers reports whether a signal is to wait, until maskedUntil or the task's next slow system call.
func (s *timerThrottle) defers(info *ptrace.Siginfo, at recorder.Position) bool {
	if info.IsTimer() {
		s.timers = s.timers.With(info.Signal())
	}
	if info.IsTimer() && at.Tick-s.lastSigreturn <= minProgress {
		s.consecutive++
	} else {
		s.consecutive = 0
	}
	s.deferredLast = s.consecutive >= maxConsecutive && at.PC != s.unblockedAt
	if !s.deferredLast {
		return false
	}
	s.consecutive, s.maskedUntil = 0, at.Tick+maskedTicks
	return true
}

// noteSigreturn follows a return from a handler, which unmasks. If a signal was deferred in that
// handler, the code that it interrupted has gained nothing, so the next one is deferred too.
func (s *timerThrottle) noteSigreturn(now recorder.Tick) {
	if s.deferredLast {
		s.consecutive = maxConsecutive - 1
	}
	s.lastSigreturn, s.unblockedAt = now, 0
}

// noteIgnored follows a signal for which no handler runs.
func (s *timerThrottle) noteIgnored(info *ptrace.Siginfo, now recorder.Tick) {
	if s.consecutive > 2*maxConsecutive {
		s.unblockedAt = 0 // whatever was owed has come
	}
	s.lastSigreturn, s.lastIgnored = now, info.Signal()
}

// startCall is StartSyscall, but that a fork keeps the timers masked: it starts afresh whenever a signal is pending.
// So does a splice, which no ignored signal is to end.
func (t *task) startCall(regs arch.Registers) (bool, error) {
	if t.call.triesFirst || t.throttle.maskedUntil != 0 && t.call.reference != nil { // making that has unmasked them, and taken long
		if err := t.BlockSignals(t.throttle.timers); err != nil {
			return false, err
		}
	}
	onlyIgnored := t.throttle.lastIgnored != 0 && t.throttle.timers == ptrace.SignalSet(0).With(t.throttle.lastIgnored)
	splices := onlyIgnored && t.call.Restart(t.call.args).Data == syscalls.Spliced
	keepsMask := t.call.triesFirst || t.throttle.maskedUntil != 0 && (t.call.Kind == syscalls.Clones || splices)
	if !keepsMask {
		return t.StartSyscall(regs)
	}
	if entered, err := t.EnterSyscall(regs); !entered {
		return false, err
	}
	return true, t.TID.ContinueToSyscall(0)
}
