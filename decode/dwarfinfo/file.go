// Package dwarfinfo reads DWARF's entries, ranges and location lists, in versions 2 to 5.
//
// It follows what debug/dwarf does not: references into a supplementary file (dwz) and to type
// units, and split units (.dwo and .dwp) in both the standard's form and GNU's. Attributes are
// decoded only when asked for. What is malformed counts as absent. Reading is safe for concurrent use.
package dwarfinfo

import (
	"slices"
	"sort"
	"sync"
)

// Sections returns the contents of a section by a name such as "info" or "str_offsets", or nil.
type Sections func(name string) []byte

// SectionNames are all that a .dwo file is asked for.
var SectionNames = []string{"info", "types", "abbrev", "str", "str_offsets", "rnglists", "loc", "loclists"}

// sections are those that a unit refers to. Each is read when it is first needed.
type sections struct {
	abbrev, str, lineStr, strOffsets, addr, ranges, rnglists, loc, loclists func() []byte
}

func newSections(read Sections) *sections {
	lazy := func(name string) func() []byte { return sync.OnceValue(func() []byte { return read(name) }) }
	return &sections{
		abbrev: lazy("abbrev"), str: lazy("str"), lineStr: lazy("line_str"), strOffsets: lazy("str_offsets"), addr: lazy("addr"),
		ranges: lazy("ranges"), rnglists: lazy("rnglists"), loc: lazy("loc"), loclists: lazy("loclists"),
	}
}

// File is the units of one ELF file.
type File struct {
	Units []*Unit

	supplement *File // or nil
	sections   *sections
	isSplit    bool
	// info holds the units of .debug_info, by offset.
	info        []*Unit
	types, byID map[uint64]*Unit
}

// New reads the headers of a file's units. supplement is nil unless dwz has moved some entries there.
func New(read Sections, supplement *File) *File {
	f := newFile(read)
	f.supplement = supplement
	f.addSections(read)
	return f
}

// NewSplit is New for a .dwo or a .dwp file.
func NewSplit(read Sections) *File {
	f := newFile(read)
	f.isSplit = true
	if read("cu_index") == nil {
		f.addSections(read)
	} else {
		f.addPackage(read)
	}
	return f
}

func newFile(read Sections) *File {
	return &File{sections: newSections(read), types: map[uint64]*Unit{}, byID: map[uint64]*Unit{}}
}

func (f *File) addSections(read Sections) {
	tables := abbreviationTables{}
	f.addUnits(read("info"), false, f.sections, tables)
	f.info = f.Units
	f.addUnits(read("types"), true, f.sections, tables)
}

func (f *File) addUnits(section []byte, ofTypes bool, s *sections, tables abbreviationTables) {
	for r := (reader{data: section}); r.more(); {
		u := &Unit{file: f, sections: s, start: r.at}
		if !u.readHeader(&r, ofTypes, tables) {
			continue
		}
		f.Units = append(f.Units, u)
		if u.typeOffset != 0 {
			f.types[u.id] = u
		} else if f.isSplit {
			f.byID[u.id] = u
		}
	}
}

// Strings returns .debug_str.
func (f *File) Strings() []byte { return f.sections.str() }

// TypeUnits returns the units that each hold one type.
func (f *File) TypeUnits() []*Unit {
	return slices.DeleteFunc(slices.Clone(f.Units), func(u *Unit) bool { return u.typeOffset == 0 })
}

// Join returns the unit of a split file that a skeleton stands for, or nil. Only the
// unit that it returns knows its addresses.
func (f *File) Join(skeleton *Unit) *Unit {
	found := f.byID[skeleton.id]
	if found == nil {
		return nil
	}
	joined := *found
	joined.skeleton, joined.Root.Unit = skeleton, &joined
	return &joined
}

// entryAt returns the entry at an offset in .debug_info. The file may be nil.
func (f *File) entryAt(offset uint64) Entry {
	if f == nil {
		return Entry{}
	}
	after := sort.Search(len(f.info), func(i int) bool { return uint64(f.info[i].start) > offset })
	if after == 0 {
		return Entry{}
	}
	u := f.info[after-1]
	return u.EntryAt(offset - uint64(u.start))
}

func (f *File) typeEntry(signature uint64) Entry {
	if u := f.types[signature]; u != nil {
		return u.EntryAt(u.typeOffset)
	}
	return Entry{}
}
