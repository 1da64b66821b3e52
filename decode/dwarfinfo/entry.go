package dwarfinfo

import (
	"debug/dwarf"
	"slices"
)

// Entry is a debugging information entry. Entries can be compared. The zero one stands for none, and has no attributes.
type Entry struct {
	Unit *Unit
	// Offset is from the start of the unit.
	Offset int
	Tag    dwarf.Tag

	abbreviation *abbreviation
}

func (e Entry) fieldIndex(attr dwarf.Attr) int {
	if e.Unit == nil {
		return -1
	}
	return slices.IndexFunc(e.abbreviation.fields, func(f field) bool { return f.attr == attr })
}

// Has reports whether the entry has an attribute, even one that cannot be read.
func (e Entry) Has(attr dwarf.Attr) bool { return e.fieldIndex(attr) >= 0 }

func (e Entry) attribute(attr dwarf.Attr) (value, bool) {
	index := e.fieldIndex(attr)
	if index < 0 {
		return value{}, false
	}
	fields := e.abbreviation.fields
	if fields[index].form == formImplicitConst {
		return value{class: constant, number: uint64(fields[index].constant)}, true
	}
	r := reader{data: e.Unit.data, at: e.Offset}
	r.unsigned()
	for i := range index {
		e.Unit.skip(&r, fields[i].form)
	}
	v := e.Unit.read(&r, fields[index].form)
	if r.failed {
		return value{}, false
	}
	return v, true
}

// Val returns an attribute, or nil: an address as a uint64, a constant or an offset as an int64,
// a flag that is set as true, or a string, a []byte or an Entry.
func (e Entry) Val(attr dwarf.Attr) any {
	v, _ := e.attribute(attr)
	switch v.class {
	case address:
		return v.number
	case addressIndex:
		if addr, ok := e.Unit.Address(v.number); ok {
			return addr
		}
	case constant:
		return int64(v.number)
	case flag:
		if v.number != 0 {
			return true
		}
	case block:
		return v.bytes
	case inlineString, stringOffset, lineStringOffset, stringIndex, supplementString:
		if text := e.Unit.text(v); text != nil {
			return string(text)
		}
	case unitReference, fileReference, supplementReference, signature:
		if target := e.Unit.target(v); target.Unit != nil {
			return target
		}
	}
	return nil
}

// Text returns an attribute that is a string, or else "".
func (e Entry) Text(attr dwarf.Attr) string {
	v, _ := e.attribute(attr)
	return string(e.Unit.text(v))
}

// Ref returns the entry that an attribute refers to, or the zero one.
func (e Entry) Ref(attr dwarf.Attr) Entry {
	v, _ := e.attribute(attr)
	return e.Unit.target(v)
}

func (u *Unit) text(v value) []byte {
	var r reader
	switch v.class {
	case inlineString:
		return v.bytes
	case stringOffset:
		r = readerAt(u.sections.str(), v.number)
	case lineStringOffset:
		r = readerAt(u.sections.lineStr(), v.number)
	case stringIndex:
		offsets := readerAt(u.sections.strOffsets(), u.strOffsetsBase+v.number*uint64(u.offsetSize))
		if offset := offsets.fixed(u.offsetSize); !offsets.failed {
			r = readerAt(u.sections.str(), offset)
		}
	case supplementString:
		if u.file.supplement != nil {
			r = readerAt(u.file.supplement.sections.str(), v.number)
		}
	}
	return r.text()
}

func (u *Unit) target(v value) Entry {
	switch v.class {
	case unitReference:
		return u.EntryAt(v.number)
	case fileReference:
		return u.file.entryAt(v.number)
	case supplementReference:
		return u.file.supplement.entryAt(v.number)
	case signature:
		return u.file.typeEntry(v.number)
	}
	return Entry{}
}
