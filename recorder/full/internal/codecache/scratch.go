//go:build amd64

package codecache

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// Scratch lends out a part of the arena.
type Scratch struct {
	*arena
	taken []arch.Range // sorted
}

// Alloc returns whole pages of the target's memory that the program does not know of.
func (s *Scratch) Alloc(size uint64) (arch.Range, bool) {
	if size > scratchSize {
		return arch.Range{}, false
	}
	size = uint64(arch.Addr(size).PageUp())
	start, i := s.addr(scratchAt), 0
	for ; i < len(s.taken) && uint64(s.taken[i].Start-start) < size; i++ {
		start = s.taken[i].End
	}
	r := arch.Span(start, size)
	if r.End > s.addr(scratchAt+scratchSize) {
		return arch.Range{}, false
	}
	s.taken = slices.Insert(s.taken, i, r)
	return r, true
}

// Free gives back what Alloc returned.
func (s *Scratch) Free(r arch.Range) {
	s.taken = slices.DeleteFunc(s.taken, func(other arch.Range) bool { return other == r })
}
