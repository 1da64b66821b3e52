package symbols

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"path"
	"slices"
	"sort"

	"github.com/backstep-dev/backstep/arch"
)

type lineTable struct {
	files []*dwarf.LineFile
	rows  []lineRow // by address
}

type lineRow struct {
	addr                   arch.Addr
	file                   *dwarf.LineFile // nil past the end of a sequence
	line                   int32
	statement, prologueEnd bool
}

// linePrograms has debug/dwarf run the programs of .debug_line, on behalf of an empty unit.
type linePrograms struct {
	section []byte
	data    *dwarf.Data
}

func newLinePrograms(file *elf.File, strings []byte, wordSize int) *linePrograms {
	emptyUnit := []byte{8, 0, 0, 0, 4, 0, 0, 0, 0, 0, byte(wordSize), 0}
	p := &linePrograms{section: debugSection(file, "line")}
	p.data, _ = dwarf.New([]byte{0}, nil, nil, emptyUnit, p.section, nil, nil, strings) // it is well formed
	_ = p.data.AddSection(".debug_line_str", debugSection(file, "line_str"))
	return p
}

func (u *unit) lineReader() *dwarf.LineReader {
	const emptyRoot = 11 // its offset
	defer survive()
	programs := u.linePrograms()
	offset, ok := u.header.Val(dwarf.AttrStmtList).(int64)
	if !ok || !listsAreModest(programs.section[offset:]) {
		return nil
	}
	r, _ := programs.data.LineReader(&dwarf.Entry{Offset: emptyRoot, Field: []dwarf.Field{
		{Attr: dwarf.AttrStmtList, Val: offset}, {Attr: dwarf.AttrCompDir, Val: u.header.Text(dwarf.AttrCompDir)},
	}})
	return r
}

func (u *unit) readLines() (table *lineTable) {
	table = &lineTable{}
	defer survive()
	r := u.lineReader()
	if r == nil {
		return table
	}
	var e dwarf.LineEntry
	for start := 0; r.Next(&e) == nil; {
		row := lineRow{arch.Addr(e.Address), e.File, int32(e.Line), e.IsStmt, e.PrologueEnd}
		if !e.EndSequence {
			table.rows = append(table.rows, row)
			continue
		}
		for n := len(table.rows); n > start && (table.rows[n-1].addr == row.addr || table.rows[start].addr == 0); n-- {
			table.rows = table.rows[:n-1] // rows with no instruction, and code that the linker dropped
		}
		table.rows = append(table.rows, lineRow{addr: row.addr})
		start = len(table.rows)
	}
	table.files = r.Files()
	slices.SortStableFunc(table.rows, func(a, b lineRow) int { return cmp.Or(cmp.Compare(a.addr, b.addr), int(min(a.line, 1)-min(b.line, 1))) })
	return table
}

func (t *lineTable) fileName(index int64) string {
	if index < 0 || index >= int64(len(t.files)) || t.files[index] == nil {
		return ""
	}
	return t.files[index].Name
}

func (t *lineTable) after(addr arch.Addr) int {
	return sort.Search(len(t.rows), func(i int) bool { return t.rows[i].addr > addr })
}

func (t *lineTable) placeAt(addr arch.Addr) Place {
	last := t.after(addr) - 1
	if last < 0 || t.rows[last].file == nil {
		return Place{}
	}
	row := t.rows[last]
	for i := last; i >= 0 && t.rows[i].addr == row.addr && !row.statement; i-- {
		if t.rows[i].statement && t.rows[i].file == row.file { // another file's is of an inlined call that has no code here
			row = t.rows[i]
		}
	}
	return Place{File: row.file.Name, Line: int(row.line)}
}

// bodyStart returns where a function has set up its frame and stored its arguments.
func (t *lineTable) bodyStart(function arch.Range) arch.Addr {
	end := t.after(function.End - 1)
	rows := t.rows[min(t.after(function.Start-1), end):end]
	if i := slices.IndexFunc(rows, func(r lineRow) bool { return r.prologueEnd }); i >= 0 {
		return rows[i].addr
	}
	rows = slices.DeleteFunc(slices.Clone(rows), func(r lineRow) bool { return r.file == nil })
	if len(rows) < 2 {
		return function.Start
	}
	// Without a marker, the body is the second row, unless that only sets the stack protector's canary.
	if len(rows) > 3 && rows[1].line == rows[0].line && rows[2].line != rows[0].line && rows[1].addr != rows[0].addr {
		return rows[2].addr
	}
	return rows[1].addr
}

// directory is where the unit was compiled.
func (u *unit) directory() string {
	directory, _ := u.header.Val(dwarf.AttrCompDir).(string)
	return directory
}

// Line returns a scope where each function, or inlined copy, first reaches a source line, or
// else the next line that has code. known says whether the file was built from that source at all.
func (src *sourceInfo) Line(source string, line int) (scopes []*Scope, known bool) {
	if src.debug() == nil {
		return nil, false
	}
	query := NewSourceQuery(source)
	var best []lineRow
	for _, u := range src.debug().units {
		directory := u.directory()
		isSource := func(file *dwarf.LineFile) bool { return file != nil && query.matches(file.Name, directory) }
		if r := u.lineReader(); r == nil || !slices.ContainsFunc(r.Files(), isSource) {
			continue
		}
		known = true
		for _, row := range u.lines().rows {
			if !row.statement || int(row.line) < line || best != nil && row.line > best[0].line || !isSource(row.file) {
				continue
			}
			if best != nil && row.line < best[0].line {
				best = nil
			}
			best = append(best, row)
		}
	}
	seen := map[*node]bool{}
	for _, row := range best {
		scope := src.ScopeAt(row.addr)
		scope.leaveCallsAt(int64(row.line))
		if function := scope.innermost.enclosing(isFunction); !seen[function] {
			seen[function] = true
			scopes = append(scopes, scope)
		}
	}
	return scopes, known
}

// leaveCallsAt moves out of the functions that a line has inlined, to the line's own.
func (s *Scope) leaveCallsAt(line int64) {
	for n := s.innermost; n != nil; n = n.parent {
		if n.Tag == dwarf.TagInlinedSubroutine && n.number(dwarf.AttrCallLine) == line {
			s.innermost = n.parent
		}
	}
}

// Sources lists the names of the file's main source files.
func (src *sourceInfo) Sources() (names []string) {
	if d := src.debug(); d != nil {
		for _, u := range d.units {
			names = append(names, path.Base(u.whole().Root.Text(dwarf.AttrName)))
		}
	}
	return names
}
