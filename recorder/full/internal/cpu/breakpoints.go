//go:build amd64

package cpu

import (
	"slices"
	"sync/atomic"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// Points are the user's breakpoints and watchpoints. The zero value has none.
type Points struct {
	breakpointSet
	watchpointSet
}

// MayHit reports whether any can be hit in a run, given tests of whether that came to some code, and whether it wrote some memory.
func (p *Points) MayHit(ran, wrote func(arch.Range) bool) bool {
	for addr := range p.addrs {
		if ran(arch.Span(addr, 1)) {
			return true
		}
	}
	return slices.ContainsFunc(p.watchpoints, func(w inferior.Watchpoint) bool { return w.Access != inferior.Write || wrote(w.Range) })
}

// breakpointSet has no limit, since hardware breakpoints live in translations as the others do.
type breakpointSet struct {
	// List, unless nil, hears of the hits that translated code has passed, and they are not counted.
	List func(ptrace.TID, recorder.Position)

	breakpoints map[breakpointKey]inferior.Breakpoint
	addrs       map[arch.Addr]*agent.Probe // as the cache wants them
	counts      map[arch.Addr]*inferior.Count
	version     uint64
	// observing is what observesHits found at the version observedAt.
	observing  bool
	observedAt uint64
}

type breakpointKey struct {
	addr     arch.Addr
	hardware bool
}

// SetBreakpoint adds or replaces a breakpoint.
func (p *breakpointSet) SetBreakpoint(b inferior.Breakpoint) {
	if p.breakpoints == nil {
		p.breakpoints, p.addrs = map[breakpointKey]inferior.Breakpoint{}, map[arch.Addr]*agent.Probe{}
		p.counts = map[arch.Addr]*inferior.Count{}
	}
	p.breakpoints[breakpointKey{b.Addr, b.Hardware}] = b
	p.changed(b.Addr)
}

// ClearBreakpoint removes a breakpoint, if there is one.
func (p *breakpointSet) ClearBreakpoint(addr arch.Addr, hardware bool) {
	delete(p.breakpoints, breakpointKey{addr, hardware})
	p.changed(addr)
}

// versions are unique among all Points, which take turns in one cache.
var versions atomic.Uint64

// changed works out again what translated code does at addr.
func (p *breakpointSet) changed(addr arch.Addr) {
	p.version = versions.Add(1)
	b, count := p.at(addr)
	delete(p.counts, addr)
	switch {
	case count == 0:
		delete(p.addrs, addr)
	case b.Ignore != nil && b.Ignore.Left > 0:
		p.addrs[addr], p.counts[addr] = countingProbe(&b), b.Ignore
	default:
		p.addrs[addr] = b.Probe
	}
	if count > 1 { // one probe cannot decide for both
		p.addrs[addr] = nil
	}
}

// at returns a breakpoint at addr, and how many there are.
func (p *breakpointSet) at(addr arch.Addr) (found inferior.Breakpoint, count int) {
	for _, hardware := range [...]bool{true, false} {
		if b, ok := p.breakpoints[breakpointKey{addr, hardware}]; ok {
			found, count = b, count+1
		}
	}
	return found, count
}

// Breaks reports whether addr has a breakpoint.
func (p *breakpointSet) Breaks(addr arch.Addr) bool {
	_, ok := p.addrs[addr]
	return ok
}

func (p *breakpointSet) observesHits() bool {
	if p.observedAt != p.version {
		p.observedAt, p.observing = p.version, false
		for _, b := range p.breakpoints {
			onlyTests := b.Hit == nil || b.Probe != nil && !b.Probe.Samples
			p.observing = p.observing || !onlyTests || b.Ignore != nil && b.Ignore.Left > 0
		}
	}
	return p.observing
}

// PassSamples hands what probes have sampled since it was last called to their breakpoints.
func (c *CPU) PassSamples(tid ptrace.TID, replaying bool) {
	var last inferior.Breakpoint // most samples come from where the last did
	c.Cache.Samples.Take(&c.Guest.Regs, func(sample *agent.Sample) {
		p, pc := c.Points, sample.Regs.PC()
		switch {
		case sample.Store != nil && p.sampler != nil:
			p.credit++
			p.sampler.Sampled(tid, sample)
		case !p.Counts(pc):
			if last.Addr != pc {
				last, _ = p.at(pc)
			}
			if last.Sampled != nil {
				last.Sampled(tid, replaying, sample)
			}
		case p.List != nil:
			p.List(tid, recorder.Position{Tick: recorder.Tick(sample.Tick), PC: pc})
		default:
			p.Ignores(pc)
		}
	})
}

// Hit asks the breakpoints at addr whether a thread hits one. It ignores none.
func (p *breakpointSet) Hit(tid ptrace.TID, addr arch.Addr, replaying bool) *inferior.Stop {
	var stop *inferior.Stop
	for _, hardware := range []bool{true, false} {
		if b, ok := p.breakpoints[breakpointKey{addr, hardware}]; ok && b.Holds(tid, replaying) {
			stop = &inferior.Stop{Reason: inferior.HitBreakpoint, TID: tid, Hardware: hardware}
		}
	}
	return stop
}

// StopAt returns the stop for a hit at addr.
func (p *breakpointSet) StopAt(tid ptrace.TID, addr arch.Addr) inferior.Stop {
	b, _ := p.at(addr)
	return inferior.Stop{Reason: inferior.HitBreakpoint, TID: tid, Hardware: b.Hardware}
}
