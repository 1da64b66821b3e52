//go:build amd64

package space

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// Op is a way in which mappings change.
type Op uint64

// The operations. All act on Change.Range.
const (
	Map     Op = iota // becomes the Mapping, with its file's contents or zeros
	Unmap             // is gone
	Protect           // gets Prot
	Move              // is moved to To and resized, as by mremap
	Discard           // reverts to its file's contents or zeros
	Unguard           // loses any guard pages, which a checkpoint may have
	Flag              // gains Flags
	Unflag            // loses Flags
)

// Change is one logged change of the mappings.
type Change struct {
	Op Op
	Mapping
	To arch.Range
}

// ProtBits are the bits of a protection that a Mapping has.
const ProtBits = unix.PROT_READ | unix.PROT_WRITE | unix.PROT_EXEC

// PageSpan returns the pages that a system call's address and length stand for.
func PageSpan(start, size uint64) arch.Range {
	return arch.Range{Start: arch.Addr(start), End: arch.Addr(start + size).PageUp()}
}

// NewChange returns a change of r.
func NewChange(op Op, r arch.Range) Change { return FlagChange(op, r, 0) }

// FlagChange returns a change of r that has flags.
func FlagChange(op Op, r arch.Range, flags Flags) Change {
	return Change{Op: op, Mapping: Mapping{Range: r, Flags: flags}}
}

// Apply makes a change. If code is affected it becomes version, and Apply returns true.
func (s *Space) Apply(c Change, version Version) bool {
	touchesCode := c.Executable() || s.Any(c.Range, Mapping.Executable) || s.Any(c.To, Mapping.Executable)
	if touchesCode {
		s.Code = version
	}
	switch c.Op {
	case Map:
		if c.Writable() {
			c.Flags |= Dirtyable
		}
		s.replace(c.Range, c.Mapping)
	case Unmap:
		s.replace(c.Range)
	case Protect:
		s.Update(c.Range, func(m *Mapping) {
			m.Prot = c.Prot
			if m.Writable() {
				m.Flags |= Dirtyable
			}
		})
	case Move:
		s.move(c.Range, c.To)
	case Flag:
		s.Update(c.Range, func(m *Mapping) { m.Flags |= c.Flags })
	case Unflag:
		s.Update(c.Range, func(m *Mapping) { m.Flags &^= c.Flags })
	}
	return touchesCode
}

func (s *Space) move(from, to arch.Range) {
	parts := slices.Collect(s.Within(arch.Span(from.Start, min(from.Len(), to.Len()))))
	for i := range parts {
		parts[i].Range = arch.Span(parts[i].Start-from.Start+to.Start, parts[i].Len())
	}
	if len(parts) > 0 {
		parts[len(parts)-1].End = to.End
	}
	s.replace(from)
	s.replace(to, parts...)
}

// Replaced returns the addresses that a change gives new contents.
func (c Change) Replaced() arch.Range {
	switch {
	case c.Op == Map || c.Op == Discard:
		return c.Range
	case c.Op == Move && c.To.Start == c.Start:
		return arch.Range{Start: min(c.End, c.To.End), End: c.To.End}
	case c.Op == Move:
		return c.To
	}
	return arch.Range{}
}
