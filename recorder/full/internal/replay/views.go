//go:build amd64

package replay

import (
	"iter"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// SharedBytes names bytes of shared memory, as every process that maps them would.
type SharedBytes struct {
	Inode       space.Inode
	Offset, Len uint64
}

// Sighting is an event that shows a part what shared bytes hold.
type Sighting struct {
	At    recorder.Position
	TSC   clock.TSC
	Bytes SharedBytes
	Value []byte
}

// events yields each event with the mappings as it leaves them. The first has no event, and the mappings of the beginning.
func (p *Part) events(failure *error) iter.Seq2[eventlog.Record, *space.Space] {
	return func(yield func(eventlog.Record, *space.Space) bool) {
		mappings := p.firstCheckpoint().Mappings
		if !yield(nil, mappings) {
			return
		}
		for cursor := eventlog.Cursor(0); cursor < p.LogSize; {
			records, err := p.Records(cursor)
			if err != nil {
				*failure = err
				return
			}
			cursor = cursor.After(records)
			for event := range eventlog.All(records) {
				for effect := range event.Effects() {
					if effect.Tag == eventlog.Mapping {
						mappings.Apply(eventlog.Value[space.Change](effect.Data), 0)
					}
				}
				if !yield(event, mappings) {
					return
				}
			}
		}
	}
}

// LastSighting returns the last event at or before a position that writes the first byte of r, if that is in shared memory.
// It has as much of r as the event has from there on.
func (p *Part) LastSighting(at recorder.Position, r arch.Range) (last *Sighting, err error) {
	for event, mappings := range p.events(&err) {
		if event == nil {
			continue
		}
		if at.Before(event.Header().Position()) {
			break
		}
		for effect := range event.Effects() {
			if effect.Tag != eventlog.Memory || !effect.Range().Contains(r.Start) {
				continue
			}
			last = nil
			if m, _ := mappings.At(r.Start); m.Has(space.ExternallyWritable) && m.Inode != (space.Inode{}) {
				m = m.Clip(r.Intersect(effect.Range()))
				value := append([]byte(nil), effect.Data[r.Start-effect.Addr:][:m.Len()]...)
				last = &Sighting{event.Header().Position(), event.Header().TSC, SharedBytes{m.Inode, m.Offset, m.Len()}, value}
			}
		}
	}
	return last, err
}

// Exposure is a stretch of a part in which it had shared bytes at one address, and may have used them.
type Exposure struct {
	arch.Range
	// From Begin to Sure is before the time that was asked about. From there to End may be before it or after.
	Begin, Sure, End recorder.Position
}

// Exposures returns those that begin before a time.
func (p *Part) Exposures(shared SharedBytes, until clock.TSC) (all []Exposure, err error) {
	sure, end := p.firstCheckpoint().Position(), p.End.Position
	if p.Beginning.Clock.TSC > until {
		return nil, nil
	}
	var open []Exposure
	var views []space.Mapping
	for event, mappings := range p.events(&err) {
		before := sure
		if event != nil && event.Header().TSC > until {
			end = event.Header().Position()
			break
		}
		if event != nil {
			sure = recorder.Position{Tick: event.Header().Tick + 1}
		}
		if event == nil || event.Has(eventlog.Mapping) {
			views = viewsOf(mappings, shared)
			open = slices.DeleteFunc(open, func(e Exposure) bool {
				gone := !slices.ContainsFunc(views, func(m space.Mapping) bool { return m.Range == e.Range })
				if gone {
					e.Sure, e.End = event.Header().Position(), event.Header().Position()
					all = append(all, e)
				}
				return gone
			})
		}
		for _, view := range views {
			isOpen := slices.ContainsFunc(open, func(e Exposure) bool { return e.Range == view.Range })
			if !isOpen && (!view.Has(space.Exposed|space.Unknown) || event != nil && event.Shows(view.Range)) {
				open = append(open, Exposure{Range: view.Range, Begin: before})
			}
		}
	}
	for _, e := range open {
		e.Sure, e.End = sure, later(sure, end)
		all = append(all, e)
	}
	return all, err
}

// viewsOf returns the shared mappings that have all of the bytes, clipped to them.
func viewsOf(mappings *space.Space, shared SharedBytes) (views []space.Mapping) {
	for m := range mappings.External() {
		if m.Inode == shared.Inode && m.Has(space.Shared) && m.Offset <= shared.Offset && shared.Offset-m.Offset+shared.Len <= m.Len() {
			views = append(views, m.Clip(arch.Span(m.Start+arch.Addr(shared.Offset-m.Offset), shared.Len)))
		}
	}
	return views
}
