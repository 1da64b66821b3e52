//go:build amd64

package infer

import "github.com/backstep-dev/backstep/arch"

// bytes is what a sweep knows of memory.
type bytes struct {
	cells map[arch.Addr]cell
	// rest, unless nil, has the bytes that have no cell.
	rest Memory
}

type cell struct {
	value byte
	known bool
}

func (m *bytes) get(addr arch.Addr) (byte, bool) {
	if c, ok := m.cells[addr]; ok || m.rest == nil {
		return c.value, c.known
	}
	return m.rest.Final(addr)
}

func (m *bytes) word(addr arch.Addr, size uint8) (v value) {
	for i := range size {
		if b, ok := m.get(addr + arch.Addr(i)); ok {
			v.bits, v.known = v.bits|uint64(b)<<(8*i), v.known|0xff<<(8*i)
		}
	}
	return v
}

func (m *bytes) put(addr arch.Addr, size uint8, v value) {
	for i := range size {
		if byte(v.known>>(8*i)) == 0xff {
			m.cells[addr+arch.Addr(i)] = cell{byte(v.bits >> (8 * i)), true}
		}
	}
}

func (m *bytes) forget(addr arch.Addr, size uint8) {
	for i := range arch.Addr(size) {
		if m.rest == nil {
			delete(m.cells, addr+i)
		} else {
			m.cells[addr+i] = cell{}
		}
	}
}

func (m *bytes) forgetAll() {
	m.rest = nil
	if len(m.cells) > 0 {
		m.cells = map[arch.Addr]cell{}
	}
}
