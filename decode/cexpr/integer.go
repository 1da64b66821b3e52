package cexpr

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// Int is a C integer. Bits is extended to 64 bits as Signed says.
type Int struct {
	Bits   uint64
	Size   int
	Signed bool
}

// MakeInt cuts bits to size bytes.
func MakeInt(bits uint64, size int, signed bool) Int {
	spare := uint(64 - 8*min(size, 8))
	if signed {
		return Int{uint64(int64(bits<<spare) >> spare), size, true}
	}
	return Int{bits << spare >> spare, size, false}
}

// LoadInt reads a little-endian integer of up to 8 bytes.
func LoadInt(data []byte, signed bool) Int { return MakeInt(arch.Word(data), len(data), signed) }

// Truth returns 1 or 0.
func Truth(b bool) Int {
	if b {
		return Int{1, 4, true}
	}
	return Int{0, 4, true}
}

// With returns bits in the type of i.
func (i Int) With(bits uint64) Int { return MakeInt(bits, i.Size, i.Signed) }

// Number returns i as an int64 or a uint64.
func (i Int) Number() any {
	if i.Signed {
		return int64(i.Bits)
	}
	return i.Bits
}

func (i Int) promoted() Int {
	if i.Size < 4 {
		return Int{i.Bits, 4, true}
	}
	return i
}

// Unary applies - + ! or ~.
func (i Int) Unary(op string) Int {
	i = i.promoted()
	switch op {
	case "-":
		return i.With(-i.Bits)
	case "~":
		return i.With(^i.Bits)
	case "!":
		return Truth(i.Bits == 0)
	}
	return i
}

// errDivision is the only way in which arithmetic fails.
var errDivision = errors.New("division by zero")

// Compare applies a comparison to order, the result of cmp.Compare. It reports false for other operators.
func Compare(op string, order int) (result Int, ok bool) {
	switch op {
	case "==":
		return Truth(order == 0), true
	case "!=":
		return Truth(order != 0), true
	case "<":
		return Truth(order < 0), true
	case "<=":
		return Truth(order <= 0), true
	case ">":
		return Truth(order > 0), true
	case ">=":
		return Truth(order >= 0), true
	}
	return Int{}, false
}

// Binary applies an operator after C's usual conversions.
func (i Int) Binary(op string, right Int) (Int, error) {
	i, right = i.promoted(), right.promoted()
	common := i
	if op != "<<" && op != ">>" && (right.Size > i.Size || right.Size == i.Size && !right.Signed) {
		common = right
	}
	a, b := common.With(i.Bits).Bits, common.With(right.Bits).Bits
	if b == 0 && (op == "/" || op == "%") {
		return common, errDivision
	}
	if common.Signed {
		return apply(op, int64(a), int64(b), common), nil
	}
	return apply(op, a, b, common), nil
}

func apply[T int64 | uint64](op string, a, b T, like Int) Int {
	var result T
	switch op {
	case "+":
		result = a + b
	case "-":
		result = a - b
	case "*":
		result = a * b
	case "/":
		result = a / b
	case "%":
		result = a % b
	case "&":
		result = a & b
	case "|":
		result = a | b
	case "^":
		result = a ^ b
	case "<<":
		result = a << uint64(b)
	case ">>":
		result = a >> uint64(b)
	case "&&":
		return Truth(a != 0 && b != 0)
	case "||":
		return Truth(a != 0 || b != 0)
	default:
		truth, _ := Compare(op, cmp.Compare(a, b))
		return truth
	}
	return like.With(uint64(result))
}

var sizedType = lazyPattern(`^(?:__)?(u|s|uint|int)(8|16|32|64)(?:_t)?$`)

// IntType returns zero in the integer type of that name, where a long has wordSize bytes.
func IntType(name string, wordSize int) (Int, bool) {
	if parts := sizedType().FindStringSubmatch(name); parts != nil {
		bits, _ := strconv.Atoi(parts[2])
		return Int{Size: bits / 8, Signed: parts[1][0] != 'u'}, true
	}
	zero := Int{Size: 4, Signed: true}
	for word := range strings.FieldsSeq(name) {
		switch word {
		case "int", "signed":
		case "unsigned":
			zero.Signed = false
		case "char":
			zero.Size = 1
		case "short":
			zero.Size = 2
		case "long", "ssize_t", "intptr_t":
			zero.Size = min(8, wordSize*max(1, strings.Count(name, "long")))
		case "size_t", "uintptr_t":
			zero = Int{Size: wordSize}
		default:
			return Int{}, false
		}
	}
	return zero, true
}
