package codecache

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
)

// Breakpoints are addresses at which translated code stops, unless a probe, if not nil, lets it pass.
type Breakpoints map[arch.Addr]*agent.Probe

type breakpoints struct {
	at     map[arch.Addr]*breakpoint
	probes int
	// edition is that of the last SetBreakpoints.
	edition uint64
}

type breakpoint struct {
	probe   *agent.Probe
	patches []patch
}

// patch is a byte of host code that an int3 has replaced.
type patch struct {
	at       offset
	original byte
}

// SetBreakpoint adds or replaces a breakpoint.
func (c *Cache) SetBreakpoint(addr arch.Addr, probe *agent.Probe) {
	if old := c.breakpoints.at[addr]; old != nil && old.probe == probe {
		return
	}
	c.ClearBreakpoint(addr)
	if c.breakpoints.at[addr] = (&breakpoint{probe: probe}); probe != nil {
		c.breakpoints.probes++
		c.eachBlockAt(addr, c.retire)
		return
	}
	c.eachBlockAt(addr, func(b blockID) {
		for _, m := range c.marksOf(b) {
			if m.pc == addr {
				c.patch(m)
			}
		}
	})
}

// ClearBreakpoint undoes SetBreakpoint.
func (c *Cache) ClearBreakpoint(addr arch.Addr) {
	b := c.breakpoints.at[addr]
	if b == nil {
		return
	}
	for _, p := range b.patches {
		c.code[p.at] = p.original
	}
	if delete(c.breakpoints.at, addr); b.probe != nil {
		c.breakpoints.probes--
		c.eachBlockAt(addr, c.retire)
	}
}

// SetBreakpoints replaces all breakpoints, unless it was last called with the same edition.
func (c *Cache) SetBreakpoints(wanted Breakpoints, edition uint64) {
	if c.breakpoints.edition == edition {
		return
	}
	c.breakpoints.edition = edition
	for addr := range c.breakpoints.at {
		if _, ok := wanted[addr]; !ok {
			c.ClearBreakpoint(addr)
		}
	}
	for addr, probe := range wanted {
		c.SetBreakpoint(addr, probe)
	}
}

func (c *Cache) eachBlockAt(addr arch.Addr, do func(blockID)) {
	if p := c.pages[addr.PageDown()]; p != nil {
		for _, b := range p.blocks {
			if c.blocks[b].entry != 0 && c.blocks[b].guest.Contains(addr) {
				do(b)
			}
		}
	}
}

func (c *Cache) probeAt(addr arch.Addr) *agent.Probe {
	if c.breakpoints.probes == 0 || c.breakpoints.at[addr] == nil {
		return nil
	}
	return c.breakpoints.at[addr].probe
}

func (c *Cache) patchBreakpointsIn(b blockID) {
	if len(c.breakpoints.at) == 0 {
		return
	}
	for _, m := range c.marksOf(b) {
		c.patch(m)
	}
}

// patch puts an int3 at a mark, if that is where a plain breakpoint belongs.
func (c *Cache) patch(m mark) {
	if m.kind != boundary {
		return
	}
	if b := c.breakpoints.at[m.pc]; b != nil && b.probe == nil {
		b.patches = append(b.patches, patch{m.host, c.code[m.host]})
		c.code[m.host] = opInt3
	}
}
