package ptrace

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// bellSignal is a real-time signal that Go catches and then ignores.
const bellSignal = unix.Signal(62)

// A signal that lands just before the tracer enters wait4 is lost, so it is repeated.
const ringInterval = 200 * time.Microsecond

// A limited wait lasts from one to two times briefWait.
const briefWait = 4 * time.Millisecond

// doorbell interrupts the tracer thread's wait4, which no descriptor can do.
type doorbell struct {
	thread   int
	rung     atomic.Bool
	sleeping atomic.Bool
	repeat   *time.Timer
	alarm    *time.Timer
	deadline time.Time
	// cutoff ends a limited wait. It is left armed from one to the next, and spares one that is fresh.
	cutoff                *time.Timer
	limited, fresh, armed atomic.Bool
}

var prepareSignals = sync.OnceValue(func() error {
	const noChildStop, restart = 0x1, 0x10000000 // SA_NOCLDSTOP, SA_RESTART
	// Without SA_NOCLDSTOP each ptrace stop would also run Go's SIGCHLD handler.
	if err := changeSignalFlags(unix.SIGCHLD, noChildStop, 0); err != nil {
		return err
	}
	return changeSignalFlags(bellSignal, 0, restart)
})

func newDoorbell() (*doorbell, error) {
	if err := prepareSignals(); err != nil {
		return nil, fmt.Errorf("prepare the tracer's signals: %w", err)
	}
	changeMask(unix.SIG_UNBLOCK, SignalSet(0).With(bellSignal)) // we may have inherited it blocked
	b := &doorbell{thread: unix.Gettid()}
	b.repeat = time.AfterFunc(time.Hour, b.signal)
	b.alarm = time.AfterFunc(time.Hour, b.ring)
	b.cutoff = time.AfterFunc(time.Hour, b.cutWait)
	b.close()
	return b, nil
}

func (b *doorbell) close() {
	b.repeat.Stop()
	b.alarm.Stop()
	b.cutoff.Stop()
}

// limitWait has the thread interrupted soon, unless endLimit comes first.
func (b *doorbell) limitWait() {
	b.fresh.Store(true)
	b.limited.Store(true)
	b.arm()
}

func (b *doorbell) endLimit() { b.limited.Store(false) }

func (b *doorbell) arm() {
	if !b.armed.Swap(true) {
		b.cutoff.Reset(briefWait)
	}
}

func (b *doorbell) cutWait() {
	b.armed.Store(false)
	if !b.limited.Load() {
		return
	}
	if !b.fresh.Swap(false) {
		_ = unix.Tgkill(unix.Getpid(), b.thread, bellSignal) // fails only once the tracer is gone
	}
	b.arm()
}

func (b *doorbell) ring() {
	b.rung.Store(true)
	b.signal()
}

func (b *doorbell) signal() {
	if b.rung.Load() && b.sleeping.Load() {
		_ = unix.Tgkill(unix.Getpid(), b.thread, bellSignal) // fails only once the tracer is gone
		b.repeat.Reset(ringInterval)
	}
}

func (b *doorbell) ringAt(deadline time.Time) {
	switch {
	case deadline.IsZero():
		if !b.deadline.IsZero() {
			b.alarm.Stop()
		}
	case !deadline.Equal(b.deadline):
		b.alarm.Reset(time.Until(deadline))
	}
	b.deadline = deadline
}

// sleep announces a wait. It returns false, and silences the bell, if that has rung.
func (b *doorbell) sleep() bool {
	b.sleeping.Store(true)
	if !b.rung.Swap(false) {
		return true
	}
	b.awake()
	b.ringAt(time.Time{})
	return false
}

func (b *doorbell) awake() { b.sleeping.Store(false) }
