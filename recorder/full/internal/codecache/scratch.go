package codecache

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// Scratch lends out a part of the arena.
type Scratch struct {
	*arena
	scratch []arch.Range
}

// Alloc returns whole pages of the target's memory that the program does not know of.
func (c *Scratch) Alloc(size uint64) (arch.Range, bool) {
	if size > scratchSize {
		return arch.Range{}, false
	}
	size = uint64(arch.Addr(size).PageUp())
	start, i := c.addr(scratchAt), 0
	for ; i < len(c.scratch) && uint64(c.scratch[i].Start-start) < size; i++ {
		start = c.scratch[i].End
	}
	r := arch.Span(start, size)
	if r.End > c.addr(scratchAt+scratchSize) {
		return arch.Range{}, false
	}
	c.scratch = slices.Insert(c.scratch, i, r)
	return r, true
}

// Free gives back what Alloc returned.
func (c *Scratch) Free(r arch.Range) {
	c.scratch = slices.DeleteFunc(c.scratch, func(other arch.Range) bool { return other == r })
}

// Bytes returns the stub's view of a part of the arena.
func (c *arena) Bytes(r arch.Range) []byte { return c.memory[r.Start-c.base : r.End-c.base] }
