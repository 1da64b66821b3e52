package unwind

import (
	"encoding/binary"
	"math/bits"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/prologue"
)

// Index is .ARM.exidx, which the Exception Handling ABI for the Arm Architecture defines.
// It tells a function's frame between its prologue and its epilogue.
type Index struct {
	arch.Range
	// Word reads the file at an address as linked, and gives 0 outside it.
	Word func(arch.Addr) uint32
}

const (
	entrySize    = 8
	cannotUnwind = 1
	compactModel = 1 << 31
)

// follow reads a prel31 offset.
func (x *Index) follow(addr arch.Addr) arch.Addr {
	return arch.Addr(uint32(addr) + uint32(int32(x.Word(addr)<<1)>>1))
}

// Frame returns that of the function which holds an address, or false if the index does not say.
func (x *Index) Frame(pc arch.Addr) (prologue.Frame, bool) {
	entry := func(i int) arch.Addr { return x.Start + arch.Addr(i)*entrySize }
	last := sort.Search(int(uint32(x.Len())/entrySize), func(i int) bool { return x.follow(entry(i)) > pc }) - 1
	if last < 0 {
		return prologue.Frame{}, false
	}
	if opcodes := x.opcodes(entry(last) + 4); opcodes != nil {
		return runOpcodes(opcodes)
	}
	return prologue.Frame{}, false
}

// opcodes returns those that an entry's second word holds or leads to, or nil.
func (x *Index) opcodes(addr arch.Addr) []byte {
	word := x.Word(addr)
	if word == cannotUnwind {
		return nil
	}
	if word&compactModel == 0 {
		addr = x.follow(addr)
		word = x.Word(addr)
	}
	var header, moreWords int
	switch model := word >> 24; {
	case model == 0x80:
		header = 1
	case model == 0x81 || model == 0x82:
		header, moreWords = 2, int(word>>16&0xff)
	case word&compactModel == 0 && word != 0: // a personality routine; those of GCC and LLVM all have this after it
		addr += 4
		header, moreWords = 1, int(x.Word(addr)>>24)
	default:
		return nil
	}
	var data []byte
	for i := range 1 + moreWords {
		data = binary.BigEndian.AppendUint32(data, x.Word(addr+4*arch.Addr(i)))
	}
	return data[header:]
}

// virtualStack is the state of the opcodes' machine. Slots are relative to the base until the end.
type virtualStack struct {
	frame  prologue.Frame
	popped uint16
}

func (v *virtualStack) pop(mask uint16) {
	v.popped |= mask
	for ; mask != 0; mask &= mask - 1 {
		v.frame.Saved[bits.TrailingZeros16(mask)] = v.frame.Offset
		v.frame.Offset += 4
	}
}

func runOpcodes(code []byte) (prologue.Frame, bool) {
	const finish = 0xb0
	v := virtualStack{frame: prologue.Frame{Base: prologue.SP, Return: prologue.LR}}
	for len(code) > 0 && code[0] != finish {
		length := v.run(code[0], code[1:])
		if length <= 0 || length > len(code) {
			return prologue.Frame{}, false
		}
		code = code[length:]
	}
	f := v.frame
	for r := range f.Saved {
		if v.popped>>r&1 != 0 {
			f.Saved[r] -= f.Offset
		}
	}
	if v.popped>>prologue.PC != 0 {
		f.Saved[prologue.LR], f.Saved[prologue.PC] = f.Saved[prologue.PC], 0
	}
	clear(f.Saved[:4]) // only padding
	return f, v.popped>>prologue.SP&1 == 0
}

// run returns the opcode's length, or 0 if it is not understood.
func (v *virtualStack) run(op byte, rest []byte) int {
	operand, f := uint16(arch.Word(rest[:min(1, len(rest))])), &v.frame
	switch {
	case op < 0x40:
		f.Offset += 4*int32(op) + 4
	case op < 0x80:
		f.Offset -= 4*int32(op&0x3f) + 4
	case op < 0x90 && (op != 0x80 || operand != 0):
		v.pop(uint16(op&15)<<12 | operand<<4)
		return 2
	case op&0xf0 == 0x90 && v.popped == 0 && op&15 != prologue.PC:
		f.Base, f.Offset = int(op&15), 0
	case op&0xf0 == 0xa0:
		v.pop((2<<(op&7)-1)<<4 | uint16(op>>3&1)<<prologue.LR)
	case op == 0xb1 && operand < 16:
		v.pop(operand)
		return 2
	case op == 0xb2:
		words, length := binary.Uvarint(rest)
		if length <= 0 {
			return 0
		}
		f.Offset += 0x204 + 4*int32(words)
		return 1 + length
	case op == 0xb3: // VFP registers, saved by FSTMFDX
		f.Offset += 8*int32(operand&15+1) + 4
		return 2
	case op&0xf8 == 0xb8:
		f.Offset += 8*int32(op&7+1) + 4
	case op == 0xc8, op == 0xc9: // by VPUSH
		f.Offset += 8 * int32(operand&15+1)
		return 2
	case op&0xf8 == 0xd0:
		f.Offset += 8 * int32(op&7+1)
	default:
		return 0
	}
	return 1
}
