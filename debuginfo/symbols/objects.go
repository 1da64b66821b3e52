package symbols

import (
	"debug/dwarf"
	"debug/elf"
	"path"
	"sort"

	"github.com/backstep-dev/backstep/arch"
)

// ObjectAt returns the variable whose symbol holds addr, or nil.
func (st *symbolTable) ObjectAt(addr arch.Addr) *Symbol {
	const aliases = 8
	symbols := st.symbols()
	last := sort.Search(len(symbols), func(i int) bool { return symbols[i].Start > addr }) - 1
	var found *Symbol
	for i := last; i >= max(0, last-aliases); i-- {
		if s := &symbols[i]; s.Type == elf.STT_OBJECT && s.Contains(addr) {
			found = s
		}
	}
	return found
}

// Caller leaves the innermost inlined function, for the scope that it was called in. It returns nil if there is none.
func (s *Scope) Caller() *Scope {
	function := s.innermost.enclosing(isFunction)
	if function == nil || function.Tag != dwarf.TagInlinedSubroutine {
		return nil
	}
	outer := *s
	outer.innermost = function.parent
	return &outer
}

// SourcePath makes the name of a source absolute, if the compiler's directory is.
func (s *Scope) SourcePath(name string) string {
	if s.innermost != nil {
		if dir := s.innermost.unit.header.Text(dwarf.AttrCompDir); path.IsAbs(dir) {
			return under(dir, name)
		}
	}
	return name
}

// Register returns the DWARF register that holds all of a variable, if one does.
func (v *Variable) Register() (int, bool) {
	const opReg0 = 0x50
	if len(v.Location) == 1 && opReg0 <= v.Location[0] && v.Location[0] < opBreg0 {
		return int(v.Location[0] - opReg0), true
	}
	return 0, false
}
