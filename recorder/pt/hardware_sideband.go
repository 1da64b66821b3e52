package pt

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/internal/clock"
	"github.com/backstep-dev/backstep/ptrace"
)

// sideband is what the kernel has said about a process's code and CPUs.
type sideband struct {
	mappings []Mapping
	switches []Switch
	lost     bool
}

const maxSwitches = 1 << 20

// unknownCode is the Path of a mapping that stands for any whose record was lost.
const unknownCode = "[the kernel lost the record of this mapping]"

func (b *sideband) readMaps(h host, tid ptrace.TID, time clock.Time) error {
	maps, err := h.maps(tid)
	if err != nil {
		return fmt.Errorf("read the mappings of %d: %w", tid, err)
	}
	for _, m := range maps {
		if m.Prot&unix.PROT_EXEC != 0 {
			b.mappings = append(b.mappings, Mapping{Range: m.Range, Time: time, Offset: m.Offset, Path: m.Path})
		}
	}
	return nil
}

func (b *sideband) add(t *tracedThread, record []byte) {
	var told perfdata.Sideband
	told.Add(record)
	if b.lost = b.lost || told.Lost > 0; b.lost && told.Lost == 0 {
		return
	}
	for _, m := range told.Mappings {
		if t.heard = clock.Time(m.Time); m.Path == "//anon" {
			m.Path = ""
		}
		b.mappings = append(b.mappings, Mapping{Range: m.Range, Time: t.heard, Offset: m.Offset, Path: m.Path})
	}
	for _, s := range told.Switches {
		if t.heard = clock.Time(s.Time); len(b.switches) == maxSwitches {
			b.switches = slices.Delete(b.switches, 0, maxSwitches/2)
		}
		b.switches = append(b.switches, Switch{t.heard, ptrace.TID(s.TID), s.CPU, s.Out})
	}
	for _, task := range told.Tasks {
		if task.Exec { // the thread has taken its leader's id
			t.tid = ptrace.TID(task.TID)
		}
	}
}

// takeLoss reports whether a thread's records were lost. If so, any code may have been replaced
// since the last that was heard, and none is trusted from then until now.
func (b *sideband) takeLoss(h host, t *tracedThread, now clock.Time) bool {
	if !b.lost {
		return false
	}
	const userEnd = 1 << 56
	b.lost, b.mappings = false, append(b.mappings, Mapping{Range: arch.Span(0, userEnd), Time: t.heard, Path: unknownCode})
	_ = b.readMaps(h, t.tid, now) // if the thread is gone, the code stays unknown
	t.heard = now
	return true
}

func (b *sideband) sorted() ([]Mapping, []Switch) {
	slices.SortStableFunc(b.mappings, func(x, y Mapping) int { return cmp.Compare(x.Time, y.Time) })
	slices.SortStableFunc(b.switches, func(x, y Switch) int { return cmp.Compare(x.Time, y.Time) })
	return slices.Clone(b.mappings), slices.Clone(b.switches)
}
