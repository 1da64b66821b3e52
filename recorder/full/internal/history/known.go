//go:build amd64

package history

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// observation is memory that the recorder has looked at since the program last heard from outside.
// It never changes, so states can share it.
type observation struct {
	arch.Range
	tick, oldest recorder.Tick // its own, and that of the last in the list
	earlier      *observation
}

func (o *observation) holdsAt(now recorder.Tick) bool {
	return o != nil && now-o.tick < eventlog.ObservationTicks
}

// and returns the list with one more, which is the latest.
func (o *observation) and(r arch.Range, now recorder.Tick) *observation {
	if !o.holdsAt(now) {
		return &observation{r, now, now, nil}
	}
	if now-o.oldest < 4*eventlog.ObservationTicks {
		return &observation{r, now, o.oldest, o}
	}
	var held []*observation
	for ; o.holdsAt(now); o = o.earlier {
		held = append(held, o)
	}
	var kept *observation
	for _, old := range slices.Backward(held) {
		kept = kept.and(old.Range, old.tick)
	}
	return kept.and(r, now)
}

// NoteObserved follows a run of events that have just been logged or replayed.
func (m *Machine) NoteObserved(events []byte) {
	if !m.Space.HasUnkept() {
		m.observed = nil
		return
	}
	for event := range eventlog.All(events) {
		if event.Hears() {
			m.observed = nil
		}
		for effect := range event.Effects() {
			if r, ok := effect.Observed(); ok {
				m.observed = m.observed.and(r, event.Header().Tick+1)
			}
		}
	}
}

// Observed returns the memory that is known at the present position although others may write to it.
func (m *Machine) Observed() (ranges []arch.Range) {
	for o := m.observed; o.holdsAt(m.Guest.Tick); o = o.earlier {
		ranges = append(ranges, o.Range)
	}
	return pages.Join(ranges)
}

// KnownPrefix returns r up to its first byte of which h does not know the value at the present position.
func (m *Machine) KnownPrefix(h *History, r arch.Range) arch.Range {
	observed := m.Observed()
	exclude := func(unknown arch.Range) {
		for unknown = unknown.Intersect(r); unknown.Start < unknown.End; {
			i := slices.IndexFunc(observed, func(o arch.Range) bool { return o.Contains(unknown.Start) })
			if i < 0 {
				r.End = unknown.Start
				return
			}
			unknown.Start = observed[i].End
		}
	}
	for mapping := range m.Space.Within(r) {
		file := h.Files.Get(mapping.File)
		unverified := file != nil && file.Unverified() && !mapping.Has(space.ExternallyWritable)
		if mapping.Has(space.Unknown|space.Exposed) || unverified {
			exclude(mapping.Range)
		}
	}
	for _, doubt := range h.Doubts {
		if doubt.From <= m.Guest.Tick && m.Guest.Tick <= doubt.To && doubt.Overlaps(r) {
			exclude(doubt.Range)
		}
	}
	return r
}

// Doubtful reports whether KnownPrefix may leave out memory whose mapping has no flag to say so.
func (h *History) Doubtful() bool { return len(h.Doubts) > 0 || h.Files.AnyUnverified() }
