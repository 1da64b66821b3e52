//go:build amd64

package eventlog

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
)

// The notes on memory that others write.
const (
	ObservedNote = FirstNote + 16 // where; the length
	doubtNote    = FirstNote + 17 // where; the length, and the first tick
	foundNote    = FirstNote + 18 // nothing
)

// ObservationTicks is how long an observation holds, unless the program hears from outside before. Until
// it does, another process's write may as well not have happened yet.
const ObservationTicks = 1 << 16

// IsLoad reports whether the event is one that the target has logged, before an access to memory that others write.
func (h *Header) IsLoad() bool { return h.Kind == Edit && h.Flags&Simple != 0 }

// Hears reports whether the event may tell the program of what another process has done.
func (r Record) Hears() bool {
	switch h := r.Header(); {
	case h.IsLoad():
		return r.Has(Memory)
	case h.Kind == VDSOCall, h.Kind == Rdtsc, h.Kind == Rdtscp:
		return false
	}
	return true
}

// WithFound notes that the Memory effects which follow are not the event's doing, and were only found then.
func (r Record) WithFound() Record { return r.With(foundNote, 0, nil) }

// Made returns the memory that an instruction, a call or a signal's delivery may itself have written.
func (r Record) Made() (written []arch.Range) {
	if h := r.Header(); h.Kind == Edit || h.Kind == Syscall && h.Number == unix.SYS_FUTEX { // that has its word, whoever wrote it
		return nil
	}
	for effect := range r.Effects() {
		if effect.Tag == foundNote {
			break
		}
		if effect.Tag == Memory {
			written = append(written, effect.Range())
		}
	}
	return written
}

// Shows reports whether the event writes or observes any of some memory.
func (r Record) Shows(memory arch.Range) bool {
	for effect := range r.Effects() {
		if observed, _ := effect.Observed(); observed.Overlaps(memory) || effect.Tag == Memory && effect.Range().Overlaps(memory) {
			return true
		}
	}
	return false
}

// Doubt is memory that another process changed at an unknown moment between two ticks, inclusive.
type Doubt struct {
	arch.Range
	From, To recorder.Tick
}

// WithObserved notes that replay has r as it really was after the event.
func (r Record) WithObserved(observed arch.Range) Record {
	return r.With(ObservedNote, observed.Start, binary.LittleEndian.AppendUint64(nil, observed.Len()))
}

// Observed returns what WithObserved added, if that is what the effect is.
func (e Effect) Observed() (arch.Range, bool) {
	if e.Tag != ObservedNote || len(e.Data) != 8 {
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
