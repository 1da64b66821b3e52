package arch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
)

// Addr is an address in a target's memory.
type Addr uint64

func (a Addr) String() string { return fmt.Sprintf("%#x", uint64(a)) }

// PageSize is the unit in which memory is mapped and protected on this machine.
var PageSize = Addr(os.Getpagesize())

// PageDown rounds a down to the start of its page.
func (a Addr) PageDown() Addr { return a &^ (PageSize - 1) }

// PageUp rounds a up to a page boundary.
func (a Addr) PageUp() Addr { return (a + PageSize - 1).PageDown() }

// Range is the addresses from Start up to, but not including, End.
type Range struct{ Start, End Addr }

// Span returns the range of size bytes at start.
func Span(start Addr, size uint64) Range { return Range{start, start + Addr(size)} }

// Len returns the number of bytes in r.
func (r Range) Len() uint64 { return uint64(r.End - r.Start) }

// Contains reports whether a lies in r.
func (r Range) Contains(a Addr) bool { return r.Start <= a && a < r.End }

// Overlaps reports whether r and o share a byte.
func (r Range) Overlaps(o Range) bool { return max(r.Start, o.Start) < min(r.End, o.End) }

// Intersect returns the bytes that r and o share. They must overlap.
func (r Range) Intersect(o Range) Range { return Range{max(r.Start, o.Start), min(r.End, o.End)} }

// Word returns the number that up to 8 bytes of a target's memory or register hold.
func Word(data []byte) uint64 {
	var word [8]byte
	copy(word[:], data)
	return binary.LittleEndian.Uint64(word[:])
}

// CString returns the text before the first NUL, or all of it.
func CString(data []byte) string {
	text, _, _ := bytes.Cut(data, []byte{0})
	return string(text)
}

// InKernel reports whether an address is in the kernel's half of the address space.
func (a Addr) InKernel() bool { return a>>63 != 0 }

// ReadString reads a C string of at most limit bytes. With an error, it returns what could be read.
func ReadString(read func(Addr, []byte) (int, error), addr Addr, limit int) (string, error) {
	var text []byte
	piece := make([]byte, 256)
	for len(text) < limit {
		n, err := read(addr+Addr(len(text)), piece[:min(len(piece), limit-len(text))])
		part, _, ended := bytes.Cut(piece[:n], []byte{0})
		text = append(text, part...)
		if ended {
			break
		}
		if err != nil {
			return string(text), err
		}
	}
	return string(text), nil
}
