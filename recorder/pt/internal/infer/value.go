//go:build amd64

package infer

import (
	"math/bits"

	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
)

// value is a word of which the bits in known are known. The others are 0 in bits.
type value struct{ bits, known uint64 }

const everyBit = ^uint64(0)

func exactly(word uint64) value { return value{word, everyBit} }

func partly(word, known uint64) value { return value{word & known, known} }

func (v value) whole() bool { return v.known == everyBit }

func (v value) zeros() uint64 { return v.known &^ v.bits }

func lowBits(count int) uint64 { return 1<<count - 1 }

// carried returns the bits of a sum, difference or product that its operands determine.
func carried(x, y value) uint64 { return lowBits(bits.TrailingZeros64(^(x.known & y.known))) }

func sum(x, y value) value { return partly(x.bits+y.bits, carried(x, y)) }

func difference(x, y value) value { return partly(x.bits-y.bits, carried(x, y)) }

func xor(x, y value) value { return partly(x.bits^y.bits, x.known&y.known) }

// result returns what the operands of an operation on registers say of its result.
func result(op *effect.Op, x, y value) value {
	switch op.Kind {
	case effect.Add:
		return sum(x, y)
	case effect.Sub:
		return difference(x, y)
	case effect.Xor:
		return xor(x, y)
	case effect.And:
		return partly(x.bits&y.bits, x.known&y.known|x.zeros()|y.zeros())
	case effect.Or:
		return partly(x.bits|y.bits, x.known&y.known|x.bits|y.bits)
	case effect.Mul:
		return partly(x.bits*y.bits, carried(x, y))
	case effect.ShiftLeft:
		return value{x.bits << op.Imm, x.known<<op.Imm | lowBits(int(op.Imm))}
	case effect.ShiftRight:
		return value{x.bits >> op.Imm, ^(^x.known >> op.Imm)}
	case effect.SignExtend:
		unused := 64 - 8*op.Size
		return value{uint64(int64(x.bits<<unused) >> unused), uint64(int64(x.known<<unused) >> unused)}
	}
	return value{}
}

// operands returns what the result z and each operand say of the other.
func operands(op *effect.Op, x, y, z value) (value, value) {
	switch op.Kind {
	case effect.Add:
		return difference(z, y), difference(z, x)
	case effect.Sub:
		return sum(z, y), difference(x, z)
	case effect.Xor:
		return xor(z, y), xor(z, x)
	case effect.And:
		return partly(z.bits, z.known&y.bits), partly(z.bits, z.known&x.bits)
	case effect.Or:
		return partly(z.bits, z.known&y.zeros()), partly(z.bits, z.known&x.zeros())
	case effect.ShiftLeft:
		return value{z.bits >> op.Imm, z.known >> op.Imm}, value{}
	case effect.ShiftRight:
		return value{z.bits << op.Imm, z.known << op.Imm}, value{}
	case effect.SignExtend:
		return partly(z.bits, z.known&lowBits(8*int(op.Size))), value{}
	}
	return value{}, value{}
}
