package cpu

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/internal/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// Points are the user's breakpoints and watchpoints. The zero value has none.
// Hardware breakpoints live in translations as the others do, so there is no limit to either.
type Points struct {
	breakpoints map[breakpointKey]inferior.Breakpoint
	addrs       map[arch.Addr]bool
	edition     int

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
		p.breakpoints, p.addrs = map[breakpointKey]inferior.Breakpoint{}, map[arch.Addr]bool{}
	}
	p.breakpoints[breakpointKey{b.Addr, b.Hardware}] = b
	p.addrs[b.Addr] = true
	p.edition++
}

// ClearBreakpoint removes a breakpoint, if there is one.
func (p *Points) ClearBreakpoint(addr arch.Addr, hardware bool) {
	delete(p.breakpoints, breakpointKey{addr, hardware})
	if _, other := p.breakpoints[breakpointKey{addr, !hardware}]; !other {
		delete(p.addrs, addr)
	}
	p.edition++
}

// Breaks reports whether addr has a breakpoint.
func (p *Points) Breaks(addr arch.Addr) bool { return p.addrs[addr] }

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
