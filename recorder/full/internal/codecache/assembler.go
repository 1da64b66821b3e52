//go:build amd64

package codecache

import (
	"encoding/binary"
	"math/bits"

	"github.com/backstep-dev/backstep/decode/x86"
)

// Opcodes that take a register and a ModRM operand.
const (
	opAdd     = 0x01 // to memory
	opSub     = 0x29 // from memory
	opCompare = 0x3b
	opXchg    = 0x87
	opStore   = 0x89
	opLoad    = 0x8b
	opLea     = 0x8d
)

// Opcodes that take a digit and a ModRM operand, and their digits.
const (
	opGroup1         = 0x81
	opGroup1Short    = 0x83
	opPop            = 0x8f
	opStoreImmediate = 0xc7
	opGroup3         = 0xf7
	opGroup5         = 0xff

	digitDec  x86.Reg = 1
	digitJump x86.Reg = 4
	digitPush x86.Reg = 6
	digitCmp  x86.Reg = 7
)

// opMovzxByte comes after 0F.
const opMovzxByte = 0xb6

// Conditional branches, after 0F.
const opJb, opJae, opJe, opJne = 0x82, 0x83, 0x84, 0x85

// Other opcodes.
const (
	opInt3     = 0xcc
	opNop      = 0x90
	opLoop     = 0xe2
	opJrcxz    = 0xe3
	opJmpShort = 0xeb
	opJmp      = 0xe9
	opCall     = 0xe8
	opPushf    = 0x9c
	opPopf     = 0x9d
	opCld      = 0xfc
)

// width selects the operand size, as REX.W does.
type width byte

const (
	dword width = 0
	qword width = x86.RexW
)

// operand is a memory operand.
type operand struct {
	base, index x86.Reg
	scale       uint8
	disp        int32
}

func at(base x86.Reg, disp int32) operand { return operand{base, x86.NoReg, 1, disp} }

func operandOf(inst *x86.Inst) operand {
	return operand{inst.Base, inst.Index, max(inst.Scale, 1), inst.Disp}
}

// assembler appends machine code to the arena.
type assembler struct {
	*arena
	code []byte // the arena's memory, up to where the next byte goes
}

func (a *assembler) here() offset { return offset(len(a.code)) }

func (a *assembler) bytes(b ...byte) { a.code = append(a.code, b...) }

func (a *assembler) u32(v uint32) { a.code = binary.LittleEndian.AppendUint32(a.code, v) }

func (a *assembler) u64(v uint64) { a.code = binary.LittleEndian.AppendUint64(a.code, v) }

func (a *assembler) rex(w width, reg, index, base x86.Reg) {
	extends := func(r x86.Reg) byte { return byte(max(r, 0)) >> 3 }
	if rex := byte(w) | extends(reg)<<2 | extends(index)<<1 | extends(base); rex != 0 {
		a.bytes(0x40 | rex)
	}
}

// registers emits op between two registers.
func (a *assembler) registers(w width, op byte, reg, rm x86.Reg) {
	a.rex(w, reg, x86.NoReg, rm)
	a.bytes(op, 0xc0|byte(reg&7)<<3|byte(rm&7))
}

// operand emits op between a register, or an opcode's digit, and memory.
func (a *assembler) operand(w width, op byte, reg x86.Reg, m operand) {
	a.rex(w, reg, m.index, m.base)
	mod, base, index := byte(0x80), byte(m.base&7), byte(x86.RSP)
	if m.base == x86.NoReg {
		mod, base = 0, byte(x86.RBP)
	} else if int32(int8(m.disp)) == m.disp {
		mod = 0x40
	}
	if m.index != x86.NoReg {
		index = byte(m.index & 7)
	}
	modRM := mod | byte(reg&7)<<3
	if m.index == x86.NoReg && m.base != x86.NoReg && base != byte(x86.RSP) {
		a.bytes(op, modRM|base)
	} else {
		a.bytes(op, modRM|byte(x86.RSP), byte(bits.TrailingZeros8(m.scale))<<6|index<<3|base)
	}
	if mod == 0x40 {
		a.bytes(byte(m.disp))
	} else {
		a.u32(uint32(m.disp))
	}
}

// local emits op between a register, or an opcode's digit, and a place in the arena.
func (a *assembler) local(w width, op byte, reg x86.Reg, place offset) {
	a.rex(w, reg, x86.NoReg, x86.NoReg)
	a.bytes(op, byte(reg&7)<<3|5)
	a.rel32(place)
}

// storeLocal emits a store of value to a place in the arena.
func (a *assembler) storeLocal(w width, place offset, value uint32) {
	a.local(w, opStoreImmediate, 0, place-4) // the distance counts from the end of the value
	a.u32(value)
}

// constant emits a move of value to reg.
func (a *assembler) constant(reg x86.Reg, value uint64) {
	if value>>32 == 0 {
		a.rex(dword, x86.NoReg, x86.NoReg, reg)
		a.bytes(0xb8 | byte(reg&7))
		a.u32(uint32(value))
		return
	}
	a.rex(qword, x86.NoReg, x86.NoReg, reg)
	a.bytes(0xb8 | byte(reg&7))
	a.u64(value)
}

// rel32 emits the distance to target that ends an instruction, and returns where it lies.
func (a *assembler) rel32(target offset) offset {
	site := a.here()
	a.u32(uint32(target - site - 4))
	return site
}

func (a *assembler) jump(target offset) offset {
	a.bytes(opJmp)
	return a.rel32(target)
}

func (a *assembler) branch(condition byte, target offset) offset {
	a.bytes(0x0f, condition)
	return a.rel32(target)
}

// retarget changes what a rel32 leads to.
func (a *assembler) retarget(site, target offset) {
	binary.LittleEndian.PutUint32(a.code[site:], uint32(target-site-4))
}

// forward emits a short branch, to be completed by land.
func (a *assembler) forward(op byte) offset {
	a.bytes(op, 0)
	return a.here()
}

func (a *assembler) land(branch offset) { a.code[branch-1] = byte(a.here() - branch) }

// align pads with traps.
func (a *assembler) align(size offset) {
	for a.here()%size != 0 {
		a.bytes(opInt3)
	}
}

// landAll makes long branches lead here.
func (a *assembler) landAll(sites []offset) {
	for _, site := range sites {
		a.retarget(site, a.here())
	}
}

// saveFlags moves to the arena's stack, so that the guest's is not touched, and saves the flags.
func (a *assembler) saveFlags() {
	a.local(qword, opLea, x86.RSP, stackEnd)
	a.bytes(opPushf)
	a.local(dword, opPop, 0, field(a.arena, &a.shared.Flags))
}

// restoreFlags needs rsp to be in the arena's stack.
func (a *assembler) restoreFlags() {
	a.local(dword, opGroup5, digitPush, field(a.arena, &a.shared.Flags))
	a.bytes(opPopf)
}
