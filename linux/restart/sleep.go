package restart

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// Sleeps tells when the calls of threads began, though those run with no stop at their calls. Linux
// does not say, so it looks now and then at which of them sleep.
type Sleeps struct {
	seen  atomic.Pointer[map[ptrace.TID]sleep]
	ended atomic.Bool
}

type sleep struct {
	number uint64 // among the thread's sleeps
	since  clock.Time
}

// Watch starts to look at the threads of a process, until that ends or Close is called.
func Watch(pid ptrace.TID) *Sleeps {
	s := new(Sleeps)
	s.seen.Store(new(map[ptrace.TID]sleep))
	go s.watch(pid)
	return s
}

const shortestInterval = 40 * time.Millisecond

// watchedThreads counts those of every watch, since the watches share a hundredth of a processor.
var watchedThreads atomic.Int64

func interval() time.Duration {
	const costPerThread, idlePerBusy = 20 * time.Microsecond, 100
	return max(shortestInterval, time.Duration(watchedThreads.Load())*costPerThread*idlePerBusy)
}

func (s *Sleeps) watch(pid ptrace.TID) {
	time.Sleep(shortestInterval)
	for !s.ended.Load() {
		tids, err := procfs.Threads(pid)
		if err != nil {
			return
		}
		watchedThreads.Add(int64(len(tids)))
		s.look(tids)
		time.Sleep(interval())
		watchedThreads.Add(-int64(len(tids)))
	}
}

func (s *Sleeps) look(tids []ptrace.TID) {
	before, now := *s.seen.Load(), map[ptrace.TID]sleep{}
	for _, tid := range tids {
		status, err := procfs.ReadStatus(tid)
		known, ok := before[tid]
		switch {
		case err != nil:
		case status.State == 'S' && known.number != status.Sleeps:
			now[tid] = sleep{status.Sleeps, clock.Now()}
		case ok:
			now[tid] = known
		}
	}
	s.seen.Store(&now)
}

// Close ends the watch, if there is one.
func (s *Sleeps) Close() {
	if s != nil {
		s.ended.Store(true)
	}
}

// Began returns a time by which a thread, at its first stop since it was woken, had gone to sleep.
func (s *Sleeps) Began(tid ptrace.TID) clock.Time {
	if known, ok := (*s.seen.Load())[tid]; ok && stoppedAfter(tid, known.number) {
		return known.since
	}
	return clock.Now()
}

// stoppedAfter reports whether a thread's present stop, which counts as a sleep, directly follows the one with this number.
func stoppedAfter(tid ptrace.TID, number uint64) bool {
	status, err := procfs.ReadStatus(tid)
	return err == nil && status.Sleeps == number+1
}

// BeforeAttach looks at a thread that is about to be stopped for the first time. At that stop, the result does what Began does.
func BeforeAttach(tid ptrace.TID) func() clock.Time {
	last, err := procfs.ReadLastRun(tid)
	return func() clock.Time {
		if err != nil || !stoppedAfter(tid, last.Sleeps) {
			return clock.Now()
		}
		slept := make(chan time.Duration)
		go func() { slept <- max(0, schedulerClock(last.CPU)-last.At) }()
		duration := <-slept
		return clock.Now().Add(-duration)
	}
}

// schedulerClock reads that of a processor, or returns 0. Each has its own, which runs no faster than time does.
func schedulerClock(cpu int) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, only unix.CPUSet
	only.Set(cpu)
	if unix.SchedGetaffinity(0, &before) != nil || unix.SchedSetaffinity(0, &only) != nil {
		return 0
	}
	own, _ := procfs.ReadLastRun(ptrace.TID(unix.Gettid())) // it is 0 after an error
	_ = unix.SchedSetaffinity(0, &before)                   // it was allowed a moment ago
	return own.At
}
