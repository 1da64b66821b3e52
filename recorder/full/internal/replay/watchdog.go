package replay

import (
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Breakdown is a failure after which the replay of a recording is of no use.
type Breakdown struct{ error }

// contain does work that may run a recording's code. That code can write to the arena, so the
// code cache may find nonsense there and panic, which becomes a Breakdown; or it may never stop,
// which the watchdog ends. A nil File, that of a live history, just does the work.
func (f *File) contain(work func() error) (err error) {
	if f == nil {
		return work()
	}
	stop := f.watchdog.start()
	defer stop()
	defer func() {
		if cause := recover(); cause != nil {
			err = Breakdown{fmt.Errorf("the recording does not replay as any program's would (%v)", cause)}
		}
	}()
	return work()
}

// feedWatchdog does nothing for a nil File.
func (f *File) feedWatchdog() {
	if f != nil {
		f.watchdog.feed()
	}
}

// watchdog gets the stub back from a replay that does not stop: first by a signal, which an
// honest one that copies much memory in few ticks only pauses for, and at last by killing it.
type watchdog struct {
	// group is the process group of every clone, or 0.
	group   atomic.Int32
	starved atomic.Int32 // periods since it was fed
	running bool
}

const watchdogPeriod, watchdogPeriods = time.Second, 15

func (w *watchdog) feed() { w.starved.Store(0) }

// start may be nested.
func (w *watchdog) start() (stop func()) {
	w.feed()
	if w.running {
		return func() {}
	}
	var stopped atomic.Bool
	var timer *time.Timer
	timer = time.AfterFunc(time.Hour, func() { // not due before timer is set
		if stopped.Load() {
			return
		}
		w.expire()
		timer.Reset(watchdogPeriod)
	})
	w.running = true
	timer.Reset(watchdogPeriod)
	return func() {
		stopped.Store(true)
		timer.Stop()
		w.running = false
	}
}

func (w *watchdog) expire() {
	starved, group := w.starved.Add(1), int(w.group.Load())
	switch {
	case group == 0 || starved == 1:
	case starved < watchdogPeriods:
		_ = unix.Kill(-group, unix.SIGSTOP) // the tracer takes it, and drops it
	default:
		_ = unix.Kill(-group, unix.SIGKILL)
	}
}

// fedReader keeps the watchdog from taking the copying of a large file for a hang.
type fedReader struct {
	io.ReaderAt
	watchdog *watchdog
}

func (r fedReader) ReadAt(buffer []byte, offset int64) (int, error) {
	r.watchdog.feed()
	return r.ReaderAt.ReadAt(buffer, offset)
}
