package native

import (
	"bytes"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// guardChecker finds the writes to guarded watchpoints, by comparing the open pages with their copies.
type guardChecker struct {
	group *threadGroup
	image *image
	stops *stopQueue
}

// check keeps a stop for each guarded watchpoint that a thread has changed since it started.
func (c *guardChecker) check(t *thread) {
	if ptrace.WillRestart(&t.regs) && currentCall(t.callRegisters()).Name != "restart_syscall" {
		t.suspendedCall = currentCall(t.callRegisters())
	}
	touches := t.touches
	t.touches = t.touches[:0]
	if c.image.guards.open == 0 {
		return
	}
	touched := slices.Concat(touches, c.image.guards.claims[t])
	hits := map[inferior.Watchpoint]bool{}
	for _, r := range touched {
		for _, page := range c.image.guards.within(r) {
			if page.copy != nil {
				c.comparePage(t, page, r, hits)
			}
		}
	}
}

func (c *guardChecker) comparePage(t *thread, page page, touched arch.Range, hits map[inferior.Watchpoint]bool) {
	now := c.image.space.readPage(page.addr)
	if bytes.Equal(now, page.copy) {
		return
	}
	for i := range now {
		addr := page.addr + arch.Addr(i)
		if now[i] == page.copy[i] || !touched.Contains(addr) || c.group.exclusive != nil && c.group.exclusive.mayTouch(addr) {
			continue
		}
		page.copy[i] = now[i]
		if c.image.parent != nil && !c.image.parent.group.ended { // or one of its threads would be taken for the writer
			for _, theirs := range c.image.parent.image.guards.within(arch.Span(addr, 1)) {
				if theirs.copy != nil {
					theirs.copy[i] = now[i]
				}
			}
		}
		for _, w := range c.image.watch.watches {
			if w.guarded && w.Range.Contains(addr) && !hits[w.Watchpoint] {
				hits[w.Watchpoint] = true
				c.stops.add(t, inferior.Stop{Reason: inferior.HitWatchpoint, Watchpoint: w.Watchpoint, Addr: addr})
			}
		}
	}
}

func (t *thread) mayTouch(addr arch.Addr) bool {
	return slices.ContainsFunc(t.touches, func(r arch.Range) bool { return r.Contains(addr) })
}
