//go:build amd64

package cpu

import (
	"cmp"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/inferior"
)

// watchpointSet uses the debug registers while they suffice.
type watchpointSet struct {
	watchpoints []inferior.Watchpoint
	slots       hwbp.Slots
	// checked says that the debug registers are too few, so translated code checks accesses.
	checked bool
	writeSampling
}

// SetWatchpoint adds a watchpoint.
func (p *watchpointSet) SetWatchpoint(w inferior.Watchpoint) {
	p.watchpoints = append(p.watchpoints, w)
	p.assignSlots()
}

// ClearWatchpoint undoes one SetWatchpoint.
func (p *watchpointSet) ClearWatchpoint(w inferior.Watchpoint) {
	if i := slices.Index(p.watchpoints, w); i >= 0 {
		p.watchpoints = slices.Delete(p.watchpoints, i, i+1)
		p.assignSlots()
	}
}

// HasWatchpoint reports whether w is set.
func (p *watchpointSet) HasWatchpoint(w inferior.Watchpoint) bool {
	return slices.Contains(p.watchpoints, w)
}

// Watching reports whether there is any watchpoint.
func (p *watchpointSet) Watching() bool { return len(p.watchpoints) > 0 }

// Watches reports whether a watchpoint overlaps r.
func (p *watchpointSet) Watches(r arch.Range) bool {
	return slices.ContainsFunc(p.watchpoints, func(w inferior.Watchpoint) bool { return w.Range.Overlaps(r) })
}

func slotKind(w inferior.Watchpoint) hwbp.Kind {
	if w.Access == inferior.Write {
		return hwbp.Write
	}
	return hwbp.ReadWrite
}

func (p *watchpointSet) assignSlots() {
	p.slots, p.checked, p.sampler = hwbp.Slots{}, false, p.sharedSampler()
	for _, w := range p.watchpoints {
		if p.sampling && p.sampler != nil || p.slots.Add(w.Range, slotKind(w)) != nil {
			p.slots, p.checked = hwbp.Slots{}, true
			return
		}
	}
}

// slotsFor returns debug registers that tell whether one instruction accesses a watchpoint.
// If it does, it accesses the first watched byte from the start of one of its ranges.
func (p *watchpointSet) slotsFor(accessed []arch.Range) hwbp.Slots {
	type choice struct {
		hwbp.Slot
		distance arch.Addr
	}
	var candidates []choice
	for _, r := range accessed {
		for _, w := range p.watchpoints {
			if first := max(r.Start, w.Range.Start); w.Range.Overlaps(r) {
				candidates = append(candidates, choice{hwbp.Slot{Range: arch.Span(first, 1), Kind: slotKind(w)}, first - r.Start})
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b choice) int { return cmp.Compare(a.distance, b.distance) })
	var slots hwbp.Slots
	for _, candidate := range candidates {
		if slots.Add(candidate.Range, candidate.Kind) != nil {
			break
		}
	}
	return slots
}
