package a32

import (
	"math/bits"

	"github.com/backstep-dev/backstep/arch"
)

// State is a thread's general registers and its status register.
type State struct {
	R    [16]uint32
	CPSR uint32
}

// Fields of the CPSR.
const (
	ThumbFlag = 1 << 5
	ITMask    = 0x3f<<10 | 3<<25
)

// CodePC returns the pc, with its Thumb bit.
func (s *State) CodePC() arch.Addr { return arch.Addr(s.R[PC] | s.CPSR/ThumbFlag&Thumb) }

func (s *State) itState() uint32 { return s.CPSR>>8&0xfc | s.CPSR>>25&3 }

// Governed returns the number of instructions that are left of an IT block, with the one at the pc.
func (s *State) Governed() int { return max(0, 4-bits.TrailingZeros32(s.itState())) }

// Skips reports whether the instruction at the pc fails its condition.
func (s *State) Skips(i *Inst) bool {
	condition := i.condition
	if s.Governed() > 0 {
		condition = s.itState() >> 4
	}
	return !Holds(condition, s.CPSR)
}

// Holds reports whether a condition code holds of a status register. 64-bit ARM has the same ones.
func Holds(condition, status uint32) bool {
	n, z, c, v := bit(status, 31), bit(status, 30), bit(status, 29), bit(status, 28)
	holds := [...]bool{z, c, n, v, c && !z, n == v, n == v && !z, true}[condition>>1]
	return holds != (bit(condition, 0) && condition < always)
}

// Execute returns the state after the instruction at the pc. It can do those that are skipped, those that write
// the pc, and the usual ones that read it. It reports false for any other, and if memory cannot be read.
func (s *State) Execute(i *Inst, memory arch.Memory) (State, bool) {
	m := machine{State: *s, memory: memory, next: uint32(s.CodePC()) + uint32(i.Len)}
	m.R[PC] += 8 >> (s.CodePC() & Thumb)
	switch {
	case s.Skips(i):
	case i.effect == nil:
		return *s, false
	default:
		i.effect(&m)
	}
	it := uint32(0)
	if s.Governed() > 1 {
		it = s.itState()&0xe0 | s.itState()<<1&0x1f
	}
	m.R[PC] = m.next &^ Thumb
	m.CPSR = s.CPSR&^(ITMask|ThumbFlag) | it&0xfc<<8 | it&3<<25 | m.next&Thumb*ThumbFlag
	return m.State, !m.failed
}

// machine is a State in the middle of an instruction.
type machine struct {
	State
	memory arch.Memory
	next   uint32
	failed bool
}

func (m *machine) set(n, value uint32) {
	if n == PC {
		m.next = value
	} else {
		m.R[n] = value
	}
}

func (m *machine) load(addr, size uint32) uint32 {
	data := make([]byte, size)
	if m.memory.Read(arch.Addr(addr), data) != nil {
		m.failed = true
	}
	return uint32(arch.Word(data))
}

func (m *machine) loadMultiple(rn, list uint32, mode indexing) {
	end := m.R[rn] + signed(4*uint32(bits.OnesCount32(list)), mode.up)
	addr := m.R[rn]
	if !mode.up {
		addr = end
	}
	if mode.before == mode.up {
		addr += 4
	}
	if mode.writeBack {
		m.R[rn] = end
	}
	for ; list != 0; list, addr = list&(list-1), addr+4 {
		m.set(uint32(bits.TrailingZeros32(list)), m.load(addr, 4))
	}
}

func (m *machine) carry() uint32 { return m.CPSR >> 29 & 1 }

// shifted returns the operand of an ARM instruction that is a register, shifted by a constant.
func (m *machine) shifted(w uint32) uint32 {
	const left, right, arithmetic = 0, 1, 2
	value, count := m.R[w&15], w>>7&31
	switch kind := w >> 5 & 3; {
	case kind == left:
		return value << count
	case kind == right:
		return value >> ((count-1)&31 + 1)
	case kind == arithmetic:
		return uint32(int32(value) >> ((count - 1) & 31) >> 1)
	case count == 0: // RRX
		return m.carry()<<31 | value>>1
	}
	return bits.RotateLeft32(value, -int(count))
}
