package native

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/inferior"
)

// maxWatched bounds the bytes under page protection, which are copied while their pages are open.
const maxWatched = 1 << 30

// watchSet is the hardware breakpoints and the watchpoints, and their places in the debug registers.
type watchSet struct {
	breakpoints []inferior.Breakpoint
	watches     []watch
	slots       hwbp.Slots
}

type watch struct {
	inferior.Watchpoint
	guarded bool   // by page protection, for want of a slot
	value   []byte // of a read watchpoint: its slot traps writes too, which show as a change
}

func (w *watch) kind() hwbp.Kind {
	if w.Access == inferior.Write {
		return hwbp.Write
	}
	return hwbp.ReadWrite
}

func (s *watchSet) find(wanted inferior.Watchpoint) int {
	return slices.IndexFunc(s.watches, func(w watch) bool { return w.Watchpoint == wanted })
}

func (s *watchSet) breakpoint(addr arch.Addr) *inferior.Breakpoint {
	for i := range s.breakpoints {
		if s.breakpoints[i].Addr == addr {
			return &s.breakpoints[i]
		}
	}
	return nil
}

// assign gives out the slots, first to what page protection cannot do. It returns the ranges left to that.
func (s *watchSet) assign() (guarded []arch.Range, err error) {
	s.slots = hwbp.Slots{}
	for _, breakpoint := range s.breakpoints {
		err = errors.Join(err, s.slots.Add(arch.Span(breakpoint.Addr, 1), hwbp.Execute))
	}
	for _, w := range s.watches {
		if w.Access != inferior.Write {
			err = errors.Join(err, s.slots.Add(w.Range, w.kind()))
		}
	}
	if errors.Is(err, hwbp.ErrFull) {
		return nil, fmt.Errorf("%w: %s", hwbp.ErrFull, hwbp.Capacity())
	}
	var size uint64
	for i := range s.watches {
		if w := &s.watches[i]; w.Access == inferior.Write && err == nil {
			err = s.slots.Add(w.Range, hwbp.Write)
			w.guarded = errors.Is(err, hwbp.ErrFull)
			if w.guarded {
				guarded, size, err = append(guarded, w.Range), size+w.Range.Len(), nil
			}
		}
	}
	if size > maxWatched {
		return nil, fmt.Errorf("watchpoints cover %d MiB, and the limit is %d", size>>20, maxWatched>>20)
	}
	return guarded, err
}

// changed reads the watched value anew, and reports whether it differs.
func (w *watch) changed(s *space) bool {
	old := w.value
	w.value = make([]byte, w.Range.Len())
	_, _ = s.read(w.Range.Start, w.value) // what is not mapped yet counts as zero
	return !bytes.Equal(old, w.value)
}

func (s *watchSet) refresh(space *space, written arch.Range) {
	for i := range s.watches {
		if w := &s.watches[i]; w.Access == inferior.Read && w.Range.Overlaps(written) {
			w.changed(space)
		}
	}
}
