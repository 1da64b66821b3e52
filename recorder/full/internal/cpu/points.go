package cpu

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/internal/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/cache"
)

// Points are the user's breakpoints and watchpoints. The zero value has none.
// Hardware breakpoints live in translations as the others do, so there is no limit to either.
type Points struct {
	breakpoints map[breakpointKey]inferior.Breakpoint
	addrs       cache.Breakpoints
	edition     uint64

	watchpoints []inferior.Watchpoint
	slots       hwbp.Slots
	// guarded says that the debug registers are too few, so translated code checks accesses.
	guarded bool
}

type breakpointKey struct {
	addr     arch.Addr
	hardware bool
}

// SetBreakpoint adds or replaces a breakpoint.
func (p *Points) SetBreakpoint(b inferior.Breakpoint) {
	if p.breakpoints == nil {
		p.breakpoints, p.addrs = map[breakpointKey]inferior.Breakpoint{}, cache.Breakpoints{}
	}
	p.breakpoints[breakpointKey{b.Addr, b.Hardware}] = b
	p.changed(b.Addr)
}

// ClearBreakpoint removes a breakpoint, if there is one.
func (p *Points) ClearBreakpoint(addr arch.Addr, hardware bool) {
	delete(p.breakpoints, breakpointKey{addr, hardware})
	p.changed(addr)
}

// editions are unique among all Points, which take turns in one cache.
var editions atomic.Uint64

func (p *Points) changed(addr arch.Addr) {
	p.edition = editions.Add(1)
	software, isSoftware := p.breakpoints[breakpointKey{addr, false}]
	hardware, isHardware := p.breakpoints[breakpointKey{addr, true}]
	switch {
	case isSoftware && isHardware:
		p.addrs[addr] = nil
	case isSoftware || isHardware:
		p.addrs[addr] = cmp.Or(software.Probe, hardware.Probe)
	default:
		delete(p.addrs, addr)
	}
}

// Breaks reports whether addr has a breakpoint.
func (p *Points) Breaks(addr arch.Addr) bool {
	_, ok := p.addrs[addr]
	return ok
}

// PassSamples hands what probes have sampled since it was last called to their breakpoints.
func (c *CPU) PassSamples(tid ptrace.TID, replaying bool) {
	c.Cache.TakeSamples(&c.Guest.Regs, func(sample *agent.Sample) {
		b, ok := c.Points.breakpoints[breakpointKey{sample.Regs.PC(), false}]
		if !ok {
			b = c.Points.breakpoints[breakpointKey{sample.Regs.PC(), true}]
		}
		if b.Sampled != nil {
			b.Sampled(tid, replaying, sample)
		}
	})
}

// Hit asks the breakpoints at addr whether a thread stops.
func (p *Points) Hit(tid ptrace.TID, addr arch.Addr, replaying bool) *inferior.Stop {
	var stop *inferior.Stop
	for _, hardware := range []bool{true, false} {
		if b, ok := p.breakpoints[breakpointKey{addr, hardware}]; ok && (b.Hit == nil || b.Hit(tid, replaying)) {
			stop = &inferior.Stop{Reason: inferior.HitBreakpoint, TID: tid, Hardware: hardware}
		}
	}
	return stop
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
	p.slots, p.guarded = hwbp.Slots{}, false
	for _, w := range p.watchpoints {
		if p.slots.Add(w.Range, slotKind(w)) != nil {
			p.slots, p.guarded = hwbp.Slots{}, true
			return
		}
	}
}
