package cache

import "github.com/backstep-dev/backstep/arch"

// patch is a byte of host code that an int3 has replaced.
type patch struct {
	at       offset
	original byte
}

// SetBreakpoint makes translated code stop before the guest instruction at addr.
func (c *Cache) SetBreakpoint(addr arch.Addr) {
	if c.HasBreakpoint(addr) {
		return
	}
	c.breakpoints[addr] = nil
	if p := c.pages[addr.PageDown()]; p != nil {
		for _, b := range p.blocks {
			c.patchBreakpoint(b, addr)
		}
	}
}

// HasBreakpoint reports whether addr has a breakpoint.
func (c *Cache) HasBreakpoint(addr arch.Addr) bool {
	_, ok := c.breakpoints[addr]
	return ok
}

// ClearBreakpoint undoes SetBreakpoint.
func (c *Cache) ClearBreakpoint(addr arch.Addr) {
	for _, p := range c.breakpoints[addr] {
		c.code[p.at] = p.original
	}
	delete(c.breakpoints, addr)
}

// SetBreakpoints replaces all breakpoints, unless it was last called with the same edition.
func (c *Cache) SetBreakpoints(wanted map[arch.Addr]bool, edition int) {
	if c.edition == edition {
		return
	}
	c.edition = edition
	for addr := range c.breakpoints {
		if !wanted[addr] {
			c.ClearBreakpoint(addr)
		}
	}
	for addr := range wanted {
		c.SetBreakpoint(addr)
	}
}

func (c *Cache) patchBreakpointsIn(b *block) {
	if len(c.breakpoints) == 0 {
		return
	}
	for _, m := range c.marks[b.firstMark:b.lastMark] {
		if m.kind == boundary && c.HasBreakpoint(m.pc) {
			c.patch(m)
		}
	}
}

func (c *Cache) patchBreakpoint(b *block, addr arch.Addr) {
	if b.retired || !b.guest.Contains(addr) {
		return
	}
	for _, m := range c.marks[b.firstMark:b.lastMark] {
		if m.pc == addr && m.kind == boundary {
			c.patch(m)
		}
	}
}

func (c *Cache) patch(m mark) {
	c.breakpoints[m.pc] = append(c.breakpoints[m.pc], patch{m.host, c.code[m.host]})
	c.code[m.host] = opInt3
}
