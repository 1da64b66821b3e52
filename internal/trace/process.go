package trace

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/internal/cexpr"
	"github.com/backstep-dev/backstep/internal/expr"
	"github.com/backstep-dev/backstep/internal/inferior"
	"github.com/backstep-dev/backstep/internal/perf"
	"github.com/backstep-dev/backstep/internal/procfs"
	"github.com/backstep-dev/backstep/internal/symbols"
	"github.com/backstep-dev/backstep/internal/timeline"
	"github.com/backstep-dev/backstep/ptrace"
)

// process is a traced process, from its start or an exec until the next.
type process struct {
	inferior.Process
	session *session
	space   *symbols.Space
	// searched are the images that locations have been looked for in.
	searched []symbols.Image
	// loader is the dynamic loader, and loaderState the r_state of its _r_debug.
	loader      symbols.Image
	loaderState arch.Addr

	groups  []*group
	events  []*perf.Event // of the kernel's trace events
	traps   map[arch.Addr]*trap
	watches []*site
	// chores wait for a stop. served has the threads that stopped for one, and where.
	chores []func() error
	served map[ptrace.TID]arch.Addr
	stat   *os.File
	statOf ptrace.TID
}

func (s *session) add(inner inferior.Process) *process {
	p := &process{Process: inner, session: s, space: &symbols.Space{}, traps: map[arch.Addr]*trap{}, served: map[ptrace.TID]arch.Addr{}}
	s.processes = append(s.processes, p)
	p.Configure(inferior.Settings{PassSignals: ^ptrace.SignalSet(0), ThreadEvents: s.collector.kernel != nil})
	return p
}

// begin sets up a paused process. One that has just execed still has its libraries to load.
func (p *process) begin(execed bool) error {
	threads := p.Threads()
	if len(threads) == 0 {
		return nil // killed meanwhile
	}
	tid := threads[0]
	thread, err := p.readSpace(tid)
	if err == nil {
		err = p.sampleKernelEvents()
	}
	if err != nil {
		return err
	}
	const atBase, atEntry = 7, 9
	auxv, err := procfs.Auxv(tid, thread.regs.Is32Bit())
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(p.space.Images, func(i symbols.Image) bool { return i.Bias == arch.Addr(auxv[atBase]) }); i > 0 {
		p.loader = p.space.Images[i]
	}
	if !execed || p.loader.File == nil {
		if err := p.update(tid); err != nil {
			return err
		}
	}
	if !p.needsLoaderTrap() {
		return nil
	}
	return p.trapLoader(arch.Addr(auxv[atEntry]))
}

// inherit sets up the child of a fork like its parent. That of a vfork runs into the parent's own traps.
func (p *process) inherit(parent *process, sharesMemory bool) error {
	p.space, p.searched, p.loader, p.loaderState = parent.space, slices.Clone(parent.searched), parent.loader, parent.loaderState
	failures := []error{p.noteThread(p.PID(), true), p.sampleKernelEvents()}
	for addr, t := range parent.traps {
		if t.isLoader && !sharesMemory {
			failures = append(failures, p.trapLoaderAt(addr))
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

func (p *process) noteThread(tid ptrace.TID, alive bool) error {
	if k := p.session.collector.kernel; k != nil && alive {
		k.AddThread(p.PID(), tid)
	} else if k != nil {
		k.RemoveThread(tid)
	}
	return nil
}

func (p *process) resumeAll() error {
	actions := map[ptrace.TID]inferior.Action{}
	for _, tid := range p.Threads() {
		actions[tid] = inferior.Action{}
	}
	return p.Resume(actions)
}

func (p *process) doChores() (err error) {
	for len(p.chores) > 0 {
		chore := p.chores[0]
		p.chores = p.chores[1:]
		err = errors.Join(err, chore())
	}
	return err
}

func (p *process) readSpace(tid ptrace.TID) (*stoppedThread, error) {
	c := p.session.collector
	thread, err := p.stopped(tid)
	if err != nil {
		return nil, err
	}
	space, err := c.library.Read(tid, thread)
	if err == nil {
		if c.wantsStacks {
			space.PrepareToUnwind()
		}
		c.drainSamples() // while their addresses still mean the same
		p.space = space
	}
	return thread, err
}

// needsLoaderTrap keeps breakpoint instructions out of a process that we attached to and only
// sample, which is then unharmed even if we are killed.
func (p *process) needsLoaderTrap() bool {
	s := p.session
	wantsStacks := s.collector.kernel != nil && len(s.collector.kernel.ToSample()) > 0
	if s.PID == 0 {
		return len(s.probes) > 0 || wantsStacks
	}
	return p.searched == nil || len(p.traps) > 0 || slices.ContainsFunc(s.probes, func(pr *probe) bool { return pr.missing != nil || pr.object != "" })
}

// trapLoader stops where the loader announces libraries, or failing that at the program's entry.
func (p *process) trapLoader(entry arch.Addr) error {
	image, addr := p.loader, entry
	if image.File == nil {
		image = p.space.Images[0]
	}
	if hook := image.Symbol("_dl_debug_state"); hook != nil {
		addr = hook.Start + image.Bias
		if debug := image.Symbol("_r_debug"); debug != nil {
			p.loaderState = debug.Start + image.Bias + arch.Addr(3*image.ABI.WordSize)
		}
	} else if p.searched != nil {
		return nil
	}
	return p.trapLoaderAt(addr)
}

func (p *process) trapLoaderAt(addr arch.Addr) error {
	t, err := p.trapAt(addr)
	if err == nil {
		t.isLoader = true
	}
	return err
}

func (p *process) librariesSettled(thread *stoppedThread) bool {
	const consistent = 0
	var state [4]byte
	return p.loaderState == 0 || thread.Read(p.loaderState, state[:]) != nil || cexpr.LoadInt(state[:], false).Bits == consistent
}

func (p *process) sampleKernelEvents() error {
	c := p.session.collector
	if c.kernel == nil {
		return nil
	}
	for _, t := range c.kernel.ToSample() {
		contents := perf.Contents{Raw: true, Registers: true, StackBytes: expr.MaxStackBytes}
		event, err := c.openEvent(perf.Tracepoint(t.Format.ID, t.Filter), contents, p.Threads(), func(s *perf.Sample) {
			c.kernel.Sampled(ftrace.Record{Time: s.Time, CPU: s.CPU, Format: t.Format, Data: slices.Clone(s.Raw)}, trailOf(s, p.space))
		})
		if err != nil {
			return fmt.Errorf("stacks at %s: %w", t.Format.Name, err)
		}
		p.events = append(p.events, event)
	}
	return nil
}

// update brings the sites in line with the libraries that are loaded, given a stopped thread.
func (p *process) update(tid ptrace.TID) error {
	c := p.session.collector
	thread, err := p.readSpace(tid)
	if err != nil {
		return err
	}
	space, isFirst := p.space, p.searched == nil
	added := slices.DeleteFunc(slices.Clone(space.Images), func(i symbols.Image) bool { return slices.Contains(p.searched, i) })
	removed := slices.DeleteFunc(p.searched, func(i symbols.Image) bool { return slices.Contains(space.Images, i) })
	p.searched = slices.Clone(space.Images)

	sites := p.dropSitesIn(removed)
	var failures []error
	for _, pr := range p.session.probes {
		found, err := p.sitesOf(pr, added, isFirst, thread)
		sites, failures = append(sites, found...), append(failures, err)
	}
	if err := errors.Join(failures...); !p.session.running {
		if err == nil {
			err = p.session.review(p, sites)
		}
		if err != nil {
			return err
		}
	}
	if len(sites) > 0 {
		// Pausing may serve other threads' hits, which take the lock.
		c.mu.Unlock()
		err := p.Pause()
		c.mu.Lock()
		if err == nil {
			err = p.arm(sites)
		}
		failures = append(failures, err)
	}
	if err := errors.Join(failures...); err != nil || p.session.running {
		return err
	}
	return p.session.release()
}

// dropSitesIn disarms the groups that have sites in unloaded images, and returns their other sites.
func (p *process) dropSitesIn(removed []symbols.Image) (orphans []*site) {
	p.groups = slices.DeleteFunc(p.groups, func(g *group) bool {
		if !g.isIn(removed) {
			return false
		}
		g.disarm()
		orphans = append(orphans, slices.DeleteFunc(g.sites, func(s *site) bool { return slices.Contains(removed, s.image) })...)
		return true
	})
	for addr := range p.traps {
		if _, mapped := p.space.ImageAt(addr); !mapped {
			p.clearTrap(addr)
		}
	}
	return orphans
}

func (p *process) sitesOf(pr *probe, images []symbols.Image, isFirst bool, thread expr.Thread) (sites []*site, err error) {
	if pr.Kind == timeline.Watch {
		if !isFirst {
			return nil, nil
		}
		s, err := p.newWatch(pr, thread)
		if errors.Is(err, expr.ErrUnknownName) && p.session.running {
			return nil, nil // another program, run by exec
		} else if err != nil {
			return nil, err
		}
		return []*site{s}, nil
	}
	spots, err := p.resolve(pr, images)
	if err == nil && len(spots) == 0 && pr.function != "" && !pr.loose && (!p.session.running || pr.missing != nil) {
		pr.loose = true
		spots, err = p.resolve(pr, images)
		pr.loose = len(spots) > 0
	}
	for _, at := range spots {
		s, err := p.newSite(pr, at)
		if err != nil {
			return nil, err
		}
		sites, pr.missing = append(sites, s), nil
	}
	return sites, err
}

// end stops the process's perf events. Its breakpoints are the engine's to remove.
func (p *process) end() error {
	events := p.events
	for _, g := range p.groups {
		events = append(events, g.events...)
	}
	p.session.collector.closeEvents(events)
	p.closeStat()
	p.session.processes = slices.DeleteFunc(p.session.processes, func(other *process) bool { return other == p })
	if p.session.owner(p.PID()) == nil { // not an exec
		return p.noteThread(p.PID(), false)
	}
	return nil
}
