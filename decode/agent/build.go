package agent

import "encoding/binary"

// Op is an opcode that has no operand.
type Op byte

// Those that an Expression can be built from.
const (
	Add          Op = 0x02
	Sub          Op = 0x03
	Mul          Op = 0x04
	DivUnsigned  Op = 0x06
	Trace        Op = 0x0c
	LessUnsigned Op = 0x15
	End          Op = opEnd
	Dup          Op = 0x28
	Pop          Op = 0x29
	Swap         Op = 0x2b
	TraceToZero  Op = 0x2f
)

// Then appends opcodes.
func (e Expression) Then(ops ...Op) Expression {
	for _, op := range ops {
		e = append(e, byte(op))
	}
	return e
}

// Const appends the shortest code that pushes a value.
func (e Expression) Const(value uint64) Expression {
	const const8 = 0x22
	if int64(value) < 0 && int64(value) == int64(int16(value)) {
		return e.Const(value&0xffff).Extend(16, true)
	}
	opcode, size := byte(const8), 1
	for ; size < 8 && value>>(8*size) != 0; size *= 2 {
		opcode++
	}
	return append(append(e, opcode), binary.BigEndian.AppendUint64(nil, value)[8-size:]...)
}

// Register appends code that pushes a register, by gdb's number for it.
func (e Expression) Register(number int) Expression {
	const reg = 0x26
	return binary.BigEndian.AppendUint16(append(e, reg), uint16(min(number, 0xffff)))
}

// Load appends code that replaces an address by the 1, 2, 4 or 8 bytes there.
func (e Expression) Load(size int) Expression {
	return append(e, map[int]byte{1: 0x17, 2: 0x18, 4: 0x19, 8: 0x1a}[size])
}

// Extend appends code that widens the low bits of a value.
func (e Expression) Extend(bits int, signed bool) Expression {
	const ext, zeroExt = 0x16, 0x2a
	switch {
	case bits >= 64:
		return e
	case signed:
		return append(e, ext, byte(bits))
	}
	return append(e, zeroExt, byte(bits))
}

// Label is a jump that has no target yet.
type Label int

// JumpIf appends code that pops a value, and jumps unless that is 0.
func (e Expression) JumpIf() (Expression, Label) {
	const ifGoto = 0x20
	return append(e, ifGoto, 0, 0), Label(len(e) + 1)
}

// Land makes jumps go to what is appended next.
func (e Expression) Land(jumps ...Label) Expression {
	for _, at := range jumps {
		binary.BigEndian.PutUint16(e[at:], uint16(len(e)))
	}
	return e
}
