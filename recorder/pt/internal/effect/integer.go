//go:build amd64

package effect

import "github.com/backstep-dev/backstep/decode/x86"

type rule = func(*builder)

type opcodes = []x86.Opcode

func span(first, last x86.Opcode) (all opcodes) {
	for opcode := first; opcode <= last; opcode++ {
		all = append(all, opcode)
	}
	return all
}

// integerRules covers the one-byte map, and the instructions of map 0F that are not vector ones.
var integerRules = func() (rules [0x200]rule) {
	for _, row := range []struct {
		opcodes opcodes
		rule    rule
	}{
		{append(span(0, 0x10f), 0x1a1, 0x1a9, 0x1aa, 0x1b2, 0x1b4, 0x1b5), (*builder).anything}, // unless a later row knows better
		{span(0x120, 0x127), (*builder).anything},
		{span(0x130, 0x13f), (*builder).anything},
		{append(span(0x70, 0x7f), 0x84, 0x85, 0x9b, 0x9e, 0xa8, 0xa9, 0xe3, 0xe9, 0xeb, 0xf5, 0xf8, 0xf9, 0xfc, 0xfd), nothing},
		{append(span(0x180, 0x18f), 0x10d, 0x118, 0x119, 0x11c, 0x11f, 0x1a3), nothing},
		{opcodes{0x80, 0x81, 0x83}, func(b *builder) { b.arithmetic(b.Digit(), b.rm(b.size()), b.constant(b.Imm)) }},
		{opcodes{0x88, 0x89}, func(b *builder) { b.write(b.rm(b.size()), b.read(b.reg(b.size()))) }},
		{opcodes{0x8a, 0x8b}, func(b *builder) { b.write(b.reg(b.size()), b.read(b.rm(b.size()))) }},
		{opcodes{0xc6, 0xc7}, (*builder).moveImmediate},
		{span(0xb0, 0xb7), func(b *builder) { b.write(b.inOpcode(1), b.constant(b.Imm)) }},
		{span(0xb8, 0xbf), func(b *builder) { b.write(b.inOpcode(b.wordSize()), b.constant(b.Imm)) }},
		{opcodes{0x8d}, func(b *builder) { b.write(b.reg(b.wordSize()), b.offset()) }},
		{opcodes{0x1b6, 0x1b7}, func(b *builder) { b.write(b.reg(b.wordSize()), b.read(b.rm(uint8(b.Opcode&1+1)))) }},
		{opcodes{0x1be, 0x1bf}, func(b *builder) { b.extend(b.reg(b.wordSize()), b.rm(uint8(b.Opcode&1+1))) }},
		{opcodes{0x63}, func(b *builder) { b.extend(b.reg(b.wordSize()), b.rm(min(4, b.wordSize()))) }},
		{opcodes{0x98}, func(b *builder) { b.extend(place{size: b.wordSize()}, place{size: b.wordSize() / 2}) }},
		{opcodes{0x86, 0x87}, func(b *builder) { b.exchange(b.rm(b.size()), b.reg(b.size())) }},
		{span(0x90, 0x97), (*builder).exchangeWithRAX},
		{opcodes{0x69, 0x6b}, func(b *builder) { b.multiply(b.constant(b.Imm)) }},
		{opcodes{0x1af}, func(b *builder) { b.multiply(Var(b.Reg())) }},
		{opcodes{0xc0, 0xc1, 0xd0, 0xd1}, (*builder).shiftByConstant},
		{opcodes{0xf6, 0xf7}, (*builder).group3},
		{opcodes{0xfe, 0xff}, (*builder).group5},

		{span(0x50, 0x57), func(b *builder) { b.push(b.read(b.inOpcode(8))) }},
		{opcodes{0x68, 0x6a}, func(b *builder) { b.push(b.constant(b.Imm)) }},
		{opcodes{0x9c, 0x1a0, 0x1a8}, func(b *builder) { b.push(b.unknown()) }},
		{opcodes{0xe8}, func(b *builder) { b.push(b.constant(int64(b.next))) }},
		{span(0x58, 0x5f), func(b *builder) { b.write(b.inOpcode(b.stackSize()), b.pop()) }},
		{opcodes{0x8f}, func(b *builder) { value := b.pop(); b.write(b.rm(b.stackSize()), value) }},
		{opcodes{0x9d}, func(b *builder) { b.pop() }},
		{opcodes{0xc9}, func(b *builder) { b.set(RSP, RBP); b.write(place{v: RBP, size: b.stackSize()}, b.pop()) }},
		{opcodes{0xc2, 0xc3}, func(b *builder) { b.set(RSP, b.plus(RSP, 8+int64(uint16(b.Imm)))) }},

		{opcodes{0xd2, 0xd3}, func(b *builder) { b.change(b.rm(b.size())) }},
		{span(0x190, 0x19f), func(b *builder) { b.change(b.rm(1)) }},
		{opcodes{0x8c, 0x1a4, 0x1a5, 0x1ac, 0x1ad, 0x1ba}, func(b *builder) { b.change(b.rm(b.wordSize())) }},
		{append(span(0x140, 0x14f), 0x102, 0x103, 0x1b8, 0x1bc, 0x1bd), func(b *builder) { b.forget(Var(b.Reg())) }},
		{span(0x1c8, 0x1cf), func(b *builder) { b.change(b.inOpcode(8)) }},
		{opcodes{0x1b0, 0x1b1}, func(b *builder) { b.change(b.rm(b.size())); b.forget(RAX) }},
		{opcodes{0x1c0, 0x1c1}, func(b *builder) { b.change(b.rm(b.size())); b.change(b.reg(b.size())) }},
		{opcodes{0x1ab, 0x1b3, 0x1bb, 0x1c7}, (*builder).changeFar},
		{opcodes{0x11e}, (*builder).readShadowStack},
		{opcodes{0x1ae}, (*builder).group15},
		{span(0xd8, 0xdf), (*builder).x87},

		{opcodes{0x99}, forgets(false, RDX)},
		{opcodes{0x9f, 0xa0, 0xa1, 0xd7}, forgets(false, RAX)},
		{span(0xe0, 0xe2), forgets(false, RCX)},
		{opcodes{0xa2, 0xa3}, forgets(true)},
		{opcodes{0xa4, 0xa5, 0xaa, 0xab}, forgets(true, RCX, RSI, RDI)},
		{opcodes{0xa6, 0xa7, 0xac, 0xad, 0xae, 0xaf}, forgets(false, RAX, RCX, RSI, RDI)},
		{opcodes{0x131, 0x133}, forgets(false, RAX, RDX)},
		{opcodes{0x1a2}, forgets(false, RAX, RBX, RCX, RDX)},
		{opcodes{0x101}, forgets(true, RAX, RCX, RDX)},
		{opcodes{0x105}, forgets(true, RAX, RCX, R11, FSBase)},
	} {
		for _, opcode := range row.opcodes {
			rules[opcode] = row.rule
		}
	}
	for opcode := range x86.Opcode(0x40) {
		if opcode&7 < 6 {
			rules[opcode] = (*builder).basicArithmetic
		}
	}
	return rules
}()

func nothing(*builder) {}

func forgets(memory bool, regs ...Var) rule {
	return func(b *builder) {
		b.forget(regs...)
		if memory {
			b.clobberAll()
		}
	}
}

// arithmeticKinds are add, or, adc, sbb, and, sub and xor. The eighth, cmp, changes nothing.
var arithmeticKinds = []Kind{Add, Or, Unknown, Unknown, And, Sub, Xor}

func (b *builder) arithmetic(operation int, to place, operand Var) {
	if old := b.read(to); operation < len(arithmeticKinds) {
		b.write(to, b.binary(arithmeticKinds[operation], old, operand))
	}
}

func (b *builder) basicArithmetic() {
	operation, size := int(b.Opcode>>3), b.size()
	if b.Opcode&4 != 0 {
		b.arithmetic(operation, place{v: RAX, size: size}, b.constant(b.Imm))
		return
	}
	to, from := b.rm(size), b.reg(size)
	if b.Opcode&2 != 0 {
		to, from = from, to
	}
	if to == from && (operation == 5 || operation == 6) { // sub or xor of itself
		b.write(to, b.constant(0))
		return
	}
	b.arithmetic(operation, to, b.read(from))
}

func (b *builder) moveImmediate() {
	if b.Digit() != 0 { // xbegin and xabort
		b.forget(RAX)
		return
	}
	b.write(b.rm(b.size()), b.constant(b.Imm))
}

func (b *builder) extend(to, from place) {
	b.write(to, b.compute(Op{Kind: SignExtend, A: b.read(from), Size: from.size}))
}

func (b *builder) exchange(x, y place) {
	oldX, oldY := b.read(x), b.read(y)
	b.write(x, oldY)
	b.write(y, oldX)
}

func (b *builder) exchangeWithRAX() {
	switch other := b.inOpcode(b.wordSize()); {
	case other.v == RAX: // nop
	case b.Opcode == 0x90 && b.Repeat != 0: // pause on Intel, and an exchange on AMD
		b.forget(other.v, RAX)
	default:
		b.exchange(other, place{v: RAX, size: other.size})
	}
}

func (b *builder) multiply(factor Var) {
	b.write(b.reg(b.wordSize()), b.binary(Mul, b.read(b.rm(b.wordSize())), factor))
}

func (b *builder) shiftByConstant() {
	const shl, shr = 4, 5
	operand, count := b.rm(b.size()), uint64(b.Imm)&63
	if b.Opcode >= 0xd0 {
		count = 1
	} else if operand.size < 8 {
		count &= 31
	}
	if kind, ok := map[int]Kind{shl: ShiftLeft, shr: ShiftRight}[b.Digit()]; ok && count != 0 {
		b.write(operand, b.shift(kind, b.read(operand), count))
	} else {
		b.change(operand)
	}
}

func (b *builder) group3() {
	const not, neg = 2, 3
	switch operand := b.rm(b.size()); {
	case b.Digit() == not:
		b.write(operand, b.binary(Xor, b.read(operand), b.constant(-1)))
	case b.Digit() == neg:
		b.write(operand, b.binary(Sub, b.constant(0), b.read(operand)))
	case b.Digit() > neg: // mul and div
		b.forget(RAX, RDX)
	}
}

func (b *builder) group5() {
	const dec, push = 1, 6
	switch {
	case b.Digit() <= dec:
		b.arithmetic(0, b.rm(b.size()), b.constant(1-2*int64(b.Digit())))
	case b.Flow == x86.IndirectCall:
		b.push(b.constant(int64(b.next)))
	case b.Digit() == push:
		b.push(b.read(b.rm(b.stackSize())))
	case b.Flow != x86.IndirectJump:
		b.anything()
	}
}

func (b *builder) stackSize() uint8 {
	if b.wordSize() == 2 {
		return 2
	}
	return 8
}

func (b *builder) push(value Var) {
	b.set(RSP, b.plus(RSP, -int64(b.stackSize())))
	b.write(place{v: RSP, size: b.stackSize(), memory: true}, value)
}

func (b *builder) pop() Var {
	value := b.read(place{v: RSP, size: b.stackSize(), memory: true})
	b.set(RSP, b.plus(RSP, int64(b.stackSize())))
	return value
}

// changeFar is for bit strings, cmpxchg16b and xsavec, which reach beyond a word; and for their register forms.
func (b *builder) changeFar() {
	if !b.HasMemory() {
		b.forget(Var(b.RM()))
		return
	}
	b.forget(RAX, RDX)
	b.clobberAll()
}

func (b *builder) readShadowStack() {
	if b.Digit() == 1 && !b.HasMemory() { // the rest are endbr64 and nops
		b.forget(Var(b.RM()))
	}
}

func (b *builder) group15() {
	const fxsave, stmxcsr, xsave, xsaveopt = 0, 3, 4, 6
	switch digit := b.Digit(); {
	case !b.HasMemory() && b.Repeat != 0:
		b.forget(Var(b.RM()), FSBase)
	case b.HasMemory() && digit == stmxcsr:
		b.clobber(4)
	case b.HasMemory() && (digit == fxsave || digit == xsave || digit == xsaveopt):
		b.clobberAll()
	}
}

func (b *builder) x87() {
	const fnstswAX, saveState, stateSize, longestNumber = 0xe0, 6, 108, 10
	switch {
	case b.Opcode == 0xdf && b.ModRM == fnstswAX:
		b.forget(RAX)
	case !b.HasMemory() || b.Opcode&1 == 0 || b.Digit() == 0:
	case b.Digit() == saveState:
		b.clobber(stateSize)
	default:
		b.clobber(longestNumber)
	}
}
