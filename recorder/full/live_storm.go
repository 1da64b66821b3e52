package full

import (
	"errors"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// storm notices a timer that fires faster than its signals can be recorded. The thread
// would then run nothing but its handler, so now and then a signal is made to wait.
type storm struct {
	returnedAt recorder.Tick // from the last handler
	hardUpon   int           // signals in a row that came at once after that
	shelterEnd recorder.Tick // or 0
}

const (
	// A signal comes at once if the thread has run fewer ticks than this since its last handler.
	breathTicks  = 1 << 12
	stormSignals = 3
	shelterTicks = 1 << 19
)

// rages reports whether a signal is to wait, until shelterEnd or the thread's next slow system call.
func (s *storm) rages(info *ptrace.Siginfo, now recorder.Tick) bool {
	const posixTimer = -2 // SI_TIMER; interval timers give SI_KERNEL
	if s.hardUpon++; info.IsFault() || info.Code() != posixTimer && info.Code() != ptrace.CodeKernel || now-s.returnedAt > breathTicks {
		s.hardUpon = 0
	}
	if s.hardUpon < stormSignals {
		return false
	}
	s.hardUpon, s.shelterEnd = 0, now+shelterTicks
	return true
}

// postpone blocks the thread's next signal, and gives it back to the kernel.
func (l *live) postpone(t *liveThread) error {
	info := t.Signals[0]
	t.Signals = t.Signals[1:]
	if err := errors.Join(l.makeInjectable(t), t.BlockSignals(ptrace.SignalSet(0).With(info.Signal())), t.TID.SetSiginfo(&info)); err != nil {
		return err
	}
	return t.StopInKernel(info.Signal())
}
