//go:build amd64

// Package dataflow tells where each byte that an x86-64 instruction writes comes from.
//
// It describes one execution, so it is exact about what a condition, a mask or a count selects.
// Those, and the registers that form an address, steer the data and are not among its sources.
// The stack pointer's own changes are described; the pc's, and the status of the floating-point units, are not.
package dataflow

import (
	"encoding/binary"
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// Space is a kind of storage.
type Space uint8

// The spaces.
const (
	Memory  Space = iota
	General       // 8 bytes to a register, in the order of their encodings
	Vector        // 64 bytes to a register
	Mask          // 8 bytes to an opmask register
	Flags         // a byte to each status flag, in the order of FlagBits
)

// FlagBits are the places in rflags of the carry, parity, adjust, zero, sign and overflow flags.
var FlagBits = [...]int{0, 2, 4, 6, 7, 11}

// Span is some bytes of a space.
type Span struct {
	Space      Space
	Start, Len uint64
}

// InMemory returns the span of a range of addresses.
func InMemory(r arch.Range) Span { return Span{Memory, uint64(r.Start), r.Len()} }

// InGeneral returns the low bytes of a general register.
func InGeneral(r x86.Reg, size uint64) Span { return Span{General, 8 * uint64(r), size} }

// InVector returns the low bytes of a vector register.
func InVector(n int, size uint64) Span { return Span{Vector, 64 * uint64(n), size} }

// End is just past the span.
func (s Span) End() uint64 { return s.Start + s.Len }

// Part returns size bytes at an offset in the span.
func (s Span) Part(offset, size uint64) Span { return Span{s.Space, s.Start + offset, size} }

// Intersect returns the bytes that two spans share. Its Len is 0 if there are none.
func (s Span) Intersect(other Span) Span {
	start, end := max(s.Start, other.Start), min(s.End(), other.End())
	if s.Space != other.Space || start >= end {
		return Span{}
	}
	return Span{s.Space, start, end - start}
}

var generalNames = [...]string{"rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"}

// String names the register, or gives the address.
func (s Span) String() string {
	switch s.Space {
	case General:
		return generalNames[s.Start/8]
	case Vector:
		reach := s.Start%64 + s.Len - 1
		return fmt.Sprintf("%cmm%d", "xyzz"[min(reach/16, 3)], s.Start/64)
	case Mask:
		return fmt.Sprint("k", s.Start/8)
	case Flags:
		return "eflags"
	}
	return arch.Addr(s.Start).String()
}

// Kind says how written bytes came to be.
type Kind uint8

// The kinds.
const (
	Copy     Kind = iota // they are those of From[0], repeated if that is shorter
	Computed             // they depend on nothing but From
	Constant             // they depend on nothing but the instruction and its address
	Outside              // the kernel or the processor gave them, as with syscall and rdtsc
	Unknown              // the table does not tell, and they may not have been written at all
)

// Write is a part of what an instruction does. From is as it was before the instruction.
type Write struct {
	To   Span
	Kind Kind
	From []Span
}

// Source returns where some bytes of a Copy were, as far as that is one span: it may be shorter than they are.
func (w *Write) Source(part Span) Span {
	from := w.From[0]
	offset := (part.Start - w.To.Start) % from.Len
	return from.Part(offset, min(part.Len, from.Len-offset))
}

// State is a thread before an instruction.
type State struct {
	Registers *arch.Registers
	// Read gives the vector, opmask or memory bytes that steer an instruction. Few ask. It reports whether they are known.
	Read func(Span, []byte) bool
}

// Writes returns all that the instruction at the state's pc writes, in spans that do not overlap unless
// they are Unknown. Its bytes are code. A repeated one is taken from where it stands to its end.
func Writes(inst *x86.Inst, code []byte, state State) []Write {
	b := &builder{Inst: inst, State: state, vector: inst.Vector(code)}
	rule := lookUp(inst, b.vector.Prefix)
	if rule != nil && inst.Mode == x86.Mode64 {
		rule(b)
	}
	if rule == nil || b.failed || inst.Mode != x86.Mode64 {
		b.writes = nil
		anything(b)
	}
	return b.writes
}

// A rule describes one family of instructions to a builder.
type rule func(*builder)

func lookUp(inst *x86.Inst, prefix byte) rule {
	key := key{inst.Opcode, prefix}
	switch {
	case inst.Encoding == x86.Legacy && integerRules[inst.Opcode] != nil:
		return integerRules[inst.Opcode]
	case inst.Encoding == x86.XOP || inst.Encoding == x86.REX2:
		return nil
	case (inst.Encoding == x86.VEX2 || inst.Encoding == x86.VEX3) && scalarVEXRules[key] != nil:
		return scalarVEXRules[key]
	case inst.Encoding == x86.EVEX && evexRules[key] != nil:
		return evexRules[key]
	}
	return vectorRules[key]
}

// key is an opcode, and the prefix that completes it.
type key struct {
	opcode x86.Opcode
	prefix byte
}

// builder gathers the writes of one instruction.
type builder struct {
	*x86.Inst
	State
	vector x86.Vector
	writes []Write
	// failed says that the rule does not cover this form after all.
	failed bool
}

func (b *builder) add(kind Kind, to Span, from ...Span) {
	if kind == Computed && len(from) == 0 {
		kind = Constant
	}
	if to.Len > 0 {
		b.writes = append(b.writes, Write{to, kind, from})
	}
}

// memory returns the ModRM operand. EVEX's short displacement counts in units of its size.
func (b *builder) memory(size uint64) Span {
	scaled := *b.Inst
	if b.ScaledDisplacement() {
		scaled.Disp *= int32(size)
	}
	return Span{Memory, uint64(scaled.Address(b.Registers)), size}
}

// bytes returns the contents of a span that steers the instruction.
func (b *builder) bytes(s Span) []byte {
	if s.Space == General {
		word := binary.LittleEndian.AppendUint64(nil, *b.Registers.General(int(s.Start / 8)))
		return word[s.Start%8:][:s.Len]
	}
	contents := make([]byte, s.Len)
	if b.Read == nil || !b.Read(s, contents) {
		b.failed = true
	}
	return contents
}

// value is bytes, for up to 8 of them.
func (b *builder) value(s Span) uint64 { return uint64(arch.Word(b.bytes(s))) }

// anything covers all that an instruction with no rule could write, but for wide stores such as xsave's.
func anything(b *builder) {
	b.add(Unknown, allFlags)
	named := []int{int(x86.RAX), int(x86.RCX), int(x86.RDX), int(x86.RBX), b.vector.VVVV}
	if b.HasModRM {
		named = append(named, b.vector.Reg)
	}
	if b.HasModRM && !b.HasMemory() {
		named = append(named, b.vector.RM)
	}
	if !b.HasModRM {
		named = append(named, int(b.OpcodeReg()), int(x86.RSP), int(x86.RBP), int(x86.RSI), int(x86.RDI))
	}
	for _, n := range named {
		if n >= 0 {
			b.add(Unknown, InGeneral(x86.Reg(n&15), 8))
			b.add(Unknown, InVector(n, 64))
			b.add(Unknown, inMask(n))
		}
	}
	accessed, _ := b.Accesses(nil, b.Registers)
	for _, r := range accessed {
		b.add(Unknown, InMemory(r))
	}
}
