package symbols

import (
	"cmp"
	"debug/dwarf"
	"math"
	"strings"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/dwarfop"
)

// Kind is a family of types.
type Kind uint8

// The kinds. Void stands for any type whose values cannot be shown.
const (
	Void Kind = iota
	Integer
	Bool
	Float
	Pointer
	Reference
	Array
	Struct
)

// Type is a type with its typedefs and qualifiers taken off.
type Type struct {
	Kind         Kind
	Name         string
	Size         int
	Signed, Char bool
	// Elem is what a pointer points to, or an array holds Count of.
	Elem  func() *Type
	Count int
	// Members of a struct include its base classes and anonymous members, with no name.
	Members func() []Member
	// Enumerators names the values of an enumeration.
	Enumerators map[uint64]string

	// A complex number is a Struct, and a vector an Array, but conventions treat them apart.
	isComplex, isVector bool
	entry               *node // of a struct
}

// IsExtended reports whether the type has the x87's format, if it is one of x86's.
func (t *Type) IsExtended() bool {
	return t.Kind == Float && t.Size > 8 && !strings.Contains(t.Name, "128")
}

// Member is a part of a struct. Bits is 0 unless it is a bit field.
type Member struct {
	Name            string
	Type            *Type
	BitOffset, Bits int
	// Variant, unless nil, says when the member is there, as one case of a Rust enum.
	Variant *Variant
}

// Variant is the condition that a Tag has a Value. The default is there when no other is, and may have no Tag.
type Variant struct {
	Tag       *Member
	Value     uint64
	IsDefault bool
}

// PointerTo returns the type of pointers to t.
func PointerTo(t *Type, wordSize int) *Type {
	return &Type{Kind: Pointer, Size: wordSize, Elem: func() *Type { return t }}
}

// The base types, by DW_AT_encoding.
var encodings = map[int64]Type{
	0x02: {Kind: Bool}, 0x04: {Kind: Float}, 0x05: {Kind: Integer, Signed: true}, 0x06: {Kind: Integer, Signed: true, Char: true},
	0x07: {Kind: Integer}, 0x08: {Kind: Integer, Char: true}, 0x10: {Kind: Integer},
}

const complexEncoding, attrGNUVector = 0x03, 0x2107

func complexType(t Type) Type {
	part := &Type{Kind: Float, Name: strings.TrimPrefix(t.Name, "complex "), Size: t.Size / 2}
	members := []Member{{Name: "real", Type: part}, {Name: "imag", Type: part, BitOffset: 8 * part.Size}}
	t.Kind, t.isComplex, t.Members = Struct, true, func() []Member { return members }
	return t
}

// valueType returns the type that an entry has or refers to.
func (n *node) valueType() *Type {
	target := n.follow(n.inherited(dwarf.AttrType))
	if target == nil {
		return &Type{}
	}
	return target.asType()
}

func (n *node) asType() *Type {
	t := n.unit.types[n]
	if t == nil {
		t = &Type{}
		n.unit.types[n] = t // ends a malformed cycle
		n.unit.typeDepth++
		if n.unit.typeDepth < maxNesting {
			*t = n.readType()
		}
		n.unit.typeDepth--
	}
	return t
}

func (n *node) readType() Type {
	const maxSize = min(1<<40, math.MaxInt)
	t := Type{Name: n.name(), Size: int(min(uint64(n.number(dwarf.AttrByteSize)), maxSize))}
	switch n.Tag {
	case dwarf.TagBaseType:
		if n.number(dwarf.AttrEncoding) == complexEncoding {
			return complexType(t)
		}
		base := encodings[n.number(dwarf.AttrEncoding)]
		t.Kind, t.Signed, t.Char = base.Kind, base.Signed, base.Char
	case dwarf.TagTypedef, dwarf.TagConstType, dwarf.TagVolatileType, dwarf.TagRestrictType, dwarf.TagAtomicType:
		return *n.valueType()
	case dwarf.TagPointerType:
		t.Kind, t.Size, t.Elem = Pointer, n.unit.source.abi.WordSize, n.valueType
	case dwarf.TagReferenceType, dwarf.TagRvalueReferenceType:
		t.Kind, t.Size, t.Elem = Reference, n.unit.source.abi.WordSize, n.valueType
	case dwarf.TagEnumerationType:
		if definition := n.definition(); definition != nil {
			return *definition.asType()
		}
		t.Kind, t.Signed, t.Enumerators = Integer, n.valueType().Signed, map[uint64]string{}
		for _, child := range n.children {
			t.Enumerators[uint64(child.number(dwarf.AttrConstValue))] = child.name()
		}
	case dwarf.TagArrayType:
		t = arrayType(n.valueType(), n.children[:min(len(n.children), maxNesting)])
		t.isVector = n.Has(attrGNUVector)
	case dwarf.TagStructType, dwarf.TagClassType, dwarf.TagUnionType:
		if definition := n.definition(); definition != nil {
			return *definition.asType()
		}
		t.Kind, t.Members, t.entry = Struct, sync.OnceValue(n.members), n
	}
	return t
}

// definition finds, in another unit, a type that n only declares.
func (n *node) definition() *node {
	if n.Has(dwarf.AttrSignature) {
		return n.follow(n.Val(dwarf.AttrSignature))
	}
	if n.Val(dwarf.AttrDeclaration) != nil {
		for _, other := range n.unit.named(n.name(), n.Tag) {
			if other.Val(dwarf.AttrDeclaration) == nil && other.qualifiedName() == n.qualifiedName() {
				return other
			}
		}
	}
	return nil
}

// arrayType gives an array whose length is not constant a Count of 0.
func arrayType(element *Type, dimensions []*node) Type {
	if len(dimensions) == 0 {
		return *element
	}
	inner := arrayType(element, dimensions[1:])
	count := dimensions[0].number(dwarf.AttrCount)
	if last, ok := dimensions[0].Val(dwarf.AttrUpperBound).(int64); ok {
		count = last + 1
	}
	count = max(count, 0)
	return Type{Kind: Array, Count: int(count), Size: max(0, int(count)*inner.Size), Elem: func() *Type { return &inner }}
}

func (n *node) members() (members []Member) {
	for _, child := range n.children {
		switch {
		case child.Tag == dwarf.TagVariantPart:
			members = append(members, child.variants()...)
		case child.Tag != dwarf.TagMember && child.Tag != dwarf.TagInheritance:
		case child.Val(dwarf.AttrDeclaration) == nil && !strings.HasPrefix(child.name(), "_vptr"):
			members = append(members, child.asMember())
		}
	}
	return members
}

// asMember gives one that has no fixed place a type that cannot be shown.
func (n *node) asMember() Member {
	m := Member{Name: n.name(), Type: n.valueType(), Bits: int(n.number(dwarf.AttrBitSize))}
	if m.Name == "" && (n.Has(dwarf.AttrName) || m.Type.Kind != Struct) {
		m.Name = "?"
	}
	offset := n.number(dwarf.AttrDataMemberLoc)
	if code, ok := n.Val(dwarf.AttrDataMemberLoc).([]byte); ok {
		value, err := (&dwarfop.Context{Machine: noMachine{}, WordSize: 8}).Value(code, 0)
		if err != nil {
			return Member{Name: cmp.Or(m.Type.Name, "?"), Type: &Type{Name: "a virtual base"}}
		}
		offset = int64(value)
	}
	m.BitOffset = int(8*offset + n.number(dwarf.AttrDataBitOffset))
	if fromTop, ok := n.Val(dwarf.AttrBitOffset).(int64); ok {
		m.BitOffset += 8*m.Type.Size - int(fromTop) - m.Bits
	}
	if m.BitOffset < 0 || m.Bits < 0 || m.Bits > 64 {
		return Member{Name: cmp.Or(m.Name, "?"), Type: &Type{Name: "so wide a bit field"}}
	}
	return m
}

func (n *node) variants() (members []Member) {
	var tag *Member
	if entry := n.follow(n.Val(dwarf.AttrDiscr)); entry != nil {
		tag = new(entry.asMember())
	}
	for _, variant := range n.children {
		if variant.Tag != dwarf.TagVariant {
			continue
		}
		value := uint64(variant.number(dwarf.AttrDiscrValue))
		if wide, ok := variant.Val(dwarf.AttrDiscrValue).([]byte); ok {
			value = arch.Word(wide)
		}
		for _, member := range variant.members() {
			member.Variant = &Variant{tag, value, tag == nil || !variant.Has(dwarf.AttrDiscrValue)}
			members = append(members, member)
		}
	}
	return members
}

// Type finds a type by a name such as "size_t" or "struct stat". It returns nil if there is none.
func (src *sourceInfo) Type(name string) *Type {
	if src.debug() == nil {
		return nil
	}
	name = name[strings.LastIndexByte(name, ' ')+1:]
	for _, n := range src.debug().named(name, dwarf.TagTypedef, dwarf.TagStructType, dwarf.TagClassType, dwarf.TagUnionType, dwarf.TagEnumerationType, dwarf.TagBaseType) {
		if n.qualifiedName() == name {
			return n.asType()
		}
	}
	return nil
}
