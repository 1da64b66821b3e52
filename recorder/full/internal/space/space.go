//go:build amd64

// Package space models a process's mappings, and keeps the contents of the files behind them.
//
// A Space is the recorder's own account of the mappings, kept by applying each logged Change, so
// that a replay has the same one. A File is one version of a mapped file, copied if there is room.
package space

import (
	"iter"
	"slices"
	"sort"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// Flags describe a mapping.
type Flags uint16

// The flags.
const (
	// ExternallyWritable memory can change without the process writing to it, so each access is logged.
	ExternallyWritable Flags = 1 << iota
	// Unknown marks externally writable memory whose past contents are not kept.
	Unknown
	// Dirtyable memory has been writable, so it may differ from its file.
	Dirtyable
	Shared
	GrowsDown
	DontFork
	WipeOnFork
	VDSO
)

// Mapping is a range of like pages. It has no padding, and is logged as it lies in memory.
type Mapping struct {
	arch.Range
	Offset uint64
	File   FileID
	Prot   uint16
	Flags  Flags
}

// Has reports whether any of flags is set.
func (m Mapping) Has(flags Flags) bool { return m.Flags&flags != 0 }

// Executable reports whether the pages can be run.
func (m Mapping) Executable() bool { return m.Prot&unix.PROT_EXEC != 0 }

// Writable reports whether the program can write to the pages.
func (m Mapping) Writable() bool { return m.Prot&unix.PROT_WRITE != 0 }

// Clip returns the part of m that lies in r.
func (m Mapping) Clip(r arch.Range) Mapping {
	part := m.Intersect(r)
	m.Offset += uint64(part.Start - m.Start)
	m.Range = part
	return m
}

// Version identifies the state of a Space's code. Equal versions have the same code.
type Version uint64

// Space is a set of mappings.
type Space struct {
	mappings []Mapping // sorted and disjoint
	Code     Version
}

// Clone returns an independent copy.
func (s *Space) Clone() *Space { return &Space{slices.Clone(s.mappings), s.Code} }

// All returns the mappings in order. The caller must not change them.
func (s *Space) All() []Mapping { return s.mappings }

// firstEndingAfter returns the index of the mapping that holds addr, or else of the next.
func (s *Space) firstEndingAfter(addr arch.Addr) int {
	return sort.Search(len(s.mappings), func(i int) bool { return s.mappings[i].End > addr })
}

// At returns the mapping that holds addr.
func (s *Space) At(addr arch.Addr) (Mapping, bool) {
	if i := s.firstEndingAfter(addr); i < len(s.mappings) && s.mappings[i].Start <= addr {
		return s.mappings[i], true
	}
	return Mapping{}, false
}

// Within yields the parts of the mappings that lie in r.
func (s *Space) Within(r arch.Range) iter.Seq[Mapping] {
	return func(yield func(Mapping) bool) {
		for _, m := range s.mappings[s.firstEndingAfter(r.Start):] {
			if !m.Overlaps(r) || !yield(m.Clip(r)) {
				return
			}
		}
	}
}

// Any reports whether a mapping that overlaps r satisfies test.
func (s *Space) Any(r arch.Range, test func(Mapping) bool) bool {
	for m := range s.Within(r) {
		if test(m) {
			return true
		}
	}
	return false
}

// HasAny reports whether a mapping that overlaps r has one of flags.
func (s *Space) HasAny(r arch.Range, flags Flags) bool {
	return s.Any(r, func(m Mapping) bool { return m.Has(flags) })
}

// MappedPrefix returns r up to its first hole.
func (s *Space) MappedPrefix(r arch.Range) arch.Range {
	end := r.Start
	for m := range s.Within(r) {
		if m.Start != end {
			break
		}
		end = m.End
	}
	return arch.Range{Start: r.Start, End: end}
}

// splitAt makes addr a border, and returns the index of the first mapping from there on.
func (s *Space) splitAt(addr arch.Addr) int {
	i := s.firstEndingAfter(addr)
	if i == len(s.mappings) || s.mappings[i].Start >= addr {
		return i
	}
	whole := s.mappings[i]
	s.mappings[i].End = addr
	s.mappings = slices.Insert(s.mappings, i+1, whole.Clip(arch.Range{Start: addr, End: whole.End}))
	return i + 1
}

// replace puts sorted mappings, which lie in r, in place of all that r holds.
func (s *Space) replace(r arch.Range, with ...Mapping) {
	first := s.splitAt(r.Start)
	last := s.splitAt(r.End)
	s.mappings = slices.Replace(s.mappings, first, last, with...)
	for i := min(first+len(with), len(s.mappings)-1); i >= max(first, 1); i-- {
		if a, b := &s.mappings[i-1], s.mappings[i]; a.continuesAs(b) {
			a.End = b.End
			s.mappings = slices.Delete(s.mappings, i, i+1)
		}
	}
}

func (m Mapping) continuesAs(next Mapping) bool {
	return m.End == next.Start && m.Prot == next.Prot && m.Flags == next.Flags && m.File == next.File &&
		(m.File == NoFile || m.Offset+m.Len() == next.Offset)
}

// Update edits the parts of the mappings that lie in r.
func (s *Space) Update(r arch.Range, edit func(*Mapping)) {
	parts := slices.Collect(s.Within(r))
	for i := range parts {
		edit(&parts[i])
	}
	s.replace(r, parts...)
}
