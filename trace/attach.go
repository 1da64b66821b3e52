package trace

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/front"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// attachment takes hold of running processes. All that is slow happens while they run: reading their
// symbols, and arming the engines that only sample. Each is then stopped just to be seized and given its traps.
type attachment struct {
	*session
	targets []*target
	// met has every process that has been a target, or could not be one.
	met map[ptrace.TID]bool
}

// A child that could not be seized may fork for ever, and processes that were may never be idle.
const seizingRounds, stopsBetweenTargets = 4, 16

type target struct {
	*process
	sites []*site
	// named is false for a descendant, whose failures are only warnings.
	named  bool
	tracer ptrace.TID // another program's, or 0
	// included are the threads that the kernel's events are collected from.
	included []ptrace.TID
}

func (s *session) attach() error {
	a := &attachment{session: s, met: map[ptrace.TID]bool{}}
	if err := s.locked(a.prepareAll); err != nil || s.interrupted.Load() {
		return err
	}
	if a.needsNoPtrace() {
		if observing, err := a.observe(); observing || err != nil {
			return err
		}
	}
	if i := slices.IndexFunc(a.targets, func(t *target) bool { return t.named && t.tracer != 0 }); i >= 0 {
		return fmt.Errorf("cannot attach to process %d: it is already traced by process %d, and beside another tracer nothing may need a stop%s",
			a.targets[i].PID, a.targets[i].tracer, a.whyStop())
	}
	// A collection of the heap, which may hold gigabytes of symbols, must not fall into a pause.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for round := 0; round < seizingRounds && len(a.targets) > 0 && !s.interrupted.Load(); round++ {
		if err := a.seizeAll(); err != nil {
			return err
		}
		s.collector.mu.Lock()
		a.targets = a.prepareDescendants() // those that were forked meanwhile
		s.collector.mu.Unlock()
	}
	return nil
}

func (a *attachment) prepareAll() error {
	const patience = 2 * time.Second
	defer time.AfterFunc(patience, func() {
		_, _ = fmt.Fprintln(a.Messages, "backstep: still reading symbols; the program runs on meanwhile")
	}).Stop()
	for _, pid := range a.PIDs {
		t, err := a.prepare(pid)
		if err != nil {
			return err
		}
		if t != nil {
			t.named, a.targets = true, append(a.targets, t)
		}
	}
	for range 2 { // the first round may take seconds
		a.targets = append(a.targets, a.prepareDescendants()...)
	}
	var processes []*process
	for _, t := range a.targets {
		processes = append(processes, t.process)
	}
	if a.List {
		return a.list(processes)
	}
	return a.review(processes[0], a.allSites())
}

func (a *attachment) allSites() (sites []*site) {
	for _, t := range a.targets {
		sites = append(sites, t.sites...)
	}
	return sites
}

func (a *attachment) prepareDescendants() (targets []*target) {
	for _, root := range a.PIDs {
		for _, pid := range procfs.Descendants(root) {
			t, err := a.prepare(pid)
			a.warnOfChild(err)
			if t != nil {
				targets = append(targets, t)
			}
		}
	}
	return targets
}

func (s *session) warnOfChild(err error) {
	if err != nil && !errors.Is(err, unix.ESRCH) && !errors.Is(err, fs.ErrNotExist) {
		s.warn("a child is left out: %v", err)
	}
}

func isOurs(pid ptrace.TID) bool { return int(pid) == os.Getpid() || int(pid) == front.PID }

// prepare finds the sites of a running process. It returns nil for one that has been met before.
func (a *attachment) prepare(id ptrace.TID) (*target, error) {
	status, err := procfs.ReadStatus(id)
	pid := status.Process
	switch {
	case err != nil:
		return nil, refusal(id, err)
	case isOurs(pid) && slices.Contains(a.PIDs, id) && len(a.targets) == 0:
		return nil, fmt.Errorf("cannot attach to process %d: it is backstep itself", id)
	case a.met[pid] || isOurs(pid) || int(status.Tracer) == unix.Gettid():
		return nil, nil
	}
	a.met[pid] = true
	t := &target{process: a.newProcess(pid), tracer: status.Tracer}
	if err := t.readRunning(); err != nil {
		return nil, refusal(pid, err)
	}
	a.unattached[pid] = t.process
	if !a.List {
		t.sites, err = t.search()
	}
	if err != nil {
		delete(a.unattached, pid)
		return nil, err
	}
	return t, nil
}

func refusal(pid ptrace.TID, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		err = unix.ESRCH
	} else if errors.Is(err, fs.ErrPermission) {
		err = ptrace.ExplainRefusal(unix.EPERM)
	}
	return fmt.Errorf("cannot attach to process %d: %w", pid, err)
}

// readRunning learns the code of a process that is not attached, if we may attach to it.
func (p *process) readRunning() error {
	thread := p.memory()
	if status, err := procfs.ReadStatus(thread.tid); err != nil || status.Dead() {
		return fmt.Errorf("it has exited: %w", unix.ESRCH)
	}
	memory, err := ptrace.OpenMemory(thread.tid)
	if err != nil {
		return err
	}
	memory.Close()
	if err := p.readSpace(thread); err != nil {
		return err
	}
	return p.findLoader(thread.tid)
}

func (a *attachment) whyStop() string {
	for _, s := range a.allSites() {
		if s.isWatch() {
			return fmt.Sprintf(", as %v does", s.probe)
		} else if err := s.needsStop(); err != nil {
			return "\n" + err.Error()
		}
	}
	return ": it takes uprobes, which need root, or at most four locations"
}

// needsNoPtrace reports whether to observe. That sees a new library a moment late, so where
// one is awaited, or where ptrace takes no other tool's place, ptrace is preferred.
func (a *attachment) needsNoPtrace() bool {
	const debugRegisters = 4
	switch {
	case slices.ContainsFunc(a.allSites(), func(s *site) bool { return s.isWatch() || s.needsStop() != nil }):
		return false
	case len(a.probes) == 0:
		return a.syscalls == nil
	case a.Engine == ptraceEngine:
		return false
	case slices.ContainsFunc(a.targets, func(t *target) bool { return t.tracer != 0 }):
		return true
	case a.collector.noFS != nil || a.Engine == hwbpEngine || slices.ContainsFunc(a.probes, (*probe).waits):
		return false
	}
	return a.Engine == uprobeEngine || slices.ContainsFunc(a.targets, func(t *target) bool {
		addresses := map[arch.Addr]bool{}
		for _, s := range t.sites {
			addresses[s.addr()] = true
		}
		return len(addresses) > debugRegisters || slices.ContainsFunc(t.sites, (*site).hasSemaphore)
	})
}

// observe reports false, and leaves all as it was, if ptrace is needed after all.
func (a *attachment) observe() (bool, error) {
	if tasks, err := perf.NewTasks(); err == nil {
		a.observer = newObserver(a.session, tasks)
	} else {
		return false, nil
	}
	err := a.locked(func() error {
		for _, t := range a.targets {
			err := a.observer.follow(t.process, t.sites)
			if err != nil && (t.named || errors.Is(err, errNeedsPtrace)) {
				return err
			}
			a.warnOfChild(err)
		}
		return a.observer.showKernelEvents(slices.Collect(maps.Values(a.unattached)))
	})
	if err == nil {
		return true, a.release()
	}
	a.observer.close()
	a.observer = nil
	if errors.Is(err, errNeedsPtrace) {
		return false, nil
	}
	return false, err
}

// includeInKernelEvents writes the kernel's list of threads once, since each change to it waits for a grace period.
func (a *attachment) includeInKernelEvents() error {
	var tids []ptrace.TID
	for _, t := range a.targets {
		t.included = t.threads()
		tids = append(tids, t.included...)
	}
	if a.collector.kernel == nil || len(tids) == 0 {
		return nil
	}
	return a.collector.kernel.Include(tids)
}

func (a *attachment) seizeAll() error {
	if err := a.locked(a.includeInKernelEvents); err != nil {
		return err
	}
	for _, t := range a.targets {
		if a.interrupted.Load() || a.failed.Load() {
			return a.detachAll()
		}
		if err := a.seize(t); err != nil && t.named {
			return err
		} else if err != nil {
			a.warnOfChild(err)
		}
		for range stopsBetweenTargets { // the others may be waiting at traps
			if err := a.stepUntil(time.Now()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *attachment) seize(t *target) error {
	var trapsLoader bool
	err := a.locked(func() error {
		trapsLoader = a.needsCode() && (t.loadsLibraries() || slices.ContainsFunc(a.probes, (*probe).waits))
		if t.loader.File != nil && a.needsCode() {
			t.loader.Symbol("") // reads its symbols now
		}
		return errors.Join(t.sampleKernelEvents(), t.armRunning())
	})
	if err == nil && !a.running && len(t.chores) == 0 {
		err = a.release() // the samples have begun to come
	}
	if err == nil {
		err = a.locked(func() error { return a.pauseToArm(t, trapsLoader || len(t.chores) > 0) })
	}
	if t.Process == nil {
		a.collector.mu.Lock()
		t.close()
		delete(a.unattached, t.PID)
		a.collector.mu.Unlock()
		return err
	}
	if err := errors.Join(err, t.ResumeAll()); err != nil {
		return err
	}
	if !a.running {
		if err := a.release(); err != nil {
			return err
		}
	}
	return errors.Join(a.locked(t.catchUp), t.ResumeAll())
}

// armRunning arms what can be without a stop, and leaves the rest as chores.
func (t *target) armRunning() error {
	if !slices.ContainsFunc(t.sites, (*site).isWatch) {
		return t.arm(t.sites)
	}
	t.chores = append(t.chores, func() error {
		thread, err := t.stopped(t.AnyThread())
		if err == nil {
			err = locateWatches(t.sites, thread)
		}
		if err != nil {
			return err
		}
		return t.arm(t.sites)
	})
	t.space.PrepareToDescribe()        // any code may be the first to write, and waits until it has been named
	_ = t.session.collector.mapRings() // that is slow; if it fails, the engine that needs them says so
	return nil
}

// pauseToArm is all that happens while the process is stopped.
func (a *attachment) pauseToArm(t *target, trapsLoader bool) error {
	driven, err := a.driver.Attach(t.PID)
	if err != nil {
		return err
	}
	t.Process, a.processes[driven] = driven, t.process
	delete(a.unattached, t.PID)
	if k := a.collector.kernel; k != nil {
		for _, tid := range t.threads() {
			k.Adopt(t.PID, tid, clock.Now(), true)
		}
	}
	if !trapsLoader {
		return nil
	}
	// A trap must not go where a library has been unloaded meanwhile.
	thread := t.memory()
	if err := t.readSpace(thread); err != nil {
		return err
	}
	if !slices.Contains(t.space.Images, t.loader) {
		t.loader = symbols.Image{}
		err = t.findLoader(thread.tid)
	}
	return errors.Join(err, t.doChores(), t.trapLoader())
}

// catchUp sees to the threads and libraries that came between the preparation and the pause.
func (t *target) catchUp() (err error) {
	isIncluded := func(tid ptrace.TID) bool { return slices.Contains(t.included, tid) }
	if k, late := t.session.collector.kernel, slices.DeleteFunc(slices.Clone(t.threads()), isIncluded); k != nil && len(late) > 0 {
		err = k.Include(late)
	}
	if t.session.needsCode() {
		err = errors.Join(err, t.update(t.memory()))
	}
	if err != nil && len(t.threads()) > 0 {
		t.session.warnOfChild(err)
	}
	return nil
}

// dropUnattached ends the observing, or a preparation that has come to nothing.
func (s *session) dropUnattached() {
	if s.observer != nil {
		s.observer.close()
	}
	s.collector.mu.Lock()
	defer s.collector.mu.Unlock()
	for _, p := range s.unattached {
		p.close()
	}
}
