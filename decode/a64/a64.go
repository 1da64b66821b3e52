// Package a64 decodes the instructions of 64-bit ARM, as far as a debugger must: their control flow and
// their use of the pc (Arm Architecture Reference Manual for A-profile, C4).
package a64

import (
	"encoding/binary"
	"io"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/a32"
)

// Len is the length of every instruction.
const Len = 4

// LR is the link register. zero is the number that reads as 0.
const LR, zero = 30, 31

// Inst is a decoded instruction.
type Inst struct {
	arch.Instruction
	// Memory says that it may load or store.
	Memory bool
	word   uint32
}

// State is a thread's general registers, but for the stack pointer, and its condition flags.
type State struct {
	X          [31]uint64
	PC, Status uint64
}

// field returns the signed number in some bits of the instruction.
func (i *Inst) field(low, bits int) arch.Addr {
	return arch.Addr(int32(i.word<<(32-low-bits)) >> (32 - bits))
}

func (i *Inst) is(mask, value uint32) bool { return i.word&mask == value }

func (i *Inst) isAddress() bool { return i.is(0x1f000000, 0x10000000) } // ADR, ADRP
func (i *Inst) isLiteral() bool { return i.is(0x3b000000, 0x18000000) }

// Decode decodes the instruction at the start of code. It fails only if code is too short.
func Decode(code []byte, pc arch.Addr) (Inst, error) {
	if len(code) < Len {
		return Inst{}, io.ErrUnexpectedEOF
	}
	i := Inst{word: binary.LittleEndian.Uint32(code)}
	i.Len = Len
	// Loads and stores; SVE and SME; the cache operations.
	i.Memory = i.is(0x0a000000, 0x08000000) || i.is(0x9a000000, 0x80000000) || i.is(0xfff80000, 0xd5080000)
	i.PCRelative = i.isAddress() || i.isLiteral()
	switch {
	case i.is(0xfc000000, 0x14000000):
		i.Flow, i.Target = arch.Jump, pc+4*i.field(0, 26)
	case i.is(0xfc000000, 0x94000000):
		i.Flow, i.Target = arch.Call, pc+4*i.field(0, 26)
	case i.is(0xff000000, 0x54000000), i.is(0x7e000000, 0x34000000): // B.cond, CBZ
		i.Flow, i.Target = arch.Branch, pc+4*i.field(5, 19)
	case i.is(0x7e000000, 0x36000000): // TBZ
		i.Flow, i.Target = arch.Branch, pc+4*i.field(5, 14)
	case i.is(0x7e000000, 0x74000000): // CB<cc>
		i.Flow, i.Target = arch.Branch, pc+4*i.field(5, 9)
	case i.is(0xfe000000, 0xd6000000):
		i.Flow = [...]arch.Flow{arch.IndirectJump, arch.IndirectCall, arch.Return, arch.Irregular}[min(i.word>>21&7, 3)]
	case i.is(0xffe0001f, 0xd4000001):
		i.Flow = arch.Syscall
	case i.is(0xff000000, 0xd4000000), i.is(0xffff0000, 0), i.is(0xff000000, 0x55000000): // exceptions, UDF, RETAASPPC
		i.Flow, i.Traps = arch.Irregular, i.is(0xffe0001f, 0xd4200000)
	case i.is(0x3fe00000, 0x08400000), i.is(0xbfe00000, 0x88600000):
		i.Exclusive = arch.LoadExclusive
	case i.is(0x3fe00000, 0x08000000), i.is(0xbfe00000, 0x88200000):
		i.Exclusive = arch.StoreExclusive
	}
	transfers := i.Flow == arch.Next || i.Flow == arch.Return || i.Flow == arch.IndirectJump
	signsPC := i.is(0xfffffbff, 0xdac1a3fe) || i.word == 0xd50324ff // PACIASPPC, PACM
	i.Movable = transfers && !i.PCRelative && !signsPC && i.Exclusive != arch.StoreExclusive
	return i, nil
}

func (s *State) get(n uint32) uint64 {
	if n == zero {
		return 0
	}
	return s.X[n]
}

func (s *State) set(n uint32, value uint64) {
	if n != zero {
		s.X[n] = value
	}
}

// Execute does the instruction at the pc, if it is a direct branch or call, or gives a general register a value
// that depends on the pc. Otherwise, and if memory cannot be read, it changes nothing and reports false.
func (s *State) Execute(i *Inst, memory arch.Memory) bool {
	rt, next := i.word&31, s.PC+Len
	switch {
	case i.Flow == arch.Call:
		s.X[LR], next = next, uint64(i.Target)
	case i.Flow == arch.Jump:
		next = uint64(i.Target)
	case i.Flow == arch.Branch && !i.is(0x7e000000, 0x74000000):
		if s.takes(i) {
			next = uint64(i.Target)
		}
	case i.isAddress():
		shift := 12 * (i.word >> 31)
		s.set(rt, (s.PC>>shift+uint64(i.field(5, 19))<<2+uint64(i.word>>29&3))<<shift)
	case i.is(0xbf000000, 0x18000000):
		data := make([]byte, 4<<(i.word>>30))
		if memory.Read(arch.Addr(s.PC)+4*i.field(5, 19), data) != nil {
			return false
		}
		s.set(rt, arch.Word(data))
	default:
		return false
	}
	s.PC = next
	return true
}

func (s *State) takes(i *Inst) bool {
	value, ifSet := s.get(i.word&31), i.word>>24&1 != 0
	switch {
	case i.is(0xff000000, 0x54000000):
		return a32.Holds(i.word&15, uint32(s.Status))
	case i.is(0x7e000000, 0x36000000):
		value &= 1 << (i.word>>31<<5 | i.word>>19&31)
	case i.word>>31 == 0:
		value = uint64(uint32(value))
	}
	return (value != 0) == ifSet
}
