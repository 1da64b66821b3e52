package trace

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/ptrace"
)

// On ARM a perf watchpoint traps before the access, which makes a store-exclusive fail at every try. Nothing tells
// beforehand which code will write a variable. So the first such sample hands the process's watches to the ptrace engine.

// afterFailedStore returns the next code address if a watch's sample was taken at a store-exclusive, and so stands for no write; or else 0.
func (p *process) afterFailedStore(sample *perf.Sample) arch.Addr {
	host, pc := hostarch.Of(sample.Registers()), sample.Registers().PC()
	if !host.WatchesEarly {
		return 0
	}
	var code []byte
	modes := []arch.Addr{0, host.ModeBit} // a 32-bit sample does not say whether it is of Thumb code
	if image, ok := p.space.ImageAt(pc); ok {
		linked := pc - image.Bias
		code = image.Code(arch.Span(linked, uint64(host.MaxLen)))
		if _, certain := image.IsThumb(linked); certain {
			modes = []arch.Addr{image.CodeAddress(linked) - linked}
		}
	} else {
		code = readRunning(sample.TID, pc, host.MaxLen)
	}
	for _, mode := range modes {
		if inst, err := host.Decode(code, pc|mode); err == nil && inst.Exclusive == arch.StoreExclusive {
			return (pc + arch.Addr(inst.Len)) | mode
		}
	}
	return 0
}

// readRunning returns as much as it can of a running thread's code.
func readRunning(tid ptrace.TID, pc arch.Addr, size int) []byte {
	code := make([]byte, size)
	local := unix.Iovec{Base: &code[0]}
	local.SetLen(size)
	n, _ := unix.ProcessVMReadv(int(tid), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(pc), Len: size}}, 0)
	return code[:max(n, 0)]
}

// noteFailedStore needs the collector's lock.
func (g *group) noteFailedStore(next arch.Addr) {
	if g.afterStore == 0 {
		g.afterStore = next
		g.process.session.storesFail.Store(true)
		g.process.session.driver.Wake()
	}
}

// rescueStores serves the groups that have noted a failed store.
func (s *session) rescueStores() {
	if !s.storesFail.Swap(false) {
		return
	}
	for _, p := range s.processes {
		if err := s.locked(p.rescueStores); err != nil && !errors.Is(err, unix.ESRCH) {
			s.warn("%v", err)
		}
	}
}

// rescueStores has the thread stop itself after its store. An interrupt would most likely find it while Linux has its watchpoints
// off, for a step past the store. Resuming it cancels that step, and they would stay off.
func (p *process) rescueStores() error {
	for _, g := range p.groups {
		if g.afterStore == 0 {
			continue
		}
		t, err := p.trapAt(g.afterStore)
		if err != nil {
			return err
		}
		t.rescued = g
	}
	return nil
}

// rescue is the chore of a thread that has come to such a trap.
func (p *process) rescue(t *trap, addr arch.Addr, tid ptrace.TID) error {
	g := t.rescued
	if g == nil { // another thread came first
		return nil
	}
	t.rescued = nil
	if len(t.sites) == 0 {
		p.clearTrap(addr)
		delete(p.served, tid)
	}
	p.session.warn("engine %s for the watches from here on: an atomic sequence writes to one, and under %s would never end", ptraceEngine, hwbpEngine)
	return g.trapWatches()
}

// trapWatches moves the group's watches to a new one, of the ptrace engine.
func (g *group) trapWatches() error {
	p := g.process
	p.session.collector.closeEvents(g.watchEvents)
	g.watchEvents, g.afterStore = nil, 0
	trapped := &group{process: p, engine: ptraceEngine}
	for _, s := range g.sites {
		if s.isWatch() {
			s.info.Engine = ptraceEngine
			trapped.sites = append(trapped.sites, s)
		}
	}
	g.sites = slices.DeleteFunc(slices.Clone(g.sites), (*site).isWatch)
	p.groups = append(p.groups, trapped)
	return trapped.armTraps()
}
