//go:build amd64

// Package effect says what a 64-bit instruction does to the general registers and to memory,
// as a few simple operations. It may say that something becomes unknown when it does not,
// but it never leaves out a change. Flags and vector registers are not followed.
package effect

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// Var is a general register by its encoding, FSBase, or a temporary of one instruction.
type Var uint8

// The variables that have names.
const (
	RAX Var = iota
	RCX
	RDX
	RBX
	RSP
	RBP
	RSI
	RDI
	R11    Var = 11
	FSBase Var = 16
	// Registers counts the variables that outlast an instruction, and MaxVars all of them.
	Registers = 17
	MaxVars   = 64
)

// Kind is what an Op does.
type Kind uint8

// The kinds. All but the last three set Dst.
const (
	Constant Kind = iota // Imm
	Unknown
	Copy // A
	Add  // A and B, as are the next five
	Sub
	Xor
	And
	Or
	Mul
	ShiftLeft  // A by Imm
	ShiftRight // likewise, with zeros
	SignExtend // the low Size bytes of A
	Load       // Size bytes at A, with zeros above
	Store      // the low Size bytes of B, at A
	Clobber    // up to Size bytes at A change
	ClobberAll // any memory may change
)

// Op is one step of an instruction.
type Op struct {
	Kind      Kind
	Dst, A, B Var
	Size      uint8
	Imm       uint64
}

// Sets reports whether the operation gives Dst a value.
func (o *Op) Sets() bool { return o.Kind < Store }

// Of returns the operations of the instruction at pc.
func Of(inst *x86.Inst, pc arch.Addr) []Op {
	b := builder{Inst: inst, next: pc + arch.Addr(inst.Len), free: Registers}
	switch {
	case inst.Mode != x86.Mode64:
		b.anything()
	case b.wordSize() == 2 && (inst.Flow == x86.Call || inst.Flow == x86.IndirectCall || inst.Flow == x86.Return):
		b.anything() // AMD's processors move two bytes, and Intel's eight
	case inst.Encoding == x86.Legacy && int(inst.Opcode) < len(integerRules) && integerRules[inst.Opcode] != nil:
		integerRules[inst.Opcode](&b)
	default:
		b.vector()
	}
	return b.ops
}

// Forget returns the operations that make these registers and all memory unknown.
func Forget(regs ...Var) []Op {
	var b builder
	forgets(true, regs...)(&b)
	return b.ops
}

// builder collects the operations of one instruction.
type builder struct {
	*x86.Inst
	next arch.Addr
	ops  []Op
	free Var
}

// compute appends an operation whose result is a new temporary.
func (b *builder) compute(op Op) Var {
	op.Dst = b.free
	b.free++
	b.ops = append(b.ops, op)
	return op.Dst
}

func (b *builder) constant(value int64) Var { return b.compute(Op{Kind: Constant, Imm: uint64(value)}) }

func (b *builder) unknown() Var { return b.compute(Op{Kind: Unknown}) }

func (b *builder) binary(kind Kind, x, y Var) Var { return b.compute(Op{Kind: kind, A: x, B: y}) }

func (b *builder) plus(x Var, delta int64) Var { return b.binary(Add, x, b.constant(delta)) }

func (b *builder) shift(kind Kind, x Var, count uint64) Var {
	return b.compute(Op{Kind: kind, A: x, Imm: count})
}

func (b *builder) low(x Var, size uint8) Var {
	if size == 8 {
		return b.compute(Op{Kind: Copy, A: x})
	}
	return b.binary(And, x, b.constant(1<<(8*size)-1))
}

func (b *builder) set(reg, value Var) { b.ops = append(b.ops, Op{Kind: Copy, Dst: reg, A: value}) }

func (b *builder) forget(regs ...Var) {
	for _, reg := range regs {
		b.ops = append(b.ops, Op{Kind: Unknown, Dst: reg})
	}
}

func (b *builder) clobberAll() { b.ops = append(b.ops, Op{Kind: ClobberAll}) }

func (b *builder) anything() {
	for reg := range Var(Registers) {
		b.forget(reg)
	}
	b.clobberAll()
}

// offset computes the memory operand's address within its segment.
func (b *builder) offset() Var {
	sum := b.constant(int64(b.Disp))
	if b.RIPRelative() {
		sum = b.plus(sum, int64(b.next))
	} else if b.Base != x86.NoReg {
		sum = b.binary(Add, Var(b.Base), sum)
	}
	if b.Index != x86.NoReg {
		sum = b.binary(Add, sum, b.shift(ShiftLeft, Var(b.Index), uint64(b.Scale/2-b.Scale/8)))
	}
	if b.AddressSize {
		return b.low(sum, 4)
	}
	return sum
}

func (b *builder) address() Var {
	switch {
	case b.Segment == x86.PrefixGS || b.ScaledDisplacement() && b.Disp != 0:
		return b.unknown()
	case b.Segment == x86.PrefixFS:
		return b.binary(Add, FSBase, b.offset())
	}
	return b.offset()
}

// place is an operand: memory at the address in v, or else a part of register v.
type place struct {
	v            Var
	size         uint8
	memory, high bool
}

// wordSize is the operand size of most instructions.
func (b *builder) wordSize() uint8 { return uint8(b.OperandWidth()) }

// size is the operand size of an opcode whose low bit chooses between bytes and words.
func (b *builder) size() uint8 { return uint8(b.ElementSize()) }

func (b *builder) register(reg x86.Reg, size uint8) place {
	if size == 1 && reg >= x86.RSP && !b.HasRex() {
		return place{v: Var(reg - x86.RSP), size: 1, high: true}
	}
	return place{v: Var(reg), size: size}
}

func (b *builder) reg(size uint8) place { return b.register(b.Reg(), size) }

func (b *builder) inOpcode(size uint8) place { return b.register(b.OpcodeReg(), size) }

func (b *builder) rm(size uint8) place {
	if b.HasMemory() {
		return place{v: b.address(), size: size, memory: true}
	}
	return b.register(b.RM(), size)
}

// read returns a temporary with the operand's value, and zeros above it.
func (b *builder) read(p place) Var {
	switch {
	case p.memory:
		return b.compute(Op{Kind: Load, A: p.v, Size: p.size})
	case p.high:
		return b.low(b.shift(ShiftRight, p.v, 8), 1)
	}
	return b.low(p.v, p.size)
}

func (b *builder) write(p place, value Var) {
	switch {
	case p.memory:
		b.ops = append(b.ops, Op{Kind: Store, A: p.v, B: value, Size: p.size})
	case p.size >= 4:
		b.set(p.v, b.low(value, p.size))
	default:
		part, mask := b.low(value, p.size), int64(1)<<(8*p.size)-1
		if p.high {
			part, mask = b.shift(ShiftLeft, part, 8), mask<<8
		}
		b.set(p.v, b.binary(Or, part, b.binary(And, p.v, b.constant(^mask))))
	}
}

// change makes an operand unknown. A register may or may not lose its upper half.
func (b *builder) change(p place) {
	if p.memory || p.size != 4 {
		b.write(p, b.unknown())
	} else {
		b.forget(p.v)
	}
}
