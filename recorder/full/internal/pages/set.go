//go:build amd64

// Package pages finds which pages a process has written, and keeps copies of pages.
//
// It reads /proc alone. There are no soft-dirty bits to rely on, so "written" means no longer
// shared with a fork: see Unshared. A Set holds copies, and Usage says what a process costs.
package pages

import (
	"bytes"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/ptrace"
)

// Page is the contents of a page. Once in a Set it never changes, so sets can share it.
type Page [amd64.PageSize]byte

// Set holds pages by address.
type Set map[arch.Addr]*Page

// Read yields the pages of r that can be read. The slice is reused.
func Read(memory *ptrace.Memory, r arch.Range, use func(arch.Addr, []byte)) {
	const batch = 64 * amd64.PageSize
	buffer := make([]byte, min(r.Len(), batch))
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

// Store writes data into the set. A page that it lacks is added only if data covers it.
func (s Set) Store(addr arch.Addr, data []byte) {
	for len(data) > 0 {
		start, page := addr.PageDown(), new(Page)
		if old := s[start]; old != nil {
			*page = *old
		}
		n := copy(page[addr-start:], data)
		if s[start] != nil || n == amd64.PageSize {
			s[start] = page
		}
		addr, data = addr+arch.Addr(n), data[n:]
	}
}

// Drop forgets the pages in r.
func (s Set) Drop(r arch.Range) {
	for addr := range s {
		if r.Contains(addr) {
			delete(s, addr)
		}
	}
}
