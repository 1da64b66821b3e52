package trace

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/linux/perf"
)

// engine arms sites in a paused process. After an error the caller disarms the group.
type engine struct {
	name string
	arm  func(*group) error
}

const hwbpEngine, uprobeEngine, ptraceEngine, replayEngine = "hwbp", "uprobe", "ptrace", "replay"

// usesTraps reports whether an engine can stop a thread at a hit, and so sees all of it.
func usesTraps(engine string) bool { return engine == ptraceEngine || engine == replayEngine }

// enginesNamed returns the engines to try, in order.
func enginesNamed(name string, recorded bool) []engine {
	if recorded {
		return map[string][]engine{"auto": {{replayEngine, (*group).armProbes}}, ptraceEngine: {{ptraceEngine, (*group).armTraps}}}[name]
	}
	all := []engine{{hwbpEngine, (*group).armDebugRegisters}, {uprobeEngine, (*group).armUprobes}, {ptraceEngine, (*group).armTraps}}
	return slices.DeleteFunc(all, func(e engine) bool { return name != "auto" && name != e.name })
}

// group is the sites that were found together, and that one engine serves.
type group struct {
	process *process
	sites   []*site
	engine  string
	// alone says that the user chose the engine, which then does what it can.
	alone                   bool
	codeEvents, watchEvents []*perf.Event
	// afterStore follows a store-exclusive at which a watch has been sampled, or is 0.
	afterStore arch.Addr
}

func (g *group) events() []*perf.Event { return slices.Concat(g.codeEvents, g.watchEvents) }

// arm tries each engine in turn. What needs a stop of a process that is not yet attached is left as a chore.
func (p *process) arm(sites []*site) error {
	p.session.warnOfLeftOut(sites)
	isResolver := func(s *site) bool { return s.resolver != nil }
	if !slices.ContainsFunc(sites, isResolver) {
		return p.armBy(p.session.engines, sites, nil)
	}
	resolvers := slices.DeleteFunc(slices.Clone(sites), func(s *site) bool { return !isResolver(s) })
	return errors.Join(p.armBy(p.session.engines, slices.DeleteFunc(slices.Clone(sites), isResolver), nil), p.armResolvers(resolvers))
}

func (p *process) armBy(engines []engine, sites []*site, reasons []string) error {
	sites = p.stillLoaded(sites)
	if len(sites) == 0 {
		return nil
	}
	for i, e := range engines {
		if p.Process == nil && usesTraps(e.name) {
			p.chores = append(p.chores, func() error { return p.armBy(engines[i:], sites, reasons) })
			return nil
		}
		g := &group{process: p, sites: sites, engine: e.name, alone: len(p.session.engines) == 1}
		for _, s := range sites {
			s.info.Engine = e.name
		}
		err := e.arm(g)
		if err == nil {
			p.groups = append(p.groups, g)
			if len(reasons) == 0 {
				p.session.warn("engine %s", e.name)
			} else {
				p.session.warn("engine %s (%s)", e.name, strings.Join(unique(reasons), "; "))
			}
			return nil
		}
		g.disarm()
		if g.alone {
			return fmt.Errorf("the %s engine: %w\nWithout --engine, backstep picks one that can do it", e.name, err)
		}
		reasons = append(reasons, err.Error())
	}
	return fmt.Errorf("no engine can do this: %s", strings.Join(unique(reasons), "; "))
}

func (p *process) stillLoaded(sites []*site) []*site {
	return slices.DeleteFunc(slices.Clone(sites), func(s *site) bool { return !slices.Contains(p.space.Images, s.image) })
}

func (g *group) disarm() {
	if o := g.process.observed; o != nil {
		for _, event := range g.events() {
			delete(o.hits, event)
		}
	}
	g.process.session.collector.closeEvents(g.events())
	if usesTraps(g.engine) {
		for _, s := range g.sites {
			g.process.removeTrap(s)
		}
	}
}

func (g *group) checkSampling() error {
	for _, s := range g.sites {
		if err := s.needsStop(); err != nil {
			return err
		}
		if s.watchedValue != nil && !g.alone {
			return fmt.Errorf("%v: the new value can be read only by stopping the program", s.probe)
		}
	}
	return nil
}

func (g *group) armDebugRegisters() error {
	if err := g.checkSampling(); err != nil {
		return err
	}
	if i := slices.IndexFunc(g.sites, (*site).hasSemaphore); i >= 0 {
		return fmt.Errorf("%v: the probe has a semaphore, which a debug register does not raise", g.sites[i].probe)
	}
	return g.sampleSlots(g.sites)
}

// sampleSlots takes a debug register for each instruction, and for each aligned piece of what is watched.
func (g *group) sampleSlots(sites []*site) error {
	bySlot := map[hwbp.Slot][]*site{}
	var all hwbp.Slots
	if len(sites) > 0 {
		if err := perf.CheckBreakpoints(); err != nil {
			return err
		}
		for _, tid := range g.process.threads() {
			hwbp.Measure(tid)
		}
	}
	for _, s := range sites {
		span, kind := s.watched, hwbp.Write
		if !s.isWatch() {
			span, kind = arch.Span(s.addr(), 1), hwbp.Execute
		}
		if err := all.Add(span, kind); errors.Is(err, hwbp.ErrFull) {
			return fmt.Errorf("the locations need more than the %d debug registers", all.Room(kind))
		} else if err != nil {
			return err
		}
		for slot := range hwbp.Pieces(span, kind) {
			bySlot[slot] = append(bySlot[slot], s)
		}
	}
	for slot, users := range bySlot {
		if err := g.sample(perf.Breakpoint(slot), users, nil); err != nil {
			return err
		}
	}
	return nil
}

func (g *group) armUprobes() error {
	if err := g.checkSampling(); err != nil {
		return err
	}
	var watches, code []*site
	var points []ftrace.Point
	byPC := map[arch.Addr][]*site{}
	for _, s := range g.sites {
		if s.isWatch() {
			s.info.Engine, watches = hwbpEngine, append(watches, s)
			continue
		}
		if err := s.checkUprobe(); err != nil {
			return fmt.Errorf("%v: %w", s.probe, err)
		}
		if byPC[s.addr()] == nil {
			points = append(points, s.point())
		}
		code, byPC[s.addr()] = append(code, s), append(byPC[s.addr()], s)
	}
	if err := g.sampleSlots(watches); err != nil || len(code) == 0 {
		return err
	}
	probe, err := g.process.session.collector.uprobe(points)
	if err == nil {
		err = g.sample(perf.Tracepoint(probe.ID, ""), code, byPC)
	}
	if err != nil {
		return fmt.Errorf("uprobes: %w", err)
	}
	return nil
}

func (s *site) point() ftrace.Point {
	point := ftrace.Point{File: s.image.OS}
	point.Offset, _ = s.image.Offset(s.scope.PC)
	if s.hasSemaphore() {
		point.Counter, _ = s.image.DataOffset(s.static.Semaphore)
	}
	return point
}

func (s *site) checkUprobe() error {
	switch thumb, _ := s.image.IsThumb(s.scope.PC); {
	case s.image.OS == nil:
		return fmt.Errorf("a uprobe cannot be put in %s", s.image.Path)
	case s.image.ABI.Machine == elf.EM_ARM && ftrace.Is64Bit():
		return errors.New("a 64-bit kernel has no uprobes for 32-bit ARM programs")
	case thumb:
		return errors.New("it is Thumb code, which a uprobe would corrupt")
	}
	return nil
}

// sample opens an event that is a hit of all the sites, or else of those that byPC has for it.
func (g *group) sample(trigger perf.Trigger, sites []*site, byPC map[arch.Addr][]*site) error {
	contents := perf.Contents{Registers: byPC != nil}
	for _, s := range sites {
		for _, e := range s.expressions() {
			contents.Registers, contents.StackBytes = true, max(contents.StackBytes, e.StackBytes)
		}
		if s.probe.Stack {
			contents.StackBytes = expr.MaxStackBytes
		}
		contents.Registers = contents.Registers || s.probe.Stack || s.isWatch() || s.probe.times != nil
	}
	c, hits := g.process.session.collector, &eventHits{sites, byPC}
	isWatch := sites[0].isWatch()
	event, err := g.process.openEvent(trigger, contents, func(p *process, sample *perf.Sample) {
		if isWatch {
			if next := p.afterFailedStore(sample); next != 0 {
				g.noteFailedStore(next)
				return
			}
		}
		own, probed := hits, (*symbols.Space)(nil)
		if p.observed != nil {
			own = p.observed.hits[sample.Event]
		}
		hit := own.sites
		if own.byPC != nil {
			hit, probed = own.byPC[sample.Registers().PC()], p.space
		}
		c.addHits(hit, sample, p, origin{time: sample.Time, tid: sample.TID, cpu: sample.CPU, source: sampleSource + sample.CPU}, probed)
	})
	if err != nil {
		return err
	}
	if isWatch {
		g.watchEvents = append(g.watchEvents, event)
	} else {
		g.codeEvents = append(g.codeEvents, event)
	}
	if g.process.observed != nil {
		g.process.session.observer.noteHits(g.process, event, hits)
	}
	return nil
}

// eventHits says what the samples of one event are in one process: hits of all the sites, or else of those that byPC has.
type eventHits struct {
	sites []*site
	byPC  map[arch.Addr][]*site
}

// isIn reports whether any of the group's instructions is in one of the images.
func (g *group) isIn(images []symbols.Image) bool {
	return slices.ContainsFunc(g.sites, func(s *site) bool { return slices.Contains(images, s.image) })
}
