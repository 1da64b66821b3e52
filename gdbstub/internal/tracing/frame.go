package tracing

import (
	"encoding/binary"
	"iter"

	"github.com/backstep-dev/backstep/arch"
)

// Frame is what one hit, or one step after it, collected.
type Frame struct {
	Number, Tracepoint int

	addr        arch.Addr
	blocks      []byte
	description *arch.Description
	registers   []int
}

// each yields the blocks of one kind: their address or variable number, and their bytes.
func (f *Frame) each(wanted byte) iter.Seq2[uint64, []byte] {
	return func(yield func(uint64, []byte) bool) {
		for rest := f.blocks; len(rest) > 0; {
			kind := rest[0]
			rest = rest[1:]
			var key uint64
			var size int
			switch kind {
			case 'R':
				size = f.description.Size(f.registers...)
			case 'M':
				key, size, rest = arch.Word(rest[:8]), int(arch.Word(rest[8:10])), rest[10:]
			case 'V':
				key, size, rest = arch.Word(rest[:4]), 8, rest[4:]
			}
			if kind == wanted && !yield(key, rest[:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

// Description describes the registers of the process that the frame came from.
func (f *Frame) Description() *arch.Description { return f.description }

// Register returns a register's value, or nil if it was not collected. The pc is always known.
func (f *Frame) Register(number int) []byte {
	size := f.description.Size(number)
	for _, values := range f.each('R') {
		if number < len(f.registers) {
			return values[f.description.Size(f.registers[:number]...):][:size]
		}
	}
	if number == f.description.PC {
		return binary.LittleEndian.AppendUint64(nil, uint64(f.addr))[:size]
	}
	return nil
}

// PC returns where the frame was collected.
func (f *Frame) PC() arch.Addr { return arch.Addr(arch.Word(f.Register(f.description.PC))) }

// Memory yields the stretches of memory that were collected.
func (f *Frame) Memory() iter.Seq2[uint64, []byte] { return f.each('M') }

// ReadMemory returns the count of bytes at addr that one block supplies.
func (f *Frame) ReadMemory(addr arch.Addr, buffer []byte) int {
	for start, data := range f.Memory() {
		if offset := uint64(addr) - start; offset < uint64(len(data)) {
			return copy(buffer, data[offset:])
		}
	}
	return 0
}

// Variables returns the last value that was collected of each variable.
func (f *Frame) Variables() map[int]int64 {
	values := map[int]int64{}
	for number, value := range f.each('V') {
		values[int(number)] = int64(arch.Word(value))
	}
	return values
}
