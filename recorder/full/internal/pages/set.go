//go:build amd64

// Package pages finds which pages a process has written, and keeps copies of pages.
//
// It reads /proc alone. There are no soft-dirty bits to rely on, so "written" means no longer
// shared with a fork: see Unshared. A Set holds copies, and Usage says what a process costs.
package pages

import (
	"bytes"
	"maps"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/ptrace"
)

// Page is the contents of a page. Once in a Set it never changes, so sets can share it.
type Page [amd64.PageSize]byte

// Set holds pages by address.
type Set map[arch.Addr]*Page

const batch = 64 * amd64.PageSize

var batches = sync.Pool{New: func() any { return new([batch]byte) }}

// Read yields the pages of r that can be read. The slice is reused.
func Read(memory *ptrace.Memory, r arch.Range, use func(arch.Addr, []byte)) {
	buffer := batches.Get().(*[batch]byte)
	defer batches.Put(buffer)
	for addr := r.Start; addr < r.End; {
		n, err := memory.Read(addr, buffer[:min(uint64(r.End-addr), batch)])
		for done := 0; done+amd64.PageSize <= n; done, addr = done+amd64.PageSize, addr+amd64.PageSize {
			use(addr, buffer[done:][:amd64.PageSize])
		}
		if err != nil {
			addr += amd64.PageSize
		}
	}
}

// Holds reports whether the set has the page at addr with just these contents.
func (s Set) Holds(addr arch.Addr, contents []byte) bool {
	return s[addr] != nil && bytes.Equal(s[addr][:], contents)
}

// Store copies a whole page into the set.
func (s Set) Store(addr arch.Addr, contents []byte) { s[addr] = (*Page)(bytes.Clone(contents)) }

// Update writes data into those of its pages that the set has.
func (s Set) Update(addr arch.Addr, data []byte) {
	for len(data) > 0 {
		start := addr.PageDown()
		n := min(len(data), int(start+amd64.PageSize-addr))
		if old := s[start]; old != nil && !bytes.Equal(old[addr-start:][:n], data[:n]) {
			page := *old
			copy(page[addr-start:], data)
			s[start] = &page
		}
		addr, data = addr+arch.Addr(n), data[n:]
	}
}

// Drop forgets the pages in r, which are whole.
func (s Set) Drop(r arch.Range) {
	if r.Len()/amd64.PageSize < uint64(len(s)) {
		for addr := r.Start; addr < r.End; addr += amd64.PageSize {
			delete(s, addr)
		}
		return
	}
	maps.DeleteFunc(s, func(addr arch.Addr, _ *Page) bool { return r.Contains(addr) })
}

// Move follows an mremap.
func (s Set) Move(from, to arch.Range) {
	moved := Set{}
	for addr, page := range s {
		if from.Contains(addr) && uint64(addr-from.Start) < to.Len() {
			moved[addr-from.Start+to.Start] = page
		}
	}
	s.Drop(from)
	s.Drop(to)
	maps.Copy(s, moved)
}
