package expr

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/cexpr"
)

type compiler struct {
	Env
	word int
	code *frameCode
	expr *Expr
}

var (
	intType    = integerType(cexpr.Truth(false))
	charType   = &symbols.Type{Kind: symbols.Integer, Size: 1, Signed: true, Char: true}
	doubleType = &symbols.Type{Kind: symbols.Float, Size: 8}
)

func integerType(like cexpr.Int) *symbols.Type {
	return &symbols.Type{Kind: symbols.Integer, Size: like.Size, Signed: like.Signed, Char: like.Size == 1}
}

func isScalar(t *symbols.Type) bool {
	return t.Kind == symbols.Integer || t.Kind == symbols.Bool || t.Kind == symbols.Float || t.Kind == symbols.Pointer
}

func (c *compiler) compile(node *cexpr.Node) (term, error) {
	if node.Kind == cexpr.Member && node.Args[0].Kind == cexpr.Name && (c.Scope == nil || c.Scope.Local(node.Args[0].Text) == nil) {
		if t, ok := c.lookUp(node.Args[0].Text + "." + node.Text); ok { // a Go package's variable
			return t, nil
		}
	}
	var args []term
	for _, arg := range node.Args {
		t, err := c.compile(arg)
		if err != nil {
			return term{}, err
		}
		args = append(args, t)
	}
	switch node.Kind {
	case cexpr.Number:
		return fixed(integerType(node.Int), value{bits: node.Int.Bits}), nil
	case cexpr.Float:
		return fixed(doubleType, floatValue(node.Float, doubleType)), nil
	case cexpr.String:
		size := len(node.Text) + 1
		text := &symbols.Type{Kind: symbols.Array, Size: size, Count: size, Elem: func() *symbols.Type { return charType }}
		return fixed(text, value{bytes: append([]byte(node.Text), 0)}), nil
	case cexpr.Name:
		return c.name(node.Text)
	case cexpr.Member:
		return c.member(args[0], node.Text)
	case cexpr.Index:
		return c.index(args[0], args[1])
	case cexpr.Cast:
		return c.cast(args[0], node.Text)
	case cexpr.Unary:
		return c.unary(node.Text, args[0])
	case cexpr.Binary:
		if node.Text == "@" {
			return c.repeat(node, args[0], args[1])
		}
		if node.Args[0].Kind == cexpr.String || node.Args[1].Kind == cexpr.String {
			return compareText(node.Text, args[0], args[1])
		}
		return c.binary(node.Text, c.decay(args[0]), c.decay(args[1]))
	case cexpr.Choice:
		return choice(c.decay(args[0]), c.decay(args[1]), c.decay(args[2]))
	}
	return term{}, errors.New("a trace cannot call functions or build objects")
}

func dereference(pointer term) term {
	return term{pointer.typ.Elem(), func(m *machine) (value, error) {
		addr, err := m.integer(pointer)
		return value{inMemory: true, bits: addr.Bits}, err
	}}
}

func followReference(t term) term {
	if t.typ.Kind == symbols.Reference {
		return dereference(t)
	}
	return t
}

func (c *compiler) addressOf(object term, target *symbols.Type) term {
	return term{symbols.PointerTo(target, c.word), func(m *machine) (value, error) {
		v, err := object.eval(m)
		if err == nil && !v.inMemory {
			err = errors.New("not in memory")
		}
		return value{bits: v.bits}, err
	}}
}

// decay turns an array into a pointer to its first element.
func (c *compiler) decay(t term) term {
	if t.typ.Kind == symbols.Array {
		return c.addressOf(t, t.typ.Elem())
	}
	return t
}

// flatten lists a struct's members, with those of its bases and anonymous members after its own.
func flatten(t *symbols.Type) []symbols.Member { return flattenAt(t, 0, new(maxBases)) }

// maxBases bounds a struct's bases and anonymous members, which in malformed DWARF have no end.
const maxBases = 1024

func flattenAt(t *symbols.Type, bitOffset int, basesLeft *int) (members []symbols.Member) {
	var inherited []symbols.Member
	for _, member := range t.Members() {
		member.BitOffset += bitOffset
		if member.Name != "" {
			members = append(members, member)
		} else if member.Type.Kind == symbols.Struct && *basesLeft > 0 {
			*basesLeft--
			inherited = append(inherited, flattenAt(member.Type, member.BitOffset, basesLeft)...)
		}
	}
	return append(members, inherited...)
}

func findMember(t *symbols.Type, name string) (symbols.Member, bool) {
	members := flatten(t)
	if i := slices.IndexFunc(members, func(m symbols.Member) bool { return m.Name == name }); i >= 0 {
		return members[i], true
	}
	return symbols.Member{}, false
}

func (c *compiler) member(object term, name string) (term, error) {
	if object.typ.Kind == symbols.Pointer {
		object = dereference(object)
	}
	if object.typ.Kind != symbols.Struct {
		return term{}, fmt.Errorf("what comes before %s is not a struct", name)
	}
	member, ok := findMember(object.typ, name)
	if !ok {
		var names []string
		for _, m := range flatten(object.typ) {
			names = append(names, m.Name)
		}
		return term{}, fmt.Errorf("%s has no member %s; it has %s", strings.TrimSpace("struct "+object.typ.Name), name, strings.Join(names, ", "))
	}
	t := member.Type
	if member.Bits > 0 && member.Bits < 8*intType.Size && t.Size >= intType.Size && t.Enumerators == nil {
		t = intType // C promotes a narrow bit-field, signed or not
	}
	return followReference(term{t, func(m *machine) (value, error) {
		v, err := object.eval(m)
		if err != nil {
			return v, err
		}
		return m.member(v, member)
	}}), nil
}

func (m *machine) member(object value, member symbols.Member) (value, error) {
	v := object.part(int64(member.BitOffset / 8))
	if member.Bits == 0 {
		return v, nil
	}
	shift := member.BitOffset % 8
	data, err := m.load(v, (shift+member.Bits+7)/8)
	if err != nil {
		return v, err
	}
	bits := cexpr.LoadInt(data[:min(len(data), 8)], false).Bits >> shift
	if len(data) > 8 {
		bits |= uint64(data[8]) << (64 - shift)
	}
	spare := 64 - member.Bits
	if member.Type.Signed {
		return value{bits: uint64(int64(bits<<spare) >> spare)}, nil
	}
	return value{bits: bits << spare >> spare}, nil
}

func (c *compiler) index(array, index term) (term, error) {
	if s, ok := sequenceOf(array.typ); ok {
		array, _ = c.member(array, s.data.Name)
	}
	if array.typ.Kind != symbols.Array && array.typ.Kind != symbols.Pointer || index.typ.Kind != symbols.Integer {
		return term{}, errors.New("[] needs an array or a pointer, and an integer")
	}
	if array.typ.Kind == symbols.Pointer {
		array.eval = dereference(array).eval
	}
	element := array.typ.Elem()
	return term{element, func(m *machine) (value, error) {
		v, err := array.eval(m)
		if err != nil {
			return v, err
		}
		if m.dryRun != nil && v.inMemory {
			m.dryRun.note(arch.Span(arch.Addr(v.bits), uint64(array.typ.Size)), indexed)
		}
		i, err := m.integer(index)
		return v.part(int64(i.Bits) * int64(element.Size)), err
	}}, nil
}

func (c *compiler) namedType(name string) (*symbols.Type, error) {
	if target, ok := strings.CutSuffix(name, "*"); ok {
		t, err := c.namedType(target)
		return symbols.PointerTo(t, c.word), err
	}
	if zero, ok := cexpr.IntType(name, c.word); ok {
		return integerType(zero), nil
	}
	if t := map[string]*symbols.Type{"void": {}, "double": doubleType, "float": {Kind: symbols.Float, Size: 4}}[name]; t != nil {
		return t, nil
	}
	for _, image := range []symbols.Image{c.Image, c.Space.Images[0]} {
		if t := image.Type(name); t != nil {
			return t, nil
		}
	}
	return nil, fmt.Errorf("there is no type %s", name)
}

func (c *compiler) cast(operand term, name string) (term, error) {
	t, err := c.namedType(name)
	if err != nil {
		return term{}, err
	}
	operand = c.decay(operand)
	if !isScalar(t) || !isScalar(operand.typ) || t.Size > 8 {
		return term{}, fmt.Errorf("cannot cast this to %s: only numbers and pointers convert", name)
	}
	return convert(operand, t), nil
}

func convert(operand term, t *symbols.Type) term {
	return term{t, func(m *machine) (value, error) {
		if t.Kind != symbols.Float && operand.typ.Kind != symbols.Float {
			i, err := m.integer(operand)
			return value{bits: i.Bits}, err
		}
		f, err := m.float(operand)
		if t.Kind == symbols.Float {
			return floatValue(f, t), err
		}
		return value{bits: uint64(int64(f))}, err
	}}
}
