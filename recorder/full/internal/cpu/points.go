package cpu

import (
	"slices"
	"sync/atomic"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// Points are the user's breakpoints and watchpoints. The zero value has none.
// Hardware breakpoints live in translations as the others do, so there is no limit to either.
type Points struct {
	// List, unless nil, hears of the hits that translated code has passed, and they are not counted.
	List func(ptrace.TID, recorder.Position)

	breakpoints map[breakpointKey]inferior.Breakpoint
	addrs       map[arch.Addr]*agent.Probe
	counts      map[arch.Addr]*inferior.Count
	version     uint64

	watchpoints []inferior.Watchpoint
	slots       hwbp.Slots
	// checked says that the debug registers are too few, so translated code checks accesses.
	checked bool
}

type breakpointKey struct {
	addr     arch.Addr
	hardware bool
}

// SetBreakpoint adds or replaces a breakpoint.
func (p *Points) SetBreakpoint(b inferior.Breakpoint) {
	if p.breakpoints == nil {
		p.breakpoints, p.addrs = map[breakpointKey]inferior.Breakpoint{}, map[arch.Addr]*agent.Probe{}
		p.counts = map[arch.Addr]*inferior.Count{}
	}
	p.breakpoints[breakpointKey{b.Addr, b.Hardware}] = b
	p.changed(b.Addr)
}

// ClearBreakpoint removes a breakpoint, if there is one.
func (p *Points) ClearBreakpoint(addr arch.Addr, hardware bool) {
	delete(p.breakpoints, breakpointKey{addr, hardware})
	p.changed(addr)
}

// versions are unique among all Points, which take turns in one cache.
var versions atomic.Uint64

func (p *Points) changed(addr arch.Addr) {
	p.version = versions.Add(1)
	b, count := p.at(addr)
	delete(p.counts, addr)
	if count == 0 {
		delete(p.addrs, addr)
		return
	}
	if p.addrs[addr] = b.Probe; b.Ignore != nil && b.Ignore.Left > 0 {
		p.addrs[addr], p.counts[addr] = countingProbe(&b), b.Ignore
	}
	if count > 1 {
		p.addrs[addr] = nil
	}
}

// at returns a breakpoint at addr, and how many there are.
func (p *Points) at(addr arch.Addr) (found inferior.Breakpoint, count int) {
	for _, hardware := range [...]bool{true, false} {
		if b, ok := p.breakpoints[breakpointKey{addr, hardware}]; ok {
			found, count = b, count+1
		}
	}
	return found, count
}

// Breaks reports whether addr has a breakpoint.
func (p *Points) Breaks(addr arch.Addr) bool {
	_, ok := p.addrs[addr]
	return ok
}

// PassSamples hands what probes have sampled since it was last called to their breakpoints.
func (c *CPU) PassSamples(tid ptrace.TID, replaying bool) {
	c.Cache.Samples.Take(&c.Guest.Regs, func(sample *agent.Sample) {
		p, pc := c.Points, sample.Regs.PC()
		switch {
		case !p.Counts(pc):
			if b, _ := p.at(pc); b.Sampled != nil {
				b.Sampled(tid, replaying, sample)
			}
		case p.List != nil:
			p.List(tid, recorder.Position{Tick: recorder.Tick(sample.Tick), PC: pc})
		default:
			p.Ignores(pc)
		}
	})
}

// Hit asks the breakpoints at addr whether a thread hits one. It ignores none.
func (p *Points) Hit(tid ptrace.TID, addr arch.Addr, replaying bool) *inferior.Stop {
	var stop *inferior.Stop
	for _, hardware := range []bool{true, false} {
		if b, ok := p.breakpoints[breakpointKey{addr, hardware}]; ok && b.Holds(tid, replaying) {
			stop = &inferior.Stop{Reason: inferior.HitBreakpoint, TID: tid, Hardware: hardware}
		}
	}
	return stop
}

// StopAt returns the stop for a hit at addr.
func (p *Points) StopAt(tid ptrace.TID, addr arch.Addr) inferior.Stop {
	b, _ := p.at(addr)
	return inferior.Stop{Reason: inferior.HitBreakpoint, TID: tid, Hardware: b.Hardware}
}

// SetWatchpoint adds a watchpoint.
func (p *Points) SetWatchpoint(w inferior.Watchpoint) {
	p.watchpoints = append(p.watchpoints, w)
	p.assignSlots()
}

// ClearWatchpoint undoes one SetWatchpoint.
func (p *Points) ClearWatchpoint(w inferior.Watchpoint) {
	if i := slices.Index(p.watchpoints, w); i >= 0 {
		p.watchpoints = slices.Delete(p.watchpoints, i, i+1)
		p.assignSlots()
	}
}

// HasWatchpoint reports whether w is set.
func (p *Points) HasWatchpoint(w inferior.Watchpoint) bool { return slices.Contains(p.watchpoints, w) }

// Watching reports whether there is any watchpoint.
func (p *Points) Watching() bool { return len(p.watchpoints) > 0 }

// Watches reports whether a watchpoint overlaps r.
func (p *Points) Watches(r arch.Range) bool {
	return slices.ContainsFunc(p.watchpoints, func(w inferior.Watchpoint) bool { return w.Range.Overlaps(r) })
}

func slotKind(w inferior.Watchpoint) hwbp.Kind {
	if w.Access == inferior.Write {
		return hwbp.Write
	}
	return hwbp.ReadWrite
}

func (p *Points) assignSlots() {
	p.slots, p.checked = hwbp.Slots{}, false
	for _, w := range p.watchpoints {
		if p.slots.Add(w.Range, slotKind(w)) != nil {
			p.slots, p.checked = hwbp.Slots{}, true
			return
		}
	}
}
