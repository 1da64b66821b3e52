//go:build amd64

package eventlog

import (
	"encoding/binary"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
)

// The notes on memory that others write.
const (
	observedNote = FirstNote + 16 // where; the length
	doubtNote    = FirstNote + 17 // where; the length, and the first tick
)

// Doubt is memory that another process changed at an unknown moment between two ticks, inclusive.
type Doubt struct {
	arch.Range
	From, To recorder.Tick
}

// WithObserved notes that replay has r as it really was after the event.
func (r Record) WithObserved(observed arch.Range) Record {
	r.Header().Flags &^= Simple // only the stub takes note
	return r.With(observedNote, observed.Start, binary.LittleEndian.AppendUint64(nil, observed.Len()))
}

// Observed returns what WithObserved added, if that is what the effect is.
func (e Effect) Observed() (arch.Range, bool) {
	if e.Tag != observedNote || len(e.Data) != 8 {
		return arch.Range{}, false
	}
	return arch.Span(e.Addr, binary.LittleEndian.Uint64(e.Data)), true
}

// WithDoubt notes a doubt that ends at the event.
func (r Record) WithDoubt(d Doubt) Record {
	return r.With(doubtNote, d.Start, binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, d.Len()), uint64(d.From)))
}

// Doubt returns what WithDoubt added to the event at a tick, if that is what the effect is.
func (e Effect) Doubt(at recorder.Tick) (Doubt, bool) {
	if e.Tag != doubtNote || len(e.Data) != 16 {
		return Doubt{}, false
	}
	return Doubt{arch.Span(e.Addr, binary.LittleEndian.Uint64(e.Data)), recorder.Tick(binary.LittleEndian.Uint64(e.Data[8:])), at}, true
}
