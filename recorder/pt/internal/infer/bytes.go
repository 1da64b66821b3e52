//go:build amd64

package infer

import "github.com/backstep-dev/backstep/arch"

// bytes is what a sweep knows of memory.
type bytes struct {
	cells map[arch.Addr]cell // by aligned address
	// rest, unless nil, has the bytes that no cell covers.
	rest Memory
}

const cellSize = 8

// cell is an aligned word. covered has the bits of the bytes that have been put or forgotten.
type cell struct {
	value
	covered uint64
}

func (m *bytes) get(addr arch.Addr) (byte, bool) {
	v := m.word(addr, 1)
	return byte(v.bits), v.known != 0
}

func (m *bytes) word(addr arch.Addr, size uint8) (v value) {
	var c cell
	for i := range arch.Addr(size) {
		at := addr + i
		if i == 0 || at%cellSize == 0 {
			c = m.cells[at-at%cellSize]
		}
		shift := 8 * (at % cellSize)
		b, known := byte(c.bits>>shift), c.known>>shift&1 != 0
		if c.covered>>shift&1 == 0 && m.rest != nil {
			b, known = m.rest.Final(at)
		}
		if known {
			v.bits, v.known = v.bits|uint64(b)<<(8*i), v.known|0xff<<(8*i)
		}
	}
	return v
}

// put stores those bytes of a value that are wholly known.
func (m *bytes) put(addr arch.Addr, size uint8, v value) {
	var whole uint64
	for i := range size {
		if byte(v.known>>(8*i)) == 0xff {
			whole |= 0xff << (8 * i)
		}
	}
	m.replace(addr, whole, partly(v.bits, whole))
}

func (m *bytes) forget(addr arch.Addr, size uint8) {
	for done := 0; done < int(size); done += cellSize {
		m.replace(addr+arch.Addr(done), lowBits(8*min(int(size)-done, cellSize)), value{})
	}
}

// replace changes the bytes that a mask picks, of the word at any address. v has no others.
func (m *bytes) replace(addr arch.Addr, mask uint64, v value) {
	low := 8 * (addr % cellSize)
	high, start := 64-low, addr-addr%cellSize
	m.merge(start, cell{value{v.bits << low, v.known << low}, mask << low})
	m.merge(start+cellSize, cell{value{v.bits >> high, v.known >> high}, mask >> high})
}

func (m *bytes) merge(addr arch.Addr, news cell) {
	if news.covered == 0 {
		return
	}
	c := m.cells[addr]
	c.bits = c.bits&^news.covered | news.bits
	c.known = c.known&^news.covered | news.known
	c.covered |= news.covered
	m.cells[addr] = c
}

func (m *bytes) forgetAll() {
	m.rest = nil
	if len(m.cells) > 0 {
		m.cells = map[arch.Addr]cell{}
	}
}
