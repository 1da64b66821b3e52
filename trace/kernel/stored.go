package kernel

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/trace/report"
)

const (
	eventsPerSection = 4096
	maxSection       = 64 << 20
	maxFields        = 1 << 12
	maxDepth         = 1 << 10
)

// SaveTo has the events written to a recording, and no longer kept.
func (j *Journal) SaveTo(out *recfile.Writer) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.out = out
}

// SaveKept writes the events that have been kept to a recording. A nil Journal has none.
func (j *Journal) SaveKept(out *recfile.Writer) {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.catchUp(0)
	for entries := range slices.Chunk(slices.Clone(j.listing.entries), eventsPerSection) {
		out.Add(recfile.KernelEvents, 0, func(e *recfile.Encoder) {
			for _, entry := range entries {
				*e = append(*e, entry.stored...)
			}
		})
	}
}

// save writes the events that have come since it last did.
func (j *Journal) save() {
	events := j.unsaved
	if len(events) == 0 {
		return
	}
	j.unsaved = nil
	j.out.Add(recfile.KernelEvents, 0, func(e *recfile.Encoder) {
		for _, event := range events {
			encodeEvent(e, event)
		}
	})
}

var storedPhases = []report.Phase{"", report.Enter, report.Exit}

func encodeEvent(e *recfile.Encoder, event *report.Event) {
	phase := map[report.Phase]uint64{report.Enter: 1, report.Exit: 2}[event.Phase]
	e.Number(uint64(event.Time), uint64(event.PID), uint64(event.TID), uint64(event.CPU+1))
	e.Flag(event.Kind == report.Lost)
	e.Number(event.Count, phase, uint64(event.Depth), uint64(max(event.Duration, 0)))
	e.Text(event.Name)
	e.Text(event.Text)
	e.Number(uint64(len(event.Fields)))
	for _, field := range event.Fields {
		e.Text(field.Name)
		encodeValue(e, field.Value)
	}
}

func decodeEvent(d *recfile.Decoder) *report.Event {
	id := func() ptrace.TID { return ptrace.TID(d.AtMost(math.MaxInt32, "a thread's id")) }
	event := &report.Event{
		Time: clock.Time(d.AtMost(math.MaxInt64, "a time")), PID: id(), TID: id(), CPU: int(d.AtMost(math.MaxInt32, "a CPU's number")) - 1, Kind: report.Kernel,
	}
	if d.Flag() {
		event.Kind = report.Lost
	}
	event.Count, event.Phase = d.Number(), storedPhases[d.AtMost(uint64(len(storedPhases)-1), "a phase")]
	event.Depth, event.Duration = int(d.AtMost(maxDepth, "a depth of calls")), time.Duration(d.AtMost(math.MaxInt64, "a duration"))
	event.Name, event.Text = d.Text(), d.Text()
	event.Fields = recfile.List(d, maxFields, "fields", func() expr.Field { return expr.Field{Name: d.Text(), Value: decodeValue(d, listValue)} })
	return event
}

// The types of a field's value.
const (
	signedValue = iota
	unsignedValue
	addressValue
	textValue
	listValue // of the others
)

func encodeValue(e *recfile.Encoder, value any) {
	switch value := value.(type) {
	case int64:
		e.Number(signedValue)
		e.Signed(value)
	case uint64:
		e.Number(unsignedValue, value)
	case arch.Addr:
		e.Number(addressValue, uint64(value))
	case []any:
		value = value[:min(len(value), maxFields)]
		e.Number(listValue, uint64(len(value)))
		for _, element := range value {
			encodeValue(e, element)
		}
	default:
		e.Number(textValue)
		e.Text(fmt.Sprint(value))
	}
}

func decodeValue(d *recfile.Decoder, lastType uint64) any {
	switch d.AtMost(lastType, "the type of a value") {
	case signedValue:
		return d.Signed()
	case unsignedValue:
		return d.Number()
	case addressValue:
		return arch.Addr(d.Number())
	case textValue:
		return d.Text()
	}
	return recfile.List(d, maxFields, "a list's elements", func() any { return decodeValue(d, textValue) })
}

// StoredEvents yields a recording's events in the order in which they were collected, which
// is that of time. It ends after an error.
func StoredEvents(file *recfile.Reader) func(yield func(*report.Event, error) bool) {
	return func(yield func(*report.Event, error) bool) {
		for _, s := range file.Sections {
			if s.Kind != recfile.KernelEvents {
				continue
			}
			wanted := true
			err := file.Decode(s, maxSection, func(d *recfile.Decoder) {
				for wanted && d.More() {
					if event := decodeEvent(d); d.Err() == nil {
						wanted = yield(event, nil)
					}
				}
			})
			if err != nil {
				yield(nil, err)
			}
			if err != nil || !wanted {
				return
			}
		}
	}
}

// StoredEntries returns the latest events of one of a recording's processes, and the losses.
// The list is nil only if the recording has no event of any process.
func StoredEntries(file *recfile.Reader, pid ptrace.TID) ([]Entry, error) {
	const maxText = 256 << 20
	var l listing
	text := 0
	for event, err := range StoredEvents(file) {
		if err != nil {
			return nil, err
		}
		if l.entries == nil {
			l.entries = []Entry{}
		}
		if event.PID != pid && event.PID != 0 {
			continue
		}
		if n := len(l.entries); n > 0 { // an event that is far out of order would be slow to insert
			event.Time = max(event.Time, l.entries[max(0, n-eventsPerSection)].Time)
		}
		l.add(event, nil)
		text += len(l.entries[len(l.entries)-1].Text)
		if text > maxText {
			l.entries, text = slices.Clone(l.entries[len(l.entries)/2:]), text/2
		}
	}
	return l.entries, nil
}
