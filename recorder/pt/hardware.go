//go:build amd64

package pt

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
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
	// Tracer, unless nil, tells of the system calls that it injects, which are then left out.
	Tracer *ptrace.Tracer
}

const (
	smallestRing  = 16 << 10
	largestRing   = 1 << 30
	streamingRing = 4 << 20
	// A smaller ring than this gets few timing packets.
	roomyRing = 1 << 20
	// Threads that have ended keep this many times BufferBytes between them.
	endedShare = 4
)

// hardware is the Source that the processor feeds, through two perf events for each thread.
type hardware struct {
	host   host
	pmu    pmu
	config HardwareConfig
	// ring is the most that a thread gets. What it does get depends on the next two.
	ring            perf.AuxConfig
	allowance       uint64
	expectedThreads int
	watchers        sync.WaitGroup
	unhook          func() // or nil

	mu sync.Mutex // also covers the threads
	threadSet
	code     codeLog
	read     func(arch.Addr, []byte) (int, error)
	switches []Switch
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
	p, err := h.readPMU(fineMTC)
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
	config.BufferBytes = max(config.BufferBytes, smallestRing)
	size := min(powerOfTwoBelow(config.BufferBytes), largestRing)
	if config.Streaming {
		size = min(size, streamingRing)
	}
	tasks, _ := fs.ReadDir(h.root, fmt.Sprintf("proc/%d/task", pid)) // they only help to plan
	s := &hardware{host: h, threadSet: threadSet{pid: pid}, config: config, allowance: h.allowance(), expectedThreads: len(tasks), scale: clock.Scale{h.readPair()}}
	mtcPeriod := fineMTC
	if len(config.Filters) > 0 || h.locked.share(s.allowance, size, len(tasks)) < roomyRing {
		mtcPeriod = sparseMTC
	}
	p, err := h.readPMU(mtcPeriod)
	if err != nil {
		return nil, err
	}
	filter, err := p.filterText(config)
	if err := cmp.Or(err, h.checkOverlays(config.Filters)); err != nil {
		return nil, err
	}
	if filter != "" { // calls and returns outside the filters would go unseen
		p.timing.Config |= h.configField("noretcomp", 1)
	}
	s.pmu = p
	s.ring = perf.AuxConfig{PMU: p.number, Config: p.timing.Config, Kernel: config.Kernel, Bytes: int(size), Streaming: config.Streaming, Filter: filter}
	if config.Kernel {
		if _, err := h.copyKernel(); err != nil { // only to refuse early: opening events patches the kernel
			return nil, err
		}
	}
	s.code = codeLog{host: h, files: map[fileVersion]*codeFile{}}
	s.read = func(addr arch.Addr, buffer []byte) (int, error) { return h.memory(s.anyThread(), addr, buffer) }
	if err := s.code.addPresent(pid, userSpace, 0, true); err != nil {
		return nil, err
	}
	if config.Tracer != nil {
		s.unhook = config.Tracer.OnBorrow(s.borrow)
	}
	return s, nil
}

func (s *hardware) Follow(tid ptrace.TID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.frozen != 0 || s.find(tid) != nil {
		return nil
	}
	t := &tracedThread{tid: tid, config: s.ring, limit: s.config.BufferBytes, heard: s.host.readPair().Time}
	if err := s.start(t); err != nil {
		s.code.incomplete = true
		return fmt.Errorf("trace thread %d: %w", tid, err)
	}
	s.host.locked.take(uint64(t.config.Bytes))
	s.threads = append(s.threads, t)
	event, mappings := t.event, t.mappings
	s.watchers.Go(func() { s.watch(t, event, mappings) })
	return nil
}

// start gives a thread its share of locked memory, or less if other processes of the user hold some.
func (s *hardware) start(t *tracedThread) error {
	t.config.Bytes = int(s.host.locked.share(s.allowance, uint64(s.ring.Bytes), s.expectedThreads))
	err := t.open(s.host.open)
	for errors.Is(err, perf.ErrLocked) && t.config.Bytes > smallestRing {
		t.config.Bytes = max(t.config.Bytes/8, smallestRing) // well below, so as to leave room for later threads
		err = t.open(s.host.open)
	}
	if err != nil {
		return explainOpen(err, s.config.Kernel)
	}
	for _, trigger := range s.triggers {
		err = errors.Join(err, t.event.PauseOn(trigger))
	}
	if err := cmp.Or(err, t.event.Enable(true)); err != nil {
		return errors.Join(err, t.close())
	}
	return nil
}

// watch owns a thread's events, until the thread ends or the source is closed.
func (s *hardware) watch(t *tracedThread, event *perf.Aux, mappings *perf.Mappings) {
	collect := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.collect(t)
	}
	var other sync.WaitGroup
	other.Go(func() { mappings.Watch(collect) })
	event.Watch(collect)
	mappings.Unwatch()
	other.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.threads, t) {
		t.final = s.trace(t)
	}
	s.note(t.close())
	s.host.locked.release(uint64(t.config.Bytes))
	s.forgetEnded(endedShare * s.config.BufferBytes)
}

// enable lets a thread's trace go on, unless there is a reason for it not to.
func (s *hardware) enable(t *tracedThread) {
	if s.frozen == 0 && !t.held {
		s.note(t.event.Enable(true))
	}
}

// hold stops a thread's trace and takes its records. A wait can return before the
// thread has left its CPU, which is when the head is published, but disabling cannot.
func (s *hardware) hold(t *tracedThread) {
	t.held = true
	s.note(t.event.Enable(false))
	s.collect(t)
}

func (s *hardware) release(t *tracedThread) {
	t.held = false
	s.enable(t)
}

// trace returns all that is kept of a thread that is not running.
func (s *hardware) trace(t *tracedThread) ThreadTrace {
	if t.event == nil {
		return t.final
	}
	s.hold(t)
	defer s.release(t)
	return t.packets()
}

// borrow stops tracing a stopped thread until giveBack is called.
func (s *hardware) borrow(tid ptrace.TID) (giveBack func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.find(tid)
	if t == nil || t.held {
		return func() {}
	}
	s.hold(t)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if t.event != nil {
			s.release(t)
		}
	}
}

func (s *hardware) readThrough(read func(arch.Addr, []byte) (int, error)) { s.read = read }

func (s *hardware) keepCode() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for t := range s.living {
		s.collectMappings(t)
	}
	s.code.settle(s.anyThread(), s.read, false)
}

func (s *hardware) noteWrite(r arch.Range) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.code.mayHold(r) {
		pages := arch.Range{Start: r.Start.PageDown(), End: r.End.PageUp()}
		s.note(s.code.addPresent(s.anyThread(), pages, s.host.readPair().Time, true))
	}
}

func (s *hardware) note(err error) { s.err = cmp.Or(s.err, err) }

func (s *hardware) FreezeOn(trigger recorder.Trigger) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	cause := perf.Tracepoint(trigger.Tracepoint, trigger.Filter)
	if trigger.Tracepoint == 0 {
		cause = perf.Breakpoint(hwbp.Slot{Range: arch.Span(trigger.Addr, 1), Kind: hwbp.Execute})
	}
	for t := range s.living {
		if s.frozen == 0 {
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
	for t := range s.living {
		s.note(t.event.Enable(false))
	}
	s.copyKernel() // while the triggers' patches are still in it
	for t := range s.living {
		s.note(t.event.DropTriggers())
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
	s.code.settle(s.anyThread(), s.read, true)
	slices.SortStableFunc(s.switches, func(x, y Switch) int { return cmp.Compare(x.Time, y.Time) })
	snapshot.Mappings, snapshot.Switches, snapshot.Frozen = s.code.mappings(&snapshot.Timing), slices.Clone(s.switches), s.frozen
	snapshot.Filters, snapshot.FilterFiles = applyFilters(s.config.Filters, s.code.entries)
	s.copyKernel()
	if s.kernel != nil {
		snapshot.Mappings, snapshot.Kallsyms = slices.Concat(s.kernel.mappings, snapshot.Mappings), s.kernel.kallsyms
	}
	return snapshot, s.err
}

func (s *hardware) Close() error {
	if s.unhook != nil {
		s.unhook()
	}
	s.mu.Lock()
	for t := range s.living {
		t.event.Unwatch()
	}
	s.threads = nil
	s.mu.Unlock()
	s.watchers.Wait()
	s.code.close()
	return s.err
}
