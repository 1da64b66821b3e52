//go:build amd64

package cpu

import (
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/inferior"
)

// A hit that is to be ignored leaves a sample and goes on. Translated code gets room for no
// more samples than the least of the counts, and stops when that is used up.

// countingProbe returns the probe of a breakpoint that has hits to ignore, or nil if it can have none.
func countingProbe(b *inferior.Breakpoint) *agent.Probe {
	switch {
	case b.Hit == nil:
		return &agent.Probe{Samples: true}
	case b.Probe != nil && !b.Probe.Samples:
		return &agent.Probe{Samples: true, Conditions: b.Probe.Conditions}
	}
	return nil
}

// sampleBudget returns how many hits may pass unasked.
func (p *breakpointSet) sampleBudget() uint64 {
	budget := uint64(math.MaxUint64)
	for addr, count := range p.counts {
		if count.Left == 0 {
			p.changed(addr)
		} else if p.List == nil {
			budget = min(budget, count.Left)
		}
	}
	return budget
}

// Counting reports whether any breakpoint has hits to ignore.
func (p *breakpointSet) Counting() bool {
	p.sampleBudget()
	return len(p.counts) > 0
}

// Counts reports whether the breakpoint at addr has hits to ignore.
func (p *breakpointSet) Counts(addr arch.Addr) bool { return p.counts[addr] != nil }

// Ignores counts a hit at addr, if that is to be ignored.
func (p *breakpointSet) Ignores(addr arch.Addr) bool { return p.counts[addr].Spend() }

// SaveCounts returns what sets the counts back to what they are now.
func (p *breakpointSet) SaveCounts() (restore func()) {
	saved := map[*inferior.Count]inferior.Count{}
	var addrs []arch.Addr
	for addr, count := range p.counts {
		saved[count], addrs = *count, append(addrs, addr)
	}
	return func() {
		for count, was := range saved {
			*count = was
		}
		for _, addr := range addrs {
			p.changed(addr)
		}
	}
}
