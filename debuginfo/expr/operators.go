package expr

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/cexpr"
)

func one(t *symbols.Type) cexpr.Int { return cexpr.MakeInt(1, t.Size, t.Signed) }

func (c *compiler) unary(op string, operand term) (term, error) {
	if op == "&" {
		return c.addressOf(operand, operand.typ), nil
	}
	operand = c.decay(operand)
	switch {
	case op == "*" && operand.typ.Kind == symbols.Pointer:
		return dereference(operand), nil
	case op == "*" && operand.typ.Kind == symbols.Integer: // as in gdb
		return dereference(convert(operand, symbols.PointerTo(intType, c.word))), nil
	case op == "*":
		return term{}, errors.New("* needs a pointer")
	case op == "!":
		return c.binary("==", operand, fixed(intType, value{}))
	case op == "~":
		return c.binary("^", operand, fixed(intType, value{bits: math.MaxUint64}))
	}
	return c.binary(op, fixed(intType, value{}), operand)
}

func (c *compiler) binary(op string, left, right term) (term, error) {
	_, compares := cexpr.Compare(op, 0)
	leftPointer, rightPointer := left.typ.Kind == symbols.Pointer, right.typ.Kind == symbols.Pointer
	switch {
	case !isScalar(left.typ) || !isScalar(right.typ):
		return term{}, fmt.Errorf("%s needs numbers or pointers", op)
	case op == "&&":
		return choice(left, truthOf(right), fixed(intType, value{}))
	case op == "||":
		return choice(left, fixed(intType, value{bits: 1}), truthOf(right))
	case left.typ.Kind == symbols.Float || right.typ.Kind == symbols.Float:
		return floatOperation(op, compares, left, right)
	case op == "+" && rightPointer && !leftPointer:
		return c.binary(op, right, left)
	case leftPointer && (op == "-" || op == "+" && !rightPointer):
		word := integerType(cexpr.Int{Size: c.word, Signed: true})
		stride := fixed(word, value{bits: uint64(max(1, left.typ.Elem().Size))})
		if rightPointer {
			return integerOperation("/", convert(integerOperation(op, left, right), word), stride), nil
		}
		return convert(integerOperation(op, left, integerOperation("*", right, stride)), left.typ), nil
	}
	return integerOperation(op, left, right), nil
}

func truthOf(t term) term {
	return term{intType, func(m *machine) (value, error) {
		truth, err := m.truth(t)
		return value{bits: cexpr.Truth(truth).Bits}, err
	}}
}

func integerOperation(op string, left, right term) term {
	like, _ := one(left.typ).Binary(op, one(right.typ))
	return term{integerType(like), func(m *machine) (value, error) {
		a, leftErr := m.integer(left)
		b, rightErr := m.integer(right)
		result, err := a.Binary(op, b)
		if m.dryRun != nil {
			err = nil // the made-up divisor says nothing of the real one
		}
		return value{bits: result.Bits}, cmp.Or(leftErr, rightErr, err)
	}}
}

var floatOperations = map[string]func(a, b float64) float64{
	"+": func(a, b float64) float64 { return a + b },
	"-": func(a, b float64) float64 { return a - b },
	"*": func(a, b float64) float64 { return a * b },
	"/": func(a, b float64) float64 { return a / b },
}

func floatOperation(op string, compares bool, left, right term) (term, error) {
	t, apply := doubleType, floatOperations[op]
	if compares {
		t = intType
	} else if apply == nil {
		return term{}, fmt.Errorf("%s needs integers", op)
	}
	return term{t, func(m *machine) (value, error) {
		a, leftErr := m.float(left)
		b, rightErr := m.float(right)
		err := cmp.Or(leftErr, rightErr)
		if !compares {
			return floatValue(apply(a, b), t), err
		}
		result, _ := cexpr.Compare(op, cmp.Compare(a, b))
		if math.IsNaN(a) || math.IsNaN(b) {
			result = cexpr.Truth(op == "!=")
		}
		return value{bits: result.Bits}, err
	}}, nil
}

func choice(test, then, otherwise term) (term, error) {
	t := then.typ
	switch {
	case !isScalar(test.typ) || !isScalar(then.typ) || !isScalar(otherwise.typ):
		return term{}, errors.New("?: needs numbers or pointers")
	case then.typ.Kind == symbols.Float || otherwise.typ.Kind == symbols.Float:
		t = doubleType
	case then.typ.Kind != symbols.Pointer:
		t = integerOperation("+", then, otherwise).typ
	}
	then, otherwise = convert(then, t), convert(otherwise, t)
	return term{t, func(m *machine) (value, error) {
		truth, err := m.truth(test)
		if m.dryRun != nil {
			// Each side once, or nested choices would take exponential time, and always in one order.
			v, takenErr := then.eval(m)
			if other, otherErr := otherwise.eval(m); !truth {
				v, takenErr = other, otherErr
			}
			return v, cmp.Or(err, takenErr)
		}
		switch {
		case err != nil:
			return value{}, err
		case truth:
			return then.eval(m)
		}
		return otherwise.eval(m)
	}}, nil
}

// compareText compares the text of two strings, which C would not.
func compareText(op string, left, right term) (term, error) {
	if op != "==" && op != "!=" || !isText(left.typ) || !isText(right.typ) {
		return term{}, errors.New("a string can only be compared, by == or !=, with another")
	}
	return term{intType, func(m *machine) (value, error) {
		var texts [2]any
		for i, side := range []term{left, right} {
			v, err := side.eval(m)
			if err != nil {
				return value{}, err
			}
			texts[i] = m.show(side.typ, v)
			if reason, failed := texts[i].(Word); failed {
				return value{}, errors.New(string(reason[1 : len(reason)-1]))
			}
		}
		return value{bits: cexpr.Truth((texts[0] == texts[1]) == (op == "==")).Bits}, nil
	}}, nil
}
