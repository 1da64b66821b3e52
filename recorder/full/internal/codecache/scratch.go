//go:build amd64

package codecache

import (
	"cmp"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
)

// Scratch lends out a part of the arena.
type Scratch struct {
	*arena
	taken  []arch.Range // sorted
	fences []arch.Addr  // pages that the target cannot access, and that stay taken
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

// AllocFenced is Alloc for pages that are followed by one that faults. It calls protect if it needs a new one.
func (s *Scratch) AllocFenced(size uint64, protect func(page arch.Range) bool) (arch.Range, bool) {
	size = uint64(arch.Addr(size).PageUp())
	for _, fence := range s.fences {
		r := arch.Span(fence-arch.Addr(size), size)
		if size <= uint64(fence-s.addr(scratchAt)) && !slices.ContainsFunc(s.taken, r.Overlaps) {
			s.take(r)
			return r, true
		}
	}
	whole, ok := s.Alloc(size + amd64.PageSize)
	s.Free(whole)
	r, fence := arch.Span(whole.Start, size), arch.Span(whole.End-amd64.PageSize, amd64.PageSize)
	if !ok || !protect(fence) {
		return arch.Range{}, false
	}
	s.fences = append(s.fences, fence.Start)
	s.take(r)
	s.take(fence)
	return r, true
}

func (s *Scratch) take(r arch.Range) {
	s.taken = append(s.taken, r)
	slices.SortFunc(s.taken, func(a, b arch.Range) int { return cmp.Compare(a.Start, b.Start) })
}

// Free gives back what Alloc returned.
func (s *Scratch) Free(r arch.Range) {
	s.taken = slices.DeleteFunc(s.taken, func(other arch.Range) bool { return other == r })
}
