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
	value   []byte // of a read watchpoint: x86 traps writes too, which show as a change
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
		return nil, fmt.Errorf("%w: hardware breakpoints and read or access watchpoints share four, of up to 8 bytes each", hwbp.ErrFull)
	}
	var size uint64
	for i := range s.watches {
		if w := &s.watches[i]; w.Access == inferior.Write && err == nil {
			err = s.slots.Add(w.Range, hwbp.Write)
			if w.guarded = errors.Is(err, hwbp.ErrFull); w.guarded {
				guarded, size, err = append(guarded, w.Range), size+w.Range.Len(), nil
			}
		}
	}
	if size > maxWatched {
		return nil, fmt.Errorf("watchpoints cover %d MiB, and the limit is %d", size>>20, maxWatched>>20)
	}
	return guarded, err
}

// rewatch edits the set, and keeps the result only if all of it can be served.
func (p *Process) rewatch(edit func(*watchSet)) error {
	// What running threads have hit must be judged by the old set.
	if err := p.halt((*thread).stoppable); err != nil {
		return err
	}
	next := watchSet{breakpoints: slices.Clone(p.watch.breakpoints), watches: slices.Clone(p.watch.watches)}
	edit(&next)
	guarded, err := next.assign()
	if err == nil {
		p.watch = next
		p.guards.watch(guarded)
	}
	return errors.Join(err, p.schedule())
}

// SetWatchpoint inserts a watchpoint. One for writes needs no debug register, but is faster with one.
func (p *Process) SetWatchpoint(watchpoint inferior.Watchpoint) error {
	err := p.rewatch(func(s *watchSet) {
		if s.find(watchpoint) < 0 {
			s.watches = append(s.watches, watch{Watchpoint: watchpoint})
			if watchpoint.Access == inferior.Read && watchpoint.Range.Len() <= 8*hwbp.Count {
				s.watches[len(s.watches)-1].changed(p.space)
			}
		}
	})
	if err != nil {
		return fmt.Errorf("watch %v: %w", watchpoint.Range.Start, err)
	}
	return nil
}

// ClearWatchpoint removes a watchpoint. It is no error if there is none.
func (p *Process) ClearWatchpoint(watchpoint inferior.Watchpoint) error {
	return p.rewatch(func(s *watchSet) {
		s.watches = slices.DeleteFunc(s.watches, func(w watch) bool { return w.Watchpoint == watchpoint })
	})
}

func (p *Process) setHardwareBreakpoint(breakpoint inferior.Breakpoint) error {
	return p.rewatch(func(s *watchSet) {
		if old := s.breakpoint(breakpoint.Addr); old != nil {
			*old = breakpoint
		} else {
			s.breakpoints = append(s.breakpoints, breakpoint)
		}
	})
}

func (p *Process) clearHardwareBreakpoint(addr arch.Addr) error {
	return p.rewatch(func(s *watchSet) {
		s.breakpoints = slices.DeleteFunc(s.breakpoints, func(b inferior.Breakpoint) bool { return b.Addr == addr })
	})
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

// hitSlots follows a debug exception.
func (p *Process) hitSlots(t *thread) error {
	if t.slots.Empty() {
		return nil
	}
	status, err := hwbp.ReadStatus(t.tid)
	if err != nil {
		return err
	}
	triggered := t.slots.Triggered(status)
	var hit *inferior.Stop
	for i := range p.watch.watches {
		w := &p.watch.watches[i]
		at := slices.IndexFunc(triggered, func(slot hwbp.Slot) bool {
			return slot.Kind == w.kind() && w.Range.Intersect(slot.Range) == slot.Range
		})
		if at >= 0 && !w.guarded && (w.Access != inferior.Read || !w.changed(p.space)) && hit == nil {
			hit = &inferior.Stop{Reason: inferior.HitWatchpoint, Watchpoint: w.Watchpoint, Addr: triggered[at].Range.Start}
		}
	}
	breakpoint := p.watch.breakpoint(t.regs.PC())
	atBreakpoint := breakpoint != nil && slices.Contains(triggered, hwbp.Slot{Range: arch.Span(t.regs.PC(), 1), Kind: hwbp.Execute})
	if hit == nil && atBreakpoint && breakpoint.Stops(t.tid, false) {
		hit = &inferior.Stop{Reason: inferior.HitBreakpoint, Hardware: true}
	}
	if hit != nil {
		if atBreakpoint { // the kernel sets the flag so that the thread passes the breakpoint
			t.regs.Eflags, t.regsDirty = t.regs.Eflags&^arch.ResumeFlag, true
		}
		p.keep(t, *hit)
	}
	return nil
}
