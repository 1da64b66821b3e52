package dwarfinfo

import (
	"debug/dwarf"
	"iter"
)

// The attributes of split DWARF before version 5.
const (
	attrGNUDwoName    dwarf.Attr = 0x2130
	attrGNUDwoID      dwarf.Attr = 0x2131
	attrGNURangesBase dwarf.Attr = 0x2132
	attrGNUAddrBase   dwarf.Attr = 0x2133
)

// The values of DW_UT_ that have more in their headers.
const unitType, unitSkeleton, unitSplitCompile, unitSplitType = 2, 4, 5, 6

// Unit is a tree of entries.
type Unit struct {
	Root Entry

	file     *File
	sections *sections
	skeleton *Unit // of a split unit that has been joined to it
	// data is the whole unit, which lies at start in its section.
	data                             []byte
	start                            int
	version, offsetSize, addressSize int
	abbreviations                    *abbreviationTable
	// id is a type unit's signature, or what a skeleton and its split unit share.
	id, typeOffset                                       uint64
	strOffsetsBase, addrBase, rnglistsBase, loclistsBase uint64
}

// readHeader moves past the unit, and reports whether that can be used.
func (u *Unit) readHeader(section *reader, ofTypes bool, tables abbreviationTables) bool {
	const dwarf64 = 0xffffffff
	u.offsetSize = 4
	length := section.fixed(4)
	if length == dwarf64 {
		u.offsetSize, length = 8, section.fixed(8)
	}
	lengthSize := section.at - u.start
	section.bytes(length)
	u.data = section.data[u.start:section.at]
	r := reader{data: u.data, at: lengthSize}
	u.version = int(r.fixed(2))
	var kind, abbreviationsAt uint64
	if u.version >= 5 {
		kind, u.addressSize, abbreviationsAt = r.fixed(1), int(r.fixed(1)), r.fixed(u.offsetSize)
	} else {
		abbreviationsAt, u.addressSize = r.fixed(u.offsetSize), int(r.fixed(1))
	}
	switch {
	case ofTypes || kind == unitType || kind == unitSplitType:
		u.id, u.typeOffset = r.fixed(8), r.fixed(u.offsetSize)
	case kind == unitSkeleton || kind == unitSplitCompile:
		u.id = r.fixed(8)
	}
	if section.failed || r.failed || u.version < 2 || u.version > 5 || u.addressSize != 4 && u.addressSize != 8 {
		return false
	}
	u.abbreviations = tables.at(u.sections.abbrev(), abbreviationsAt)
	u.Root = u.EntryAt(uint64(r.at))
	u.readBases(uint64(lengthSize))
	switch u.Root.Tag {
	case dwarf.TagCompileUnit, dwarf.TagPartialUnit, dwarf.TagTypeUnit, dwarf.TagSkeletonUnit:
		return true
	}
	return false
}

func (u *Unit) readBases(lengthSize uint64) {
	number := func(attr dwarf.Attr) uint64 {
		value, _ := u.Root.attribute(attr)
		return value.number
	}
	u.id |= number(attrGNUDwoID)
	u.addrBase = number(dwarf.AttrAddrBase) | number(attrGNUAddrBase)
	u.strOffsetsBase, u.rnglistsBase, u.loclistsBase = number(dwarf.AttrStrOffsetsBase), number(dwarf.AttrRnglistsBase), number(dwarf.AttrLoclistsBase)
	if u.file.isSplit && u.version >= 5 { // its tables follow the headers of their sections
		u.strOffsetsBase, u.rnglistsBase, u.loclistsBase = lengthSize+4, lengthSize+8, lengthSize+8
	}
}

// SplitName returns the name of the .dwo file that has the rest of a skeleton, or else "".
func (u *Unit) SplitName() string {
	if u.file.isSplit {
		return ""
	}
	return u.Root.Text(dwarf.AttrDwoName) + u.Root.Text(attrGNUDwoName)
}

// linked returns the unit that is in the linked file, and so has the addresses.
func (u *Unit) linked() *Unit {
	if u.skeleton != nil {
		return u.skeleton
	}
	return u
}

// Address returns an entry of the unit's part of .debug_addr.
func (u *Unit) Address(index uint64) (addr uint64, ok bool) {
	u = u.linked()
	r := readerAt(u.sections.addr(), u.addrBase+index*uint64(u.addressSize))
	addr = r.fixed(u.addressSize)
	return addr, !r.failed
}

// EntryAt returns the entry at an offset from the unit's start, or the zero Entry.
func (u *Unit) EntryAt(offset uint64) Entry {
	r := readerAt(u.data, offset)
	return u.readEntry(&r)
}

// readEntry stops before the attributes.
func (u *Unit) readEntry(r *reader) Entry {
	offset := r.at
	code := r.unsigned()
	if code == 0 {
		return Entry{}
	}
	form := u.abbreviations.find(code)
	if form == nil {
		r.fail()
		return Entry{}
	}
	return Entry{Unit: u, Offset: offset, Tag: form.tag, abbreviation: form}
}

// Entries yields each entry before its children, with its depth below the root.
func (u *Unit) Entries() iter.Seq2[Entry, int] {
	return func(yield func(Entry, int) bool) {
		r := reader{data: u.data, at: u.Root.Offset}
		for depth := 0; r.more(); {
			if entry := u.readEntry(&r); entry.Unit == nil {
				depth--
			} else {
				for i := range entry.abbreviation.fields {
					u.skip(&r, entry.abbreviation.fields[i].form)
				}
				if r.failed || !yield(entry, depth) {
					return
				}
				if entry.abbreviation.hasChildren {
					depth++
				}
			}
			if depth <= 0 {
				return
			}
		}
	}
}
