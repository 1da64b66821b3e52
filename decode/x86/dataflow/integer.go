//go:build amd64

package dataflow

import "github.com/backstep-dev/backstep/decode/x86"

// The flags, as offsets in their space.
const (
	carry = iota
	parity
	adjust
	zero
	sign
	overflow
)

var allFlags = Span{Flags, 0, uint64(len(FlagBits))}

func flag(n uint64) Span { return allFlags.Part(n, 1) }

// conditionFlags has those that each pair of condition codes tests.
var conditionFlags = [8][]Span{
	{flag(overflow)}, {flag(carry)}, {flag(zero)}, {flag(carry), flag(zero)},
	{flag(sign)}, {flag(parity)}, {flag(sign), flag(overflow)}, {flag(zero), flag(sign), flag(overflow)},
}

// Tested returns the flags that a conditional instruction tests.
func Tested(inst *x86.Inst) []Span { return conditionFlags[inst.Condition()>>1] }

func (b *builder) conditionHolds() bool {
	set := func(n int) bool { return b.Registers.Eflags>>FlagBits[n]&1 != 0 }
	less := set(sign) != set(overflow)
	holds := [8]bool{set(overflow), set(carry), set(zero), set(carry) || set(zero), set(sign), set(parity), less, less || set(zero)}
	return holds[b.Condition()>>1] != (b.Condition()&1 != 0)
}

func (b *builder) general(r x86.Reg, size uint64) Span {
	if size == 1 && r >= x86.RSP && !b.HasRex() { // ah, ch, dh or bh
		return InGeneral(r-x86.RSP, 2).Part(1, 1)
	}
	return InGeneral(r, size)
}

func (b *builder) reg(size uint64) Span { return b.general(b.Reg(), size) }

func (b *builder) rm(size uint64) Span {
	if b.HasMemory() {
		return b.memory(size)
	}
	return b.general(b.RM(), size)
}

// clearAbove follows a write to an integer operand: one of 32 bits clears the rest of its register.
func (b *builder) clearAbove(to Span) {
	if to.Space == General && to.Len == 4 {
		b.add(Constant, to.Part(4, 4))
	}
}

// set writes a whole integer operand.
func (b *builder) set(kind Kind, to Span, from ...Span) {
	b.add(kind, to, from...)
	b.clearAbove(to)
}

// compute writes an operand and the flags.
func (b *builder) compute(to Span, from ...Span) {
	b.set(Computed, to, from...)
	b.add(Computed, allFlags, from...)
}

// computeWithSomeFlags is for an instruction that leaves flags undefined, and so perhaps as they were.
func (b *builder) computeWithSomeFlags(to Span, defined []uint64, from ...Span) {
	b.set(Computed, to, from...)
	b.someFlags(defined, from...)
}

func (b *builder) someFlags(defined []uint64, from ...Span) {
	var isDefined [len(FlagBits)]bool
	for _, n := range defined {
		isDefined[n] = true
	}
	for n, known := range isDefined {
		if known {
			b.add(Computed, flag(uint64(n)), from...)
		} else {
			b.add(Unknown, flag(uint64(n)))
		}
	}
}

var (
	logicFlags   = []uint64{carry, parity, zero, sign, overflow}
	productFlags = []uint64{carry, overflow}
)

// extend writes an operand from a narrower one.
func (b *builder) extend(to, from Span, signed bool) {
	b.add(Copy, to.Part(0, from.Len), from)
	if above := to.Part(from.Len, to.Len-from.Len); signed {
		b.add(Computed, above, from.Part(from.Len-1, 1))
	} else {
		b.add(Constant, above)
	}
	b.clearAbove(to)
}

// The operations of the arithmetic group, by their digit.
const (
	opAdd = iota
	opOr
	opAdc
	opSbb
	opAnd
	opSub
	opXor
	opCmp
)

func (b *builder) arithmetic(operation int, to, from Span) {
	switch same := to == from; {
	case operation == opCmp:
		b.add(Computed, allFlags, to, from)
	case operation == opSbb && same:
		b.compute(to, flag(carry))
	case operation == opAdc || operation == opSbb:
		b.compute(to, to, from, flag(carry))
	case (operation == opSub || operation == opXor) && same:
		b.computeWithSomeFlags(to, logicFlags)
	case (operation == opOr || operation == opAnd) && same:
		b.set(Copy, to, to)
		b.someFlags(logicFlags, to)
	case operation == opAdd || operation == opSub:
		b.compute(to, to, from)
	default:
		b.computeWithSomeFlags(to, logicFlags, to, from)
	}
}

func (b *builder) arithmeticWithConstant(operation int, to Span) {
	switch operation {
	case opCmp:
		b.add(Computed, allFlags, to)
	case opAdc, opSbb:
		b.compute(to, to, flag(carry))
	case opAdd, opSub:
		b.compute(to, to)
	default:
		for i := range to.Len {
			b.maskByte(operation, to.Part(i, 1), byte(b.Imm>>(8*i)))
		}
		b.clearAbove(to)
		b.someFlags(logicFlags, to)
	}
}

// maskByte is exact about the bytes that a logical operation keeps or replaces, since that is how compilers extract and insert them.
func (b *builder) maskByte(operation int, to Span, mask byte) {
	if operation == opAnd {
		mask = ^mask
	}
	switch {
	case mask == 0:
		b.add(Copy, to, to)
	case mask == 0xff && operation != opXor:
		b.add(Constant, to)
	default:
		b.add(Computed, to, to)
	}
}

// The operations of the shift group, by their digit.
const (
	opRol = iota
	opRor
	opRcl
	opRcr
	opShl
	opShr
	opSal
	opSar
)

func shiftCount(count, size uint64) uint64 { return count & (8*max(size, 4) - 1) }

// shiftBy writes to, which has the size of from. by is empty unless the count is in a register.
func (b *builder) shiftBy(operation int, to, from Span, count uint64, by ...Span) {
	size, moved := to.Len, count/8
	if operation == opRol {
		moved = size - moved%size
	}
	switch {
	case count%8 != 0 || len(by) > 0 && count != 0:
		b.add(Computed, to, append([]Span{from}, by...)...)
	case operation == opRol || operation == opRor:
		moved %= size
		b.add(Copy, to.Part(0, size-moved), from.Part(moved, size-moved))
		b.add(Copy, to.Part(size-moved, moved), from.Part(0, moved))
	case operation == opShl || operation == opSal:
		moved = min(moved, size)
		b.add(Constant, to.Part(0, moved))
		b.add(Copy, to.Part(moved, size-moved), from.Part(0, size-moved))
	default:
		moved = min(moved, size)
		b.add(Copy, to.Part(0, size-moved), from.Part(moved, size-moved))
		if operation == opSar {
			b.add(Computed, to.Part(size-moved, moved), from.Part(size-1, 1))
		} else {
			b.add(Constant, to.Part(size-moved, moved))
		}
	}
	b.clearAbove(to)
}

func shiftGroup(b *builder) {
	to, count := b.rm(b.ElementSize()), uint64(1)
	var by []Span
	switch b.Opcode &^ 1 {
	case 0xc0:
		count = uint64(b.Imm)
	case 0xd2:
		by, count = []Span{InGeneral(x86.RCX, 1)}, b.Registers.Rcx
	}
	count = shiftCount(count, to.Len)
	from, operation := append([]Span{to}, by...), b.Digit()
	switch {
	case count == 0:
		b.set(Copy, to, to)
	case operation == opRcl || operation == opRcr:
		b.computeWithSomeFlags(to, []uint64{carry}, append(from, flag(carry))...)
	case operation == opRol || operation == opRor:
		b.shiftBy(operation, to, to, count, by...)
		b.add(Computed, flag(carry), from...)
		b.add(Unknown, flag(overflow))
	default:
		b.shiftBy(operation, to, to, count, by...)
		b.someFlags([]uint64{parity, zero, sign, carry}, from...)
	}
}

func doubleShift(b *builder) {
	size := b.OperandWidth()
	to, from, count := b.rm(size), []Span{b.rm(size), b.reg(size)}, uint64(b.Imm)
	if b.Opcode&1 != 0 {
		from, count = append(from, InGeneral(x86.RCX, 1)), b.Registers.Rcx
	}
	if shiftCount(count, size) == 0 {
		b.set(Copy, to, to)
		return
	}
	b.failed = size == 2 // a count beyond its size is undefined
	b.computeWithSomeFlags(to, []uint64{carry, parity, zero, sign}, from...)
}

func unaryGroup(b *builder) {
	const test, not, neg, mul, imul = 0, 2, 3, 4, 5
	size := b.ElementSize()
	operand, low, high := b.rm(size), InGeneral(x86.RAX, size), InGeneral(x86.RDX, size)
	if size == 1 {
		high = low.Part(1, 1)
	}
	switch b.Digit() {
	case test, test + 1:
		b.someFlags(logicFlags, operand)
	case not:
		b.set(Computed, operand, operand)
	case neg:
		b.compute(operand, operand)
	case mul, imul:
		b.set(Computed, high, low, operand)
		b.computeWithSomeFlags(low, productFlags, low, operand)
	default:
		b.set(Computed, high, low, high, operand)
		b.computeWithSomeFlags(low, nil, low, high, operand)
	}
}

func (b *builder) stackWord() uint64 {
	if b.OperandSize && b.Rex&x86.RexW == 0 {
		return 2
	}
	return 8
}

var stackPointer = InGeneral(x86.RSP, 8)

func (b *builder) push(kind Kind, size uint64, from ...Span) {
	b.add(kind, Span{Memory, b.Registers.Rsp - size, size}, from...)
	b.add(Computed, stackPointer, stackPointer)
}

func (b *builder) pop(to Span) {
	b.add(Copy, to, Span{Memory, b.Registers.Rsp, to.Len})
	if to.Intersect(stackPointer).Len == 0 {
		b.add(Computed, stackPointer, stackPointer)
	} else if to.Len < stackPointer.Len {
		b.failed = true
	}
}

func popToRM(b *builder) {
	to := b.rm(b.stackWord())
	if b.HasMemory() && b.Base == x86.RSP {
		to.Start += to.Len
	}
	b.pop(to)
}

func leave(b *builder) {
	b.add(Computed, stackPointer, InGeneral(x86.RBP, 8))
	b.add(Copy, InGeneral(x86.RBP, 8), Span{Memory, b.Registers.Rbp, 8})
	b.failed = b.OperandSize
}

func incrementGroup(b *builder) {
	const dec, call, jump, push = 1, 2, 4, 6
	switch digit := b.Digit(); {
	case digit <= dec:
		to := b.rm(b.ElementSize())
		b.set(Computed, to, to)
		b.add(Computed, allFlags.Part(parity, allFlags.Len-parity), to)
	case digit == call:
		b.push(Constant, 8)
	case digit == push:
		b.push(Copy, b.stackWord(), b.rm(b.stackWord()))
	case digit != jump:
		b.failed = true
	}
}

func (b *builder) exchange(x, y Span) {
	b.set(Copy, x, y)
	if x != y {
		b.set(Copy, y, x)
	}
}

func exchangeWithAccumulator(b *builder) {
	if size := b.OperandWidth(); b.OpcodeReg() != x86.RAX {
		b.exchange(InGeneral(x86.RAX, size), InGeneral(b.OpcodeReg(), size))
	}
}

func exchangeAndAdd(b *builder) {
	to, from := b.rm(b.ElementSize()), b.reg(b.ElementSize())
	b.compute(to, to, from)
	if to != from {
		b.set(Copy, from, to)
	}
}

func compareAndExchange(b *builder) {
	size := b.ElementSize()
	to, expected := b.rm(size), InGeneral(x86.RAX, size)
	b.add(Computed, allFlags, expected, to)
	if b.value(to) == b.value(expected) {
		b.set(Copy, to, b.reg(size))
		return
	}
	b.set(Copy, expected, to)
	if to.Space == Memory { // it is written back
		b.add(Copy, to, to)
	}
}

// compareAndExchangeGroup has cmpxchg8b, cmpxchg16b, rdrand, rdseed and rdpid.
func compareAndExchangeGroup(b *builder) {
	const exchange, random = 1, 6
	switch {
	case !b.HasMemory() && b.Digit() >= random && b.Repeat == x86.PrefixRep:
		b.add(Outside, b.rm(8))
		return
	case !b.HasMemory() && b.Digit() >= random:
		b.set(Outside, b.rm(b.OperandWidth()))
		b.add(Outside, allFlags)
		return
	case !b.HasMemory() || b.Digit() != exchange:
		stateGroup(b)
		return
	}
	size := max(b.OperandWidth(), 4)
	low, high := b.memory(size), b.memory(size).Part(size, size)
	rax, rdx := InGeneral(x86.RAX, size), InGeneral(x86.RDX, size)
	b.add(Computed, flag(zero), low, high, rax, rdx)
	if b.value(low) == b.value(rax) && b.value(high) == b.value(rdx) {
		b.add(Copy, low, InGeneral(x86.RBX, size))
		b.add(Copy, high, InGeneral(x86.RCX, size))
		return
	}
	b.set(Copy, rax, low)
	b.set(Copy, rdx, high)
	b.add(Copy, b.memory(2*size), b.memory(2*size))
}

func conditionalMove(b *builder) {
	size := b.OperandWidth()
	if b.conditionHolds() {
		b.set(Copy, b.reg(size), b.rm(size))
	} else {
		b.set(Copy, b.reg(size), b.reg(size))
	}
}

func loadAddress(b *builder) {
	size := b.OperandWidth()
	width := size
	if b.AddressSize {
		width = min(size, 4)
	}
	var from []Span
	for _, r := range []x86.Reg{b.Base, b.Index} {
		if r != x86.NoReg && r != x86.RIP {
			from = append(from, InGeneral(r, width))
		}
	}
	if len(from) == 1 && b.Index == x86.NoReg && b.Disp == 0 {
		b.extend(b.reg(size), from[0], false)
	} else {
		b.set(Computed, b.reg(size), from...)
	}
}

func (b *builder) swapBytes(to, from Span) {
	for i := range to.Len {
		b.add(Copy, to.Part(i, 1), from.Part(to.Len-1-i, 1))
	}
	b.clearAbove(to)
}

func byteSwap(b *builder) {
	r := InGeneral(b.OpcodeReg(), b.OperandWidth())
	b.swapBytes(r, r)
	b.failed = r.Len == 2
}

// swapOrChecksum is movbe, or with its prefix crc32.
func swapOrChecksum(b *builder) {
	size := b.OperandWidth()
	switch {
	case b.Repeat == x86.PrefixRepne:
		b.set(Computed, b.reg(4), b.reg(4), b.rm(b.ElementSize()))
	case b.Opcode&1 == 0:
		b.swapBytes(b.reg(size), b.rm(size))
	default:
		b.swapBytes(b.rm(size), b.reg(size))
	}
}

// bitTest is bt, and if it changes the bit, bts, btr or btc.
func (b *builder) bitTest(changes bool, by ...Span) {
	size := b.OperandWidth()
	operand := b.rm(size)
	if b.HasMemory() && len(by) > 0 {
		accessed, _ := b.Accesses(nil, b.Registers)
		operand = InMemory(accessed[0])
	}
	from := append([]Span{operand}, by...)
	if changes {
		b.set(Computed, operand, from...)
	}
	b.add(Computed, flag(carry), from...)
	b.add(Unknown, allFlags.Part(parity, 2))
	b.add(Unknown, allFlags.Part(sign, 2))
}

// bitScan is bsf and bsr, which leave their result alone if there is no bit; or with their prefix tzcnt and lzcnt.
func bitScan(b *builder) {
	size := b.OperandWidth()
	switch {
	case b.Repeat == x86.PrefixRep:
		b.computeWithSomeFlags(b.reg(size), []uint64{carry, zero}, b.rm(size))
	case b.value(b.rm(size)) == 0:
		b.add(Unknown, b.reg(8))
		b.someFlags([]uint64{zero}, b.rm(size))
	default:
		b.computeWithSomeFlags(b.reg(size), []uint64{zero}, b.rm(size))
	}
}

// stringOperation takes all the iterations that are left.
func stringOperation(b *builder) {
	const movs, cmps, stos, lods, directionFlag = 0xa4, 0xa6, 0xaa, 0xac, 1 << 10
	size, count, operation := b.ElementSize(), uint64(1), b.Opcode&^1
	rsi, rdi, rcx, rax := InGeneral(x86.RSI, 8), InGeneral(x86.RDI, 8), InGeneral(x86.RCX, 8), InGeneral(x86.RAX, size)
	if b.Repeats() {
		count = b.Registers.Rcx
	}
	b.failed = b.AddressSize || b.Segment != 0 || count >= 1<<48
	if count == 0 {
		return
	}
	from, to := Span{Memory, b.Registers.Rsi, count * size}, Span{Memory, b.Registers.Rdi, count * size}
	last, ahead := from.Part(from.Len-size, size), to.Start-from.Start
	downwards := b.Registers.Eflags&directionFlag != 0
	if downwards {
		from.Start, to.Start = from.Start+size-from.Len, to.Start+size-to.Len
		last, ahead = from.Part(0, size), -ahead
	}
	var extent []Span // what decides how far it goes
	if b.Repeats() {
		extent = []Span{rcx}
	}
	switch operation {
	case movs:
		switch overtakes := ahead != 0 && ahead < from.Len && count > 1; {
		case !overtakes:
			b.add(Copy, to, from)
		case downwards || ahead < size:
			b.add(Unknown, to)
		default:
			b.add(Copy, to, from.Part(0, ahead)) // so it repeats
		}
	case stos:
		b.add(Copy, to, rax)
	case lods:
		b.set(Copy, rax, last)
	default:
		compared := []Span{to, rax}
		if operation == cmps {
			compared[1] = from
		}
		b.add(Computed, allFlags, compared...)
		if b.Repeats() {
			extent = append(extent, compared...)
		}
	}
	if operation != lods {
		b.add(Computed, rdi, append([]Span{rdi}, extent...)...)
	}
	if operation == movs || operation == cmps || operation == lods {
		b.add(Computed, rsi, append([]Span{rsi}, extent...)...)
	}
	if b.Repeats() {
		b.add(Computed, rcx, extent...)
	}
}

func outside(spans ...Span) rule {
	return func(b *builder) {
		for _, s := range spans {
			b.add(Outside, s)
		}
	}
}

func systemGroup(b *builder) {
	rax, rcx, rdx := InGeneral(x86.RAX, 8), InGeneral(x86.RCX, 8), InGeneral(x86.RDX, 8)
	const xgetbv, xtest, rdpkru, wrpkru, rdtscp = 0xd0, 0xd6, 0xee, 0xef, 0xf9
	written, known := map[byte][]Span{xgetbv: {rax, rdx}, rdpkru: {rax, rdx}, rdtscp: {rax, rcx, rdx}, xtest: {allFlags}, wrpkru: nil}[b.ModRM]
	outside(written...)(b)
	b.failed = !known
}

func nothing(*builder) {}

func moveAbsolute(b *builder) {
	accessed, _ := b.Accesses(nil, b.Registers)
	register, memory := InGeneral(x86.RAX, b.ElementSize()), InMemory(accessed[0]).Part(0, b.ElementSize())
	if b.Opcode&2 == 0 {
		b.set(Copy, register, memory)
	} else {
		b.set(Copy, memory, register)
	}
}

func moveImmediate(b *builder) {
	b.set(Constant, b.rm(b.ElementSize()))
	b.failed = b.Digit() != 0
}

// x87Stores has the size of what each opcode writes to memory, by digit.
var x87Stores = [8][8]uint64{
	1: {2: 4, 3: 4, 6: 28, 7: 2}, 3: {1: 4, 2: 4, 3: 4, 7: 10}, 5: {1: 8, 2: 8, 3: 8, 6: 108, 7: 2}, 7: {1: 2, 2: 2, 3: 2, 6: 10, 7: 8},
}

// x87 says what leaves that unit. Its own registers are not followed.
func x87(b *builder) {
	const statusToAX, compareUnordered, compare = 0xe0, 5, 6
	switch row := b.Opcode & 7; {
	case b.HasMemory():
		b.add(Unknown, b.memory(x87Stores[row][b.Digit()]))
	case row == 7 && b.ModRM == statusToAX:
		b.add(Unknown, InGeneral(x86.RAX, 2))
	case row&3 == 3 && (b.Digit() == compareUnordered || b.Digit() == compare):
		b.add(Unknown, allFlags)
	}
}
