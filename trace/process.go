package trace

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// process is a traced process, from its start or an exec until the next.
type process struct {
	// Process is nil until it has been attached to, which one that is only observed never is.
	*driver.Process
	PID     ptrace.TID
	session *session
	space   *symbols.Space
	// searched are the images that locations have been looked for in.
	searched []symbols.Image
	// loader is the dynamic loader, and loaderState the r_state of its _r_debug.
	loader      symbols.Image
	loaderState arch.Addr
	entry       arch.Addr

	groups  []*group
	events  []*perf.Event // of the kernel's trace events
	traps   map[arch.Addr]*trap
	watches watches
	// semaphores are those of the USDT probes that have traps, each with the image that it is in.
	semaphores map[arch.Addr]symbols.Image
	observed   *observed // or nil
	// chores wait for a stop. served has the threads that stopped for one, and where.
	chores []func() error
	served map[ptrace.TID]arch.Addr
	stat   *os.File
	statOf ptrace.TID
}

func (s *session) newProcess(pid ptrace.TID) *process {
	return &process{
		PID: pid, session: s, space: &symbols.Space{},
		traps: map[arch.Addr]*trap{}, served: map[ptrace.TID]arch.Addr{}, semaphores: map[arch.Addr]symbols.Image{},
	}
}

func (s *session) add(driven *driver.Process) *process {
	p := s.newProcess(driven.PID)
	p.Process, s.processes[driven] = driven, p
	return p
}

// begin sets up a paused process. One that has just execed still has its libraries to load.
func (p *process) begin(execed bool) error {
	threads := p.Engine.Threads()
	if len(threads) == 0 || p.Leaving() {
		return nil // killed meanwhile, or not to be traced
	}
	tid := threads[0]
	thread, err := p.stopped(tid)
	if err == nil {
		err = p.readSpace(thread)
	}
	if err == nil {
		err = p.sampleKernelEvents()
	}
	if err == nil {
		err = p.findLoader(tid)
	}
	if err == nil && (!execed || p.loader.File == nil) {
		err = p.update(thread)
	}
	if err != nil || !p.session.needsCode() {
		return err
	}
	return p.trapLoader()
}

// findLoader also finds the entry point.
func (p *process) findLoader(tid ptrace.TID) error {
	const atBase, atEntry = 7, 9
	auxv, err := p.auxv(tid)
	if i := slices.IndexFunc(p.space.Images, func(i symbols.Image) bool { return i.Bias == arch.Addr(auxv[atBase]) }); i > 0 {
		p.loader = p.space.Images[i]
	}
	p.entry = arch.Addr(auxv[atEntry])
	return err
}

func (p *process) auxv(tid ptrace.TID) (map[uint64]uint64, error) {
	if r := p.session.recording; r != nil {
		return procfs.ParseAuxv(r.Run.Auxv(), false), nil
	}
	return procfs.Auxv(tid, p.abi().WordSize == 4)
}

// inherit sets up the child of a fork like its parent. That of a vfork runs into the parent's own traps.
func (p *process) inherit(parent *process, sharesMemory bool) error {
	p.space, p.searched, p.loader, p.loaderState = parent.space, slices.Clone(parent.searched), parent.loader, parent.loaderState
	p.noteThread(p.PID, true)
	failures := []error{p.sampleKernelEvents()}
	if !sharesMemory {
		maps.Copy(p.semaphores, parent.semaphores)
		for addr, t := range parent.traps {
			if t.isLoader {
				failures = append(failures, p.trapLoaderAt(addr|t.mode))
			}
			if len(t.returning) > 0 {
				failures = append(failures, p.inheritCalls(addr|t.mode, t))
			}
		}
	}
	for _, g := range parent.groups {
		var sites []*site
		for _, s := range g.sites {
			if !sharesMemory || g.engine != ptraceEngine || s.isWatch() {
				sites = append(sites, new(*s))
			}
		}
		if len(sites) > 0 {
			failures = append(failures, p.arm(sites))
		}
	}
	return errors.Join(failures...)
}

func (p *process) abi() *arch.ABI { return p.space.Images[0].ABI }

// plain takes the Thumb bit off a code address.
func (p *process) plain(code arch.Addr) arch.Addr { return code &^ p.abi().ModeBit }

func (p *process) noteThread(tid ptrace.TID, alive bool) {
	if k := p.session.collector.kernel; k != nil && alive {
		k.AddThread(p.PID, tid)
	} else if k != nil {
		k.RemoveThread(tid)
	}
}

func (p *process) doChores() (err error) {
	for len(p.chores) > 0 {
		chore := p.chores[0]
		p.chores = p.chores[1:]
		err = errors.Join(err, chore())
	}
	return err
}

func (p *process) readSpace(thread *stoppedThread) (err error) {
	library := &p.session.collector.library
	var space *symbols.Space
	if r := p.session.recording; r != nil {
		space, err = r.readSpace(library, thread)
	} else {
		space, err = library.Read(thread.tid, thread)
	}
	if err == nil {
		p.setSpace(space)
	}
	return err
}

func (p *process) setSpace(space *symbols.Space) {
	c := p.session.collector
	if c.wantsStacks {
		space.PrepareToUnwind()
	}
	if slices.Equal(space.Images, p.space.Images) {
		p.space = space
		return
	}
	c.drainSamples() // while their addresses still mean the same
	p.space = space
	p.session.closeDeleted()
}

// openEvent has handle called for each sample of the process, or of a child that has inherited the event.
func (p *process) openEvent(trigger perf.Trigger, contents perf.Contents, handle func(*process, *perf.Sample)) (*perf.Event, error) {
	if p.observed != nil {
		return p.session.observer.openEvent(p, trigger, contents, handle)
	}
	return p.session.collector.openEvent(trigger, contents, p.threads, func(s *perf.Sample) { handle(p, s) })
}

func (p *process) sampleKernelEvents() error {
	c := p.session.collector
	if c.kernel == nil || len(p.space.Images) == 0 {
		return nil
	}
	samplings, err := c.kernel.ToSample(p.abi().WordSize == 4)
	if err != nil {
		return err
	}
	for _, t := range samplings {
		event, err := p.openEvent(perf.Tracepoint(t.Format.ID, t.Filter), t.Contents(), func(p *process, s *perf.Sample) {
			c.kernel.Sampled(&t, s, func() *symbols.Backtrace { return backtraceOf(s, p.space) })
		})
		if err != nil {
			return fmt.Errorf("stacks at %s: %w", t.Format.Name, err)
		}
		p.events = append(p.events, event)
	}
	return nil
}

// close stops the process's perf events. Its breakpoints are the engine's to remove.
func (p *process) close() {
	events := p.events
	for _, g := range p.groups {
		events = append(events, g.events()...)
		g.codeEvents, g.watchEvents = nil, nil
	}
	p.events = nil
	p.session.collector.closeEvents(events)
	p.closeStat()
}
