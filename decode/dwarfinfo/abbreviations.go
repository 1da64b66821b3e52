package dwarfinfo

import "debug/dwarf"

// abbreviation is the layout that some entries share.
type abbreviation struct {
	tag         dwarf.Tag
	hasChildren bool
	fields      []field
}

type field struct {
	attr     dwarf.Attr
	form     form
	constant int64 // of DW_FORM_implicit_const
}

// abbreviationTable is by code. Compilers count those from 1.
type abbreviationTable struct {
	inOrder []*abbreviation
	others  map[uint64]*abbreviation
}

func (t *abbreviationTable) find(code uint64) *abbreviation {
	if code-1 < uint64(len(t.inOrder)) {
		return t.inOrder[code-1]
	}
	return t.others[code]
}

// abbreviationTables are those of one section, by offset.
type abbreviationTables map[uint64]*abbreviationTable

func (tables abbreviationTables) at(section []byte, offset uint64) *abbreviationTable {
	if tables[offset] == nil {
		tables[offset] = readAbbreviations(readerAt(section, offset))
	}
	return tables[offset]
}

func readAbbreviations(r reader) *abbreviationTable {
	table := &abbreviationTable{others: map[uint64]*abbreviation{}}
	var fields []field
	for code := r.unsigned(); code != 0; code = r.unsigned() {
		a := &abbreviation{tag: dwarf.Tag(r.unsigned()), hasChildren: r.fixed(1) != 0}
		first := len(fields)
		for {
			f := field{attr: dwarf.Attr(r.unsigned()), form: form(r.unsigned())}
			if f.form == 0 {
				break
			}
			if f.form == formImplicitConst {
				f.constant = r.signed()
			}
			fields = append(fields, f)
		}
		a.fields = fields[first:]
		if code == uint64(len(table.inOrder))+1 {
			table.inOrder = append(table.inOrder, a)
		} else {
			table.others[code] = a
		}
	}
	return table
}
