package native

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/inferior"
)

// points sets and clears the client's breakpoints and watchpoints.
type points struct {
	group     *threadGroup
	image     *image
	halter    *halter
	scheduler *scheduler
}

// SetBreakpoint inserts a breakpoint, or replaces the one of the same address and kind.
func (b *points) SetBreakpoint(breakpoint inferior.Breakpoint) error {
	if breakpoint.Hardware {
		return b.setHardwareBreakpoint(breakpoint)
	}
	if b.group.exclusive != nil && b.group.exclusive.uninserted != nil { // it may be this one that is uninserted
		if err := b.halter.halt((*thread).mayRunCode); err != nil {
			return err
		}
	}
	site, err := b.image.space.acquire(breakpoint.CodeAddr())
	if err != nil {
		return fmt.Errorf("insert a breakpoint: %w", err)
	}
	site.client = &breakpoint
	return nil
}

// ClearBreakpoint removes a breakpoint. It is no error if there is none, as in a forked child.
func (b *points) ClearBreakpoint(addr arch.Addr, hardware bool) error {
	if hardware {
		return b.clearHardwareBreakpoint(addr)
	}
	if site := b.image.space.sites[addr]; site != nil {
		site.client = nil
		b.image.space.release(site)
	}
	return nil
}

// SetWatchpoint inserts a watchpoint. One for writes needs no debug register, but is faster with one.
func (b *points) SetWatchpoint(watchpoint inferior.Watchpoint) error {
	err := b.rewatch(func(s *watchSet) {
		if s.find(watchpoint) < 0 {
			s.watches = append(s.watches, watch{Watchpoint: watchpoint})
			if watchpoint.Access == inferior.Read && watchpoint.Range.Len() <= hwbp.MaxLen*hwbp.Count {
				s.watches[len(s.watches)-1].changed(b.image.space)
			}
		}
	})
	if err != nil {
		return fmt.Errorf("watch %v: %w", watchpoint.Range.Start, err)
	}
	return nil
}

// ClearWatchpoint removes a watchpoint. It is no error if there is none.
func (b *points) ClearWatchpoint(watchpoint inferior.Watchpoint) error {
	return b.rewatch(func(s *watchSet) {
		s.watches = slices.DeleteFunc(s.watches, func(w watch) bool { return w.Watchpoint == watchpoint })
	})
}

// rewatch edits the set, and keeps the result only if all of it can be served.
func (b *points) rewatch(edit func(*watchSet)) error {
	// What running threads have hit must be judged by the old set.
	if err := b.halter.halt((*thread).stoppable); err != nil {
		return err
	}
	next := watchSet{breakpoints: slices.Clone(b.image.watch.breakpoints), watches: slices.Clone(b.image.watch.watches)}
	edit(&next)
	guarded, err := next.assign()
	if err == nil {
		b.image.watch = next
		b.image.guards.watch(guarded)
	}
	return errors.Join(err, b.scheduler.schedule())
}

func (b *points) setHardwareBreakpoint(breakpoint inferior.Breakpoint) error {
	return b.rewatch(func(s *watchSet) {
		if old := s.breakpoint(breakpoint.Addr); old != nil {
			*old = breakpoint
		} else {
			s.breakpoints = append(s.breakpoints, breakpoint)
		}
	})
}

func (b *points) clearHardwareBreakpoint(addr arch.Addr) error {
	return b.rewatch(func(s *watchSet) {
		s.breakpoints = slices.DeleteFunc(s.breakpoints, func(b inferior.Breakpoint) bool { return b.Addr == addr })
	})
}
