package dwarfinfo

import "sync"

// The sections that the columns of a package's index stand for, by its version. 2 is GNU's.
var packageColumns = map[uint64]map[uint64]string{
	2: {1: "info", 2: "types", 3: "abbrev", 5: "loc", 6: "str_offsets"},
	5: {1: "info", 3: "abbrev", 5: "loclists", 6: "str_offsets", 8: "rnglists"},
}

// addPackage reads a .dwp file, in which each unit has its own part of each section (DWARF 5, section 7.3.5).
func (f *File) addPackage(read Sections) {
	whole := map[string]func() []byte{}
	for _, columns := range packageColumns {
		for _, name := range columns {
			whole[name] = sync.OnceValue(func() []byte { return read(name) })
		}
	}
	tables := map[uint64]abbreviationTables{} // a type unit shares those of its compilation unit
	for _, index := range []string{"cu_index", "tu_index"} {
		for _, parts := range readIndex(read(index)) {
			part := func(name string) []byte {
				if parts[name].size == 0 {
					return nil
				}
				r := readerAt(whole[name](), parts[name].offset)
				return r.bytes(parts[name].size)
			}
			own := newSections(part)
			own.str = f.sections.str
			key := parts["abbrev"].offset
			if tables[key] == nil {
				tables[key] = abbreviationTables{}
			}
			f.addUnits(part("info"), false, own, tables[key])
			f.addUnits(part("types"), true, own, tables[key])
		}
	}
}

type contribution struct{ offset, size uint64 }

// readIndex returns each unit's part of each section. It passes over the hash table, since units have their ids too.
func readIndex(index []byte) (rows []map[string]contribution) {
	const slotSize, cellSize = 12, 4
	r := reader{data: index}
	version, columns, units, slots := r.fixed(4), r.fixed(4), r.fixed(4), r.fixed(4)
	r.bytes(slots * slotSize)
	if columns == 0 || columns*units > uint64(len(index)) {
		return nil
	}
	heads := r.bytes(columns * cellSize)
	offsets, sizes := reader{data: r.bytes(units * columns * cellSize)}, reader{data: r.bytes(units * columns * cellSize)}
	for sizes.more() {
		row := map[string]contribution{}
		for head := (reader{data: heads}); head.more(); {
			row[packageColumns[version][head.fixed(cellSize)]] = contribution{offsets.fixed(cellSize), sizes.fixed(cellSize)}
		}
		rows = append(rows, row)
	}
	return rows
}
