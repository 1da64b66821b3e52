package expr

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
)

// A value is cut, and ends in "...", past this many bytes of a string or scalars in all.
const maxText, maxScalars = 4096, 1024

// sequence is a struct that stands for the elements that it points to.
type sequence struct {
	data, length symbols.Member
	text         bool
}

var sequences = []struct {
	prefix, data, length string
	text                 bool
}{
	{repeatedBytes, "data", "length", true},
	{repeatedElements, "data", "length", false},
	{"string", "str", "len", true},                           // Go
	{"[]", "array", "len", false},                            // Go
	{"&str", "data_ptr", "length", true},                     // Rust
	{"&[", "data_ptr", "length", false},                      // Rust
	{"basic_string_view<char,", "_M_str", "_M_len", true},    // libstdc++
	{"basic_string<char,", "_M_p", "_M_string_length", true}, // libstdc++, inside _M_dataplus
}

func sequenceOf(t *symbols.Type) (sequence, bool) {
	for _, row := range sequences {
		if t.Kind != symbols.Struct || !strings.HasPrefix(t.Name, row.prefix) {
			continue
		}
		holder := t
		if inner, ok := findMember(t, "_M_dataplus"); ok && inner.BitOffset == 0 && inner.Type.Kind == symbols.Struct {
			holder = inner.Type
		}
		data, _ := findMember(holder, row.data)
		if length, ok := findMember(t, row.length); ok && data.Type != nil && data.Type.Kind == symbols.Pointer {
			return sequence{data, length, row.text}, true
		}
	}
	return sequence{}, false
}

// isText leaves out unsigned char, which more often holds numbers.
func isText(t *symbols.Type) bool {
	if t.Kind == symbols.Pointer || t.Kind == symbols.Array {
		return t.Elem().Char && (t.Elem().Signed || t.Kind == symbols.Pointer)
	}
	s, _ := sequenceOf(t)
	return s.text
}

func (m *machine) show(t *symbols.Type, v value) any {
	shown, err := m.convertToShow(t, v)
	if err != nil {
		return Explain(err)
	}
	return shown
}

func (m *machine) convertToShow(t *symbols.Type, v value) (any, error) {
	m.shown++
	if m.shown > maxScalars {
		return Word("..."), nil
	}
	switch t.Kind {
	case symbols.Void:
		return nil, fmt.Errorf("cannot show %s", cmp.Or(t.Name, "its type"))
	case symbols.Float:
		f, err := m.floatOf(t, v)
		if t.Size == 4 { // the shortest decimal that is this float
			f, _ = strconv.ParseFloat(strconv.FormatFloat(f, 'g', -1, 32), 64)
		}
		return f, err
	case symbols.Array:
		return m.showArray(t, v)
	case symbols.Struct:
		return m.showStruct(t, v)
	}
	if t.Size > 8 {
		data, err := m.load(v, min(t.Size, maxText))
		data = slices.Clone(data)
		slices.Reverse(data)
		return Word(fmt.Sprintf("%#x", data)), err
	}
	i, err := m.integerOf(t, v)
	switch name, named := t.Enumerators[i.Bits]; {
	case err != nil:
		return nil, err
	case named:
		return Word(name), nil
	case t.Kind == symbols.Bool:
		return i.Bits != 0, nil
	case t.Kind == symbols.Integer:
		return i.Number(), nil
	case i.Bits != 0 && isText(t):
		return m.cString(arch.Addr(i.Bits))
	}
	return arch.Addr(i.Bits), nil
}

// textChunk aligns the reads of a string, since the next page may not be mapped.
const textChunk = 256

// textReader is a Thread that treats those reads apart from others.
type textReader interface {
	readText(addr arch.Addr, buffer []byte) error
}

func (m *machine) cString(addr arch.Addr) (string, error) {
	read := m.Read
	if reader, ok := m.thread.(textReader); ok {
		read = reader.readText
	}
	var text []byte
	for len(text) < maxText {
		data := make([]byte, textChunk-addr%textChunk)
		if err := read(addr, data); err != nil {
			return "", err
		}
		before, _, ended := bytes.Cut(data, []byte{0})
		text = append(text, before...)
		addr += arch.Addr(len(data))
		if ended {
			return string(text), nil
		}
	}
	return string(text[:maxText]) + "...", nil
}

func (m *machine) showArray(t *symbols.Type, v value) (any, error) {
	switch {
	case t.Count == 0 && v.inMemory && isText(t):
		return m.cString(arch.Addr(v.bits))
	case t.Count == 0 && v.inMemory:
		return arch.Addr(v.bits), nil
	case isText(t):
		text, err := m.text(v, t.Count)
		text, _, _ = strings.Cut(text, "\x00")
		return text, err
	}
	return m.elements(t.Elem(), v, t.Count), nil
}

func (m *machine) text(v value, length int) (string, error) {
	if length == 0 { // its pointer need not be valid
		return "", nil
	}
	data, err := m.load(v, min(length, maxText))
	if length > maxText {
		return string(data) + "...", err
	}
	return string(data), err
}

func (m *machine) elements(t *symbols.Type, first value, count int) []any {
	elements := []any{}
	for i := 0; i < count && m.shown <= maxScalars; i++ {
		elements = append(elements, m.show(t, first.part(int64(i*t.Size))))
	}
	return elements
}

func (m *machine) showStruct(t *symbols.Type, v value) (any, error) {
	if s, ok := sequenceOf(t); ok {
		return m.showSequence(s, v)
	}
	fields := []Field{}
	members, err := m.present(flatten(t), v)
	if err != nil {
		return nil, err
	}
	for _, member := range members {
		part, err := m.member(v, member)
		if err != nil {
			return nil, err
		}
		fields = append(fields, Field{Name: member.Name, Value: m.show(member.Type, part)})
	}
	return fields, nil
}

// present leaves out the variants that a value is not.
func (m *machine) present(members []symbols.Member, v value) (kept []symbols.Member, _ error) {
	var defaults []symbols.Member
	matched := false
	for _, member := range members {
		switch variant := member.Variant; {
		case variant == nil || m.dryRun != nil:
			kept = append(kept, member)
		case variant.IsDefault:
			defaults = append(defaults, member)
		default:
			tag, err := m.integerOf(variant.Tag.Type, v.part(int64(variant.Tag.BitOffset/8)))
			if err != nil {
				return nil, err
			}
			if tag.Bits == tag.With(variant.Value).Bits {
				kept, matched = append(kept, member), true
			}
		}
	}
	if matched {
		return kept, nil
	}
	return append(kept, defaults...), nil
}

func (m *machine) showSequence(s sequence, v value) (any, error) {
	data, err := m.integerOf(s.data.Type, v.part(int64(s.data.BitOffset/8)))
	if err != nil {
		return nil, err
	}
	length, err := m.integerOf(s.length.Type, v.part(int64(s.length.BitOffset/8)))
	if err != nil {
		return nil, err
	}
	first, count := value{inMemory: true, bits: data.Bits}, int(min(length.Bits, maxText+1))
	if s.text {
		return m.text(first, count)
	}
	return m.elements(s.data.Type.Elem(), first, count), nil
}

// Field is a named value. Value is an int64, a uint64, an arch.Addr, a float64, a bool,
// a string of any bytes, a Word, a []any of these or a []Field.
type Field struct {
	Name  string
	Value any
}

// Word is text that is not a string of the target's: an enumerator, or why there is no value.
type Word string
