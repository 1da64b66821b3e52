//go:build amd64

package dataflow

import "github.com/backstep-dev/backstep/decode/x86"

// integerRules are those of the instructions with no vector prefix that use no vector.
var integerRules = func() map[x86.Opcode]rule {
	whole := func(r x86.Reg) Span { return InGeneral(r, 8) }
	rules := map[x86.Opcode]rule{
		0x63: func(b *builder) { b.extend(b.reg(b.OperandWidth()), b.rm(min(b.OperandWidth(), 4)), true) },
		0x8d: loadAddress,
		0x8f: popToRM,
		0x98: func(b *builder) {
			b.extend(InGeneral(x86.RAX, b.OperandWidth()), InGeneral(x86.RAX, b.OperandWidth()/2), true)
		},
		0x99: func(b *builder) {
			b.set(Computed, InGeneral(x86.RDX, b.OperandWidth()), whole(x86.RAX).Part(b.OperandWidth()-1, 1))
		},
		0x9c:  func(b *builder) { b.push(Computed, b.stackWord(), allFlags) },
		0x9e:  func(b *builder) { b.add(Computed, allFlags.Part(0, overflow), whole(x86.RAX).Part(1, 1)) },
		0x9f:  func(b *builder) { b.add(Computed, whole(x86.RAX).Part(1, 1), allFlags) },
		0xc9:  leave,
		0xe8:  func(b *builder) { b.push(Constant, 8) },
		0xf5:  func(b *builder) { b.add(Computed, flag(carry), flag(carry)) },
		0x101: systemGroup,
		0x105: outside(whole(x86.RAX), whole(x86.RCX), whole(x86.R11)),
		0x131: outside(whole(x86.RAX), whole(x86.RDX)),
		0x1a2: outside(whole(x86.RAX), whole(x86.RBX), whole(x86.RCX), whole(x86.RDX)),
		0x1a3: func(b *builder) { b.bitTest(false, b.reg(b.OperandWidth())) },
		0x1ae: stateGroup,
		0x1af: func(b *builder) {
			size := b.OperandWidth()
			b.computeWithSomeFlags(b.reg(size), productFlags, b.reg(size), b.rm(size))
		},
		0x1b8: func(b *builder) { b.compute(b.reg(b.OperandWidth()), b.rm(b.OperandWidth())) }, // popcnt
		0x1ba: func(b *builder) { b.bitTest(b.Digit() > 4) },
		0x1c3: func(b *builder) { b.add(Copy, b.rm(b.OperandWidth()), b.reg(b.OperandWidth())) },
		0x1c7: compareAndExchangeGroup,
		0xcd:  outside(whole(x86.RAX)),
	}
	each := func(r rule, opcodes ...x86.Opcode) {
		for _, opcode := range opcodes {
			rules[opcode] = r
		}
	}
	span := func(r rule, first, count x86.Opcode) {
		for n := range count {
			rules[first+n] = r
		}
	}
	for operation := range 8 {
		first := x86.Opcode(8 * operation)
		span(func(b *builder) { b.arithmetic(operation, b.rm(b.ElementSize()), b.reg(b.ElementSize())) }, first, 2)
		span(func(b *builder) { b.arithmetic(operation, b.reg(b.ElementSize()), b.rm(b.ElementSize())) }, first+2, 2)
		span(func(b *builder) { b.arithmeticWithConstant(operation, InGeneral(x86.RAX, b.ElementSize())) }, first+4, 2)
	}
	each(func(b *builder) { b.arithmeticWithConstant(b.Digit(), b.rm(b.ElementSize())) }, 0x80, 0x81, 0x83)
	span(func(b *builder) { b.push(Copy, b.stackWord(), InGeneral(b.OpcodeReg(), b.stackWord())) }, 0x50, 8)
	span(func(b *builder) { b.pop(InGeneral(b.OpcodeReg(), b.stackWord())) }, 0x58, 8)
	each(func(b *builder) { b.push(Constant, b.stackWord()) }, 0x68, 0x6a)
	each(func(b *builder) {
		b.computeWithSomeFlags(b.reg(b.OperandWidth()), productFlags, b.rm(b.OperandWidth()))
	}, 0x69, 0x6b)
	span(func(b *builder) { b.someFlags(logicFlags, b.rm(b.ElementSize()), b.reg(b.ElementSize())) }, 0x84, 2)
	span(func(b *builder) { b.exchange(b.rm(b.ElementSize()), b.reg(b.ElementSize())) }, 0x86, 2)
	span(func(b *builder) { b.set(Copy, b.rm(b.ElementSize()), b.reg(b.ElementSize())) }, 0x88, 2)
	span(func(b *builder) { b.set(Copy, b.reg(b.ElementSize()), b.rm(b.ElementSize())) }, 0x8a, 2)
	span(exchangeWithAccumulator, 0x90, 8)
	span(moveAbsolute, 0xa0, 4)
	span(stringOperation, 0xa4, 4)
	span(func(b *builder) { b.someFlags(logicFlags, InGeneral(x86.RAX, b.ElementSize())) }, 0xa8, 2)
	span(stringOperation, 0xaa, 6)
	span(func(b *builder) { b.set(Constant, b.general(b.OpcodeReg(), 1)) }, 0xb0, 8)
	span(func(b *builder) { b.set(Constant, b.general(b.OpcodeReg(), b.OperandWidth())) }, 0xb8, 8)
	each(shiftGroup, 0xc0, 0xc1, 0xd0, 0xd1, 0xd2, 0xd3)
	span(func(b *builder) { b.add(Computed, stackPointer, stackPointer) }, 0xc2, 2)
	span(moveImmediate, 0xc6, 2)
	span(x87, 0xd8, 8)
	span(func(b *builder) { b.add(Computed, whole(x86.RCX), whole(x86.RCX)) }, 0xe0, 3)
	span(unaryGroup, 0xf6, 2)
	span(func(b *builder) { b.add(Constant, flag(carry)) }, 0xf8, 2)
	span(incrementGroup, 0xfe, 2)
	span(nothing, 0x70, 16)
	span(nothing, 0x180, 16)
	span(nothing, 0x118, 8) // prefetches, long nops and endbr
	each(nothing, 0x9b, 0xcc, 0xe3, 0xe9, 0xeb, 0xf4, 0xfc, 0xfd, 0x10b, 0x10d)
	span(conditionalMove, 0x140, 16)
	span(func(b *builder) { b.set(Computed, b.rm(1), conditionFlags[b.Condition()>>1]...) }, 0x190, 16)
	each(doubleShift, 0x1a4, 0x1a5, 0x1ac, 0x1ad)
	each(func(b *builder) { b.bitTest(true, b.reg(b.OperandWidth())) }, 0x1ab, 0x1b3, 0x1bb)
	span(compareAndExchange, 0x1b0, 2)
	each(func(b *builder) { b.extend(b.reg(b.OperandWidth()), b.rm(1+uint64(b.Opcode&1)), b.Opcode&8 != 0) }, 0x1b6, 0x1b7, 0x1be, 0x1bf)
	span(bitScan, 0x1bc, 2)
	span(exchangeAndAdd, 0x1c0, 2)
	span(byteSwap, 0x1c8, 8)
	span(swapOrChecksum, 0x2f0, 2)
	return rules
}()

// scalarVEXRules are the instructions with a VEX prefix that work on general and opmask registers.
var scalarVEXRules = func() map[key]rule {
	width := func(b *builder) uint64 { return b.OperandWidth() }
	extra := func(b *builder) Span { return InGeneral(b.VVVV(), width(b)) }
	combine := func(defined ...uint64) rule {
		return func(b *builder) { b.computeWithSomeFlags(b.reg(width(b)), defined, b.rm(width(b)), extra(b)) }
	}
	combineQuietly := func(b *builder) { b.set(Computed, b.reg(width(b)), b.rm(width(b)), extra(b)) }
	shift := func(operation int) rule {
		return func(b *builder) {
			by := InGeneral(b.VVVV(), 1)
			b.shiftBy(operation, b.reg(width(b)), b.rm(width(b)), shiftCount(b.value(by), width(b)), by)
		}
	}
	rules := map[key]rule{
		{0x2f2, 0}: combine(carry, zero, sign, overflow), // andn
		{0x2f3, 0}: func(b *builder) {
			b.computeWithSomeFlags(extra(b), []uint64{carry, zero, sign, overflow}, b.rm(width(b)))
		},
		{0x2f5, 0}:    combine(carry, zero, sign, overflow), // bzhi
		{0x2f5, 0xf2}: combineQuietly,                       // pdep
		{0x2f5, 0xf3}: combineQuietly,                       // pext
		{0x2f6, 0xf2}: func(b *builder) { // mulx
			from := []Span{InGeneral(x86.RDX, width(b)), b.rm(width(b))}
			b.set(Computed, b.reg(width(b)), from...)
			if b.VVVV() != b.Reg() {
				b.set(Computed, extra(b), from...)
			}
		},
		{0x2f7, 0}:    combine(carry, zero, overflow), // bextr
		{0x2f7, 0x66}: shift(opShl),
		{0x2f7, 0xf2}: shift(opShr),
		{0x2f7, 0xf3}: shift(opSar),
		{0x3f0, 0xf2}: func(b *builder) {
			b.shiftBy(opRor, b.reg(width(b)), b.rm(width(b)), shiftCount(uint64(b.Imm), width(b)))
		},
		{0x177, 0}: zeroVectors,
		{0x1ae, 0}: stateGroup,
	}
	addMaskRules(rules)
	return rules
}()
