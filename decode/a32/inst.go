// Package a32 decodes the two instruction sets of 32-bit ARM, ARM and Thumb-2, as far as a debugger must: their
// lengths, their control flow and their use of the pc (Arm Architecture Reference Manual, ARMv7-A, A5 and A6).
//
// Every address of code here has bit 0 set if the code is Thumb, as a function pointer has.
package a32

import (
	"encoding/binary"
	"io"

	"github.com/backstep-dev/backstep/arch"
)

// MaxLen is the length of the longest instruction.
const MaxLen = 4

// Thumb is the bit of a code address that selects that instruction set.
const Thumb = 1

// The registers with a job of their own.
const SP, LR, PC = 13, 14, 15

// Inst is a decoded instruction. Its Flow takes no account of an IT block around it.
type Inst struct {
	arch.Instruction
	// Conditional says that the encoding has a condition. Then any Flow may also go on to the next instruction.
	Conditional bool
	// Governs is the number of instructions that an IT makes conditional.
	Governs int
	// Memory says that it may load or store.
	Memory bool

	condition uint32
	// effect is set for whatever writes the pc, and for the usual ways to read it.
	effect func(*machine)
}

const always = 14

// Len returns the length of the instruction that begins with the two bytes of code.
func Len(code []byte, pc arch.Addr) int {
	if pc&Thumb != 0 && code[1] < 0xe8 {
		return 2
	}
	return 4
}

// Decode decodes the instruction at the start of code. It fails only if code is too short.
func Decode(code []byte, pc arch.Addr) (Inst, error) {
	if len(code) < 2 || len(code) < Len(code, pc) {
		return Inst{}, io.ErrUnexpectedEOF
	}
	i := Inst{condition: always}
	i.Len = Len(code, pc)
	first := uint32(binary.LittleEndian.Uint16(code))
	switch {
	case pc&Thumb == 0:
		i.decodeARM(binary.LittleEndian.Uint32(code), uint32(pc)+8)
	case i.Len == 2:
		i.decodeNarrow(first, uint32(pc)+4)
	default:
		i.decodeWide(first, uint32(binary.LittleEndian.Uint16(code[2:])), uint32(pc)+4)
	}
	i.Conditional = i.condition < always
	if i.Conditional && i.Flow == arch.Jump {
		i.Flow = arch.Branch
	}
	transfers := i.Flow == arch.Next || i.Flow == arch.Return || i.Flow == arch.IndirectJump
	i.Movable = transfers && !i.PCRelative && i.Governs == 0 && i.Exclusive != arch.StoreExclusive
	return i, nil
}

func bit(word uint32, n int) bool { return word>>n&1 != 0 }

func signExtend(value uint32, bits int) uint32 { return uint32(int32(value<<(32-bits)) >> (32 - bits)) }

// signed applies an instruction's U bit to an offset.
func signed(offset uint32, up bool) uint32 {
	if up {
		return offset
	}
	return -offset
}

func (i *Inst) branch(flow arch.Flow, target uint32) {
	i.Flow, i.Target = flow, arch.Addr(target)
	i.effect = func(m *machine) {
		if flow == arch.Call {
			m.R[LR] = m.next
		}
		m.next = target
	}
}

// exchange is BX or BLX with a register.
func (i *Inst) exchange(rm uint32, links bool) {
	switch {
	case links:
		i.Flow = arch.IndirectCall
	case rm == LR:
		i.Flow = arch.Return
	default:
		i.Flow = arch.IndirectJump
	}
	i.PCRelative = rm == PC
	i.effect = func(m *machine) {
		target := m.R[rm]
		if links {
			m.R[LR] = m.next
		}
		m.next = target
	}
}

// indexing is how a load makes its address of a base and an offset.
type indexing struct{ before, up, writeBack bool }

// loadWord is an LDR that reads or writes the pc.
func (i *Inst) loadWord(rt, rn uint32, mode indexing, offset func(*machine) uint32) {
	if rt == PC {
		i.Flow = returnIf(rn == SP)
	}
	i.effect = func(m *machine) {
		addr := m.R[rn]
		if rn == PC {
			addr &^= 3
		}
		moved := addr + signed(offset(m), mode.up)
		if mode.before {
			addr = moved
		}
		if mode.writeBack {
			m.R[rn] = moved
		}
		m.set(rt, m.load(addr, 4))
	}
}

func constant(value uint32) func(*machine) uint32 { return func(*machine) uint32 { return value } }

// loadMultiple is an LDM whose list has the pc.
func (i *Inst) loadMultiple(rn, list uint32, mode indexing) {
	i.Flow = returnIf(rn == SP)
	i.effect = func(m *machine) { m.loadMultiple(rn, list, mode) }
}

func returnIf(returns bool) arch.Flow {
	if returns {
		return arch.Return
	}
	return arch.IndirectJump
}

// address is ADR.
func (i *Inst) address(rd, value uint32) {
	i.PCRelative = true
	i.effect = func(m *machine) { m.set(rd, value) }
}

func (i *Inst) exclusive(loads bool) {
	i.Exclusive = arch.StoreExclusive
	if loads {
		i.Exclusive = arch.LoadExclusive
	}
}
