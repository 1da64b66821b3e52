package arch

import (
	"bytes"
	"encoding/binary"
)

// Trap is the breakpoint instruction, int3.
const Trap = 0xcc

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
		if text = append(text, part...); ended {
			break
		}
		if err != nil {
			return string(text), err
		}
	}
	return string(text), nil
}
