package expr

import (
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/cexpr"
)

// The names of the types of FIRST@COUNT, which are sequences.
const repeatedBytes, repeatedElements = "@bytes", "@elements"

// repeat compiles FIRST@COUNT.
func (c *compiler) repeat(node *cexpr.Node, first, count term) (term, error) {
	if count.typ.Kind != symbols.Integer {
		return term{}, errors.New("what follows @ must be an integer: a count of elements")
	}
	pointer, err := c.firstElement(node.Args[0], first)
	if err != nil {
		return term{}, err
	}
	name, element := repeatedElements, pointer.typ.Elem()
	if element.Kind == symbols.Void || element.Char {
		name, pointer.typ = repeatedBytes, symbols.PointerTo(charType, c.word)
	}
	// No sample is known to be large enough.
	c.expr.NeedsStop = c.expr.NeedsStop || node.Args[1].Kind != cexpr.Number
	members := []symbols.Member{{Name: "data", Type: pointer.typ}, {Name: "length", Type: integerType(cexpr.Int{Size: 8}), BitOffset: 64}}
	t := &symbols.Type{Kind: symbols.Struct, Name: name, Size: 16, Members: func() []symbols.Member { return members }}
	return term{t, func(m *machine) (value, error) {
		addr, err := m.integer(pointer)
		if err != nil {
			return value{}, err
		}
		length, err := m.integer(count)
		if err == nil && length.Signed && int64(length.Bits) < 0 && m.dryRun == nil {
			err = fmt.Errorf("a length of %d", int64(length.Bits))
		}
		return value{bytes: append(littleEndian(addr.Bits, 8), littleEndian(length.Bits, 8)...)}, err
	}}, nil
}

// firstElement returns a pointer to it. As in gdb, *p and p[i] are themselves the first element.
// A pointer or an array leads to it, and so does an integer that is not a variable.
func (c *compiler) firstElement(node *cexpr.Node, first term) (term, error) {
	isElement := node.Kind == cexpr.Index || node.Kind == cexpr.Unary && node.Text == "*"
	isVariable := node.Kind == cexpr.Member || node.Kind == cexpr.Name && node.Text[0] != '$'
	switch kind := first.typ.Kind; {
	case isElement:
	case kind == symbols.Pointer || kind == symbols.Array:
		return c.decay(first), nil
	case isVariable:
	case kind == symbols.Integer:
		first.typ = integerType(cexpr.Int{Size: first.typ.Size})
		return convert(first, symbols.PointerTo(charType, c.word)), nil
	default:
		return term{}, errors.New("what comes before @ must be a pointer, or an object in memory")
	}
	return c.addressOf(first, first.typ), nil
}
