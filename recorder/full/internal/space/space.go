//go:build amd64

// Package space models a process's mappings, and keeps the contents of the files behind them.
//
// A Space is the recorder's own account of the mappings, kept by applying each logged Change, so
// that a replay has the same one. A File is one version of a mapped file, copied if there is room.
package space

import (
	"iter"
	"slices"

	"github.com/tidwall/btree"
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
	// Exposed marks externally writable memory that another process may write at any time.
	Exposed
)

// Further flags, which only recording heeds.
const (
	Huge Flags = 1 << 14 // of hugetlbfs
	// Unforked memory is saved in checkpoints, and left out of their clones, since copying on write would show.
	Unforked Flags = 1 << 15
)

// Mapping is a range of like pages. It has no padding, and is logged as it lies in memory.
type Mapping struct {
	arch.Range
	Offset uint64
	// Inode is the object that it shows, or zero for private memory.
	Inode Inode
	File  FileID
	Prot  uint16
	Flags Flags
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

// Space is a set of disjoint mappings. No change of it costs more for there being many.
type Space struct {
	// mappings are keyed by their ends. external has those of them that are ExternallyWritable.
	mappings, external btree.Map[arch.Addr, Mapping]
	// uses counts the mappings of each file that has any.
	uses btree.Map[FileID, int]
	// unkept counts the external mappings that are Unknown or Exposed.
	unkept int
	Code   Version
}

// Clone returns an independent copy, in constant time.
func (s *Space) Clone() *Space {
	return &Space{*s.mappings.Copy(), *s.external.Copy(), *s.uses.Copy(), s.unkept, s.Code}
}

// All returns the mappings in order.
func (s *Space) All() []Mapping { return s.mappings.Values() }

// External yields the mappings that are ExternallyWritable, in order.
func (s *Space) External() iter.Seq[Mapping] {
	return func(yield func(Mapping) bool) {
		s.external.Scan(func(_ arch.Addr, m Mapping) bool { return yield(m) })
	}
}

// HasUnkept reports whether any externally writable memory is Unknown or Exposed.
func (s *Space) HasUnkept() bool { return s.unkept > 0 }

func (m Mapping) unkept() bool { return m.Has(ExternallyWritable) && m.Has(Unknown|Exposed) }

// Maps reports whether any mapping is of the file.
func (s *Space) Maps(file FileID) bool {
	_, used := s.uses.Get(file)
	return used
}

// At returns the mapping that holds addr.
func (s *Space) At(addr arch.Addr) (found Mapping, ok bool) {
	s.mappings.Ascend(addr+1, func(_ arch.Addr, m Mapping) bool {
		if m.Contains(addr) {
			found, ok = m, true
		}
		return false
	})
	return found, ok
}

// Within yields the parts of the mappings that lie in r. The Space must not change meanwhile.
func (s *Space) Within(r arch.Range) iter.Seq[Mapping] {
	return func(yield func(Mapping) bool) {
		s.mappings.Ascend(r.Start+1, func(_ arch.Addr, m Mapping) bool { return m.Overlaps(r) && yield(m.Clip(r)) })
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

func (s *Space) insert(m Mapping) {
	s.mappings.Set(m.End, m)
	if m.Has(ExternallyWritable) {
		s.external.Set(m.End, m)
	}
	if m.unkept() {
		s.unkept++
	}
	s.countUse(m.File, 1)
}

func (s *Space) remove(m Mapping) {
	s.mappings.Delete(m.End)
	s.external.Delete(m.End)
	if m.unkept() {
		s.unkept--
	}
	s.countUse(m.File, -1)
}

func (s *Space) countUse(file FileID, change int) {
	uses, _ := s.uses.Get(file)
	if uses+change == 0 {
		s.uses.Delete(file)
	} else {
		s.uses.Set(file, uses+change)
	}
}

// splitAt makes addr a border.
func (s *Space) splitAt(addr arch.Addr) {
	if whole, ok := s.At(addr); ok && whole.Start < addr {
		s.remove(whole)
		s.insert(whole.Clip(arch.Range{Start: whole.Start, End: addr}))
		s.insert(whole.Clip(arch.Range{Start: addr, End: whole.End}))
	}
}

// joinAt undoes a border at addr that has like pages on both sides.
func (s *Space) joinAt(addr arch.Addr) {
	below, hasBelow := s.mappings.Get(addr)
	above, hasAbove := s.At(addr)
	if hasBelow && hasAbove && below.continuesAs(above) {
		s.remove(below)
		s.remove(above)
		below.End = above.End
		s.insert(below)
	}
}

// replace puts mappings, which lie in r, in place of all that r holds.
func (s *Space) replace(r arch.Range, with ...Mapping) {
	if r.End <= r.Start {
		return
	}
	s.splitAt(r.Start)
	s.splitAt(r.End)
	for _, m := range slices.Collect(s.Within(r)) {
		s.remove(m)
	}
	for _, m := range with {
		s.insert(m)
	}
	s.joinAt(r.Start)
	for _, m := range with {
		s.joinAt(m.End)
	}
}

func (m Mapping) continuesAs(next Mapping) bool {
	return m.End == next.Start && m.Prot == next.Prot && m.Flags == next.Flags && m.File == next.File && m.Inode == next.Inode &&
		(m.File == NoFile && m.Inode == Inode{} || m.Offset+m.Len() == next.Offset)
}

// Update edits the parts of the mappings that lie in r.
func (s *Space) Update(r arch.Range, edit func(*Mapping)) {
	parts := slices.Collect(s.Within(r))
	for i := range parts {
		edit(&parts[i])
	}
	s.replace(r, parts...)
}
