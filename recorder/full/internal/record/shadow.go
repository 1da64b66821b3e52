//go:build amd64

package record

import (
	"bytes"
	"maps"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// shadow is externally writable memory as a replay has it. A page is among the target's copies, or is
// kept here, or is in neither, and then has to be logged whole.
type shadow struct {
	copies *codecache.Loads
	kept   pages.Set
}

func newShadow(copies *codecache.Loads) shadow {
	copies.Clear()
	return shadow{copies, pages.Set{}}
}

// page returns nil for one that it lacks.
func (s *shadow) page(addr arch.Addr) []byte {
	if kept := s.kept[addr]; kept != nil {
		return kept[:]
	}
	return s.copies.Page(addr)
}

func (s *shadow) store(addr arch.Addr, contents []byte) {
	if copied := s.copies.Page(addr); copied != nil {
		copy(copied, contents)
		return
	}
	s.kept.Store(addr, contents)
}

// storeCopy is store for a page that changes often. A copy can be changed in place.
func (s *shadow) storeCopy(addr arch.Addr, contents []byte) {
	delete(s.kept, addr)
	s.copies.Put(addr, contents)
}

// update writes data into those of its pages that it has.
func (s *shadow) update(addr arch.Addr, data []byte) {
	s.kept.Update(addr, data)
	for len(data) > 0 {
		n := min(len(data), int(addr.PageDown()+amd64.PageSize-addr))
		if copied := s.copies.Page(addr.PageDown()); copied != nil {
			copy(copied[addr-addr.PageDown():], data[:n])
		}
		addr, data = addr+arch.Addr(n), data[n:]
	}
}

// takeBack leaves the target no copies in r.
func (s *shadow) takeBack(r arch.Range) {
	for addr, copied := range s.copies.Within(r) {
		s.kept.Store(addr, copied)
		s.copies.Drop(addr)
	}
}

// snapshot returns all of its pages. It shares those that are unchanged with an earlier one.
func (s *shadow) snapshot(mappings *space.Space, earlier pages.Set) pages.Set {
	all := maps.Clone(s.kept)
	for addr, copied := range s.copies.Within(cpu.Everything) {
		switch m, _ := mappings.At(addr); {
		case !m.Has(space.ExternallyWritable): // the program can write the arena
		case earlier.Holds(addr, copied):
			all[addr] = earlier[addr]
		default:
			all[addr] = (*pages.Page)(bytes.Clone(copied))
		}
	}
	return all
}
