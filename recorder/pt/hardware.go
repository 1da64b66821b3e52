package pt

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// HardwareConfig says what the processor is to trace.
type HardwareConfig struct {
	// BufferBytes is how much to keep of each thread. Limits on locked memory may make it less.
	BufferBytes uint64
	// Streaming copies packets out of a small buffer as they come. It keeps BufferBytes whatever
	// those limits are, but takes CPU time and leaves a gap when it falls behind.
	Streaming bool
	Kernel    bool
	Filters   []Filter
}

const (
	smallestRing  = 16 << 10
	largestRing   = 1 << 30
	streamingRing = 4 << 20
	// Threads that have ended keep this many times BufferBytes between them.
	endedShare = 4
)

// hardware is the Source that the processor feeds, through one perf event for each thread.
type hardware struct {
	host     host
	pmu      pmu
	pid      ptrace.TID
	config   HardwareConfig
	ring     perf.AuxConfig // for the next thread
	watchers sync.WaitGroup

	mu       sync.Mutex // also covers the threads
	threads  []*tracedThread
	sideband sideband
	scale    clock.Scale
	kernel   *kernelText
	triggers []perf.Trigger
	frozen   clock.Time
	err      error // the first that a watcher met
}

// Probe tries to open a trace. Its error names the cause, and matches errors.ErrUnsupported or
// os.ErrPermission if the machine has no Intel PT or does not allow it.
func Probe() error { return thisHost.probe() }

func (h host) probe() error {
	p, err := h.readPMU()
	if err != nil {
		return err
	}
	const thisThread = 0
	event, err := perf.OpenAux(h.open, thisThread, perf.AuxConfig{PMU: p.number, Config: p.timing.Config, Bytes: smallestRing})
	if err != nil {
		return explainOpen(err, false)
	}
	return event.Close()
}

func explainOpen(err error, kernel bool) error {
	switch {
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("something else, such as perf, is using Intel PT or the branch records that exclude it: %w", err)
	case kernel && (errors.Is(err, unix.EACCES) || errors.Is(err, unix.EPERM)):
		return fmt.Errorf("--pt-kernel needs root, or kernel.perf_event_paranoid at most 1: %w", unix.EACCES)
	}
	return fmt.Errorf("open Intel PT: %w", err)
}

// OpenHardware prepares to trace a stopped process. Follow then starts each thread.
func OpenHardware(pid ptrace.TID, config HardwareConfig) (Source, error) {
	return thisHost.openHardware(pid, config)
}

func (h host) openHardware(pid ptrace.TID, config HardwareConfig) (Source, error) {
	p, err := h.readPMU()
	if err != nil {
		return nil, err
	}
	filter, err := p.filterText(config)
	if err != nil {
		return nil, err
	}
	if filter != "" { // calls and returns outside the filters would go unseen
		p.timing.Config |= h.configField("noretcomp", 1)
	}
	config.BufferBytes = max(config.BufferBytes, smallestRing)
	size := min(1<<(bits.Len64(config.BufferBytes)-1), uint64(largestRing))
	if config.Streaming {
		size = min(size, streamingRing)
	}
	s := &hardware{host: h, pmu: p, pid: pid, config: config, scale: clock.Scale{h.readPair()}, ring: perf.AuxConfig{
		PMU: p.number, Config: p.timing.Config, Kernel: config.Kernel, Bytes: int(size), Streaming: config.Streaming, Filter: filter,
	}}
	if config.Kernel {
		if _, err = h.copyKernel(); err != nil { // only to refuse early: opening events patches the kernel
			return nil, err
		}
	}
	if err := s.sideband.readMaps(h, pid, 0); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *hardware) Follow(tid ptrace.TID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.frozen != 0 || slices.ContainsFunc(s.threads, func(t *tracedThread) bool { return t.event != nil && t.tid == tid }) {
		return nil
	}
	event, err := s.openRing(tid)
	if err != nil {
		return fmt.Errorf("trace thread %d: %w", tid, explainOpen(err, s.config.Kernel))
	}
	for _, trigger := range s.triggers {
		err = errors.Join(err, event.PauseOn(trigger))
	}
	if err = cmp.Or(err, event.Enable(true)); err != nil {
		return errors.Join(fmt.Errorf("trace thread %d: %w", tid, err), event.Close())
	}
	t := &tracedThread{tid: tid, event: event, heard: s.host.readPair().Time}
	s.threads = append(s.threads, t)
	s.watchers.Go(func() { s.watch(t, event) })
	return nil
}

// openRing takes less than was asked for if locked memory is short: well below the most that
// fits, so as to leave room for later threads.
func (s *hardware) openRing(tid ptrace.TID) (*perf.Aux, error) {
	const headroom = 8
	for shrunk := false; ; shrunk = true {
		event, err := perf.OpenAux(s.host.open, tid, s.ring)
		switch {
		case s.ring.Bytes == smallestRing, err == nil && !shrunk, err != nil && !errors.Is(err, perf.ErrLocked):
			return event, err
		case err == nil:
			if err := event.Close(); err != nil {
				return nil, err
			}
			s.ring.Bytes = max(s.ring.Bytes/headroom, smallestRing)
			return perf.OpenAux(s.host.open, tid, s.ring)
		}
		s.ring.Bytes /= 2
	}
}

// watch owns a thread's event, until the thread ends or the source is closed.
func (s *hardware) watch(t *tracedThread, event *perf.Aux) {
	event.Watch(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.collect(t)
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.threads, t) {
		t.final = s.trace(t)
	}
	t.event, t.chunks = nil, nil
	s.note(event.Close())
	s.forgetEnded()
}

func (s *hardware) note(err error) { s.err = cmp.Or(s.err, err) }

func (s *hardware) forgetEnded() {
	room := endedShare * s.config.BufferBytes
	for i, t := range slices.Backward(s.threads) {
		if t.event != nil {
			continue
		}
		size := uint64(0)
		for _, piece := range t.final.Pieces {
			size += uint64(len(piece))
		}
		if size > room {
			s.threads = slices.Delete(s.threads, i, i+1)
		}
		room -= min(size, room)
	}
}

func (s *hardware) FreezeOn(trigger recorder.Trigger) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	cause := perf.Tracepoint(trigger.Tracepoint, trigger.Filter)
	if trigger.Tracepoint == 0 {
		cause = perf.Breakpoint(hwbp.Slot{Range: arch.Span(trigger.Addr, 1), Kind: hwbp.Execute})
	}
	for _, t := range s.threads {
		if t.event != nil && s.frozen == 0 {
			if err := t.event.PauseOn(cause); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("set the trigger in thread %d: %w", t.tid, err)
			}
		}
	}
	s.triggers, s.kernel = append(s.triggers, cause), nil // a tracepoint patches the kernel
	return nil
}

func (s *hardware) Freeze(at clock.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.threads { // a trigger may have come first
		s.collect(t)
	}
	s.freezeAt(at)
	return s.err
}

func (s *hardware) freezeAt(time clock.Time) {
	if s.frozen != 0 {
		s.frozen = min(s.frozen, time)
		return
	}
	s.frozen = time
	for _, t := range s.threads {
		if t.event != nil {
			s.note(t.event.Enable(false))
		}
	}
	s.copyKernel() // while the triggers' patches are still in it
	for _, t := range s.threads {
		if t.event != nil {
			s.note(t.event.DropTriggers())
		}
	}
}

func (s *hardware) copyKernel() {
	if s.config.Kernel && s.kernel == nil {
		var err error
		s.kernel, err = s.host.copyKernel()
		s.note(err)
	}
}

func (s *hardware) Snapshot() (*Snapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot := &Snapshot{PID: s.pid, CPU: s.pmu.cpu, Timing: s.pmu.timing}
	for _, t := range s.threads {
		snapshot.Threads = append(snapshot.Threads, s.trace(t))
	}
	snapshot.Timing.Scale = slices.Clone(s.scale)
	snapshot.Timing.Scale.Add(s.host.readPair())
	snapshot.Mappings, snapshot.Switches = s.sideband.sorted(s.host)
	snapshot.Filters, snapshot.Frozen = filteredRanges(s.config.Filters, snapshot.Mappings), s.frozen
	s.copyKernel()
	if s.kernel != nil {
		snapshot.Mappings, snapshot.Kallsyms = slices.Concat(s.kernel.mappings, snapshot.Mappings), s.kernel.kallsyms
	}
	return snapshot, s.err
}

func (s *hardware) Close() error {
	s.mu.Lock()
	for _, t := range s.threads {
		if t.event != nil {
			t.event.Unwatch()
		}
	}
	s.threads = nil
	s.mu.Unlock()
	s.watchers.Wait()
	return s.err
}
