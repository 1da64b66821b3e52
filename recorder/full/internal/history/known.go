//go:build amd64

package history

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// observationTicks is how long an observation holds if no event comes first. Until the program
// next hears from outside, another process's write may as well not have happened yet.
const observationTicks = 1 << 16

// observation is the memory that the recorder looked at during one event.
type observation struct {
	ranges []arch.Range
	cursor eventlog.Cursor // after the event
	tick   recorder.Tick
}

// NoteObserved follows an event that has just been logged or replayed.
func (m *Machine) NoteObserved(event eventlog.Record) {
	m.observed = observation{cursor: m.Cursor, tick: m.Guest.Tick}
	for effect := range event.Effects() {
		if r, ok := effect.Observed(); ok {
			m.observed.ranges = append(m.observed.ranges, r)
		}
	}
}

// Observed returns the memory that is known at the present position although others may write to it.
func (m *Machine) Observed() []arch.Range {
	if o := m.observed; o.cursor == m.Cursor && m.Guest.Tick-o.tick < observationTicks {
		return o.ranges
	}
	return nil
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
