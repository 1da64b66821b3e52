package symbols

import (
	"cmp"
	"debug/elf"
	"slices"
	"sort"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// Symbol is a function or an object of a symbol table.
type Symbol struct {
	Name string
	arch.Range
	Type  elf.SymType
	bind  elf.SymBind
	thumb bool
}

// isCode reports whether the symbol is a function.
func (s *Symbol) isCode() bool { return s.Type == elf.STT_FUNC || s.Type == elf.STT_GNU_IFUNC }

// symbolTable is a file's ELF symbols, full and dynamic.
type symbolTable struct {
	elf      *elf.File
	separate func() *elf.File
	code     *segments
	symbols  func() []Symbol // by address
	regions  []region        // by address, once symbols has run
}

func (st *symbolTable) readSymbols() (symbols []Symbol) {
	defer survive()
	full, _ := st.elf.Symbols()
	sections := st.elf.Sections
	if len(full) == 0 && st.separate() != nil {
		full, _ = st.separate().Symbols()
		sections = st.separate().Sections
	}
	dynamic, _ := st.elf.DynamicSymbols()
	for _, s := range append(full, dynamic...) {
		kind := elf.ST_TYPE(s.Info)
		if s.Section == elf.SHN_UNDEF || s.Section >= elf.SHN_LORESERVE || s.Name == "" {
			continue
		}
		if s.Name[0] == '$' && mappingSymbol.MatchString(s.Name) {
			st.addRegion(s, sections)
			continue
		}
		mode := s.Value & uint64(st.code.abi.ModeBit)
		if kind != elf.STT_FUNC && kind != elf.STT_GNU_IFUNC {
			mode = 0
		}
		if kind == elf.STT_NOTYPE && st.code.Code(arch.Span(arch.Addr(s.Value), 1)) != nil {
			kind = elf.STT_FUNC // a label in assembly
		}
		if kind != elf.STT_NOTYPE && kind != elf.STT_SECTION {
			name, _, _ := strings.Cut(s.Name, "@")
			symbols = append(symbols, Symbol{name, arch.Span(arch.Addr(s.Value-mode), s.Size), kind, elf.ST_BIND(s.Info), mode != 0})
		}
	}
	slices.SortStableFunc(st.regions, func(a, b region) int { return cmp.Compare(a.start, b.start) })
	slices.SortFunc(symbols, func(a, b Symbol) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), a.obscurity()-b.obscurity(), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(symbols)
}

// obscurity ranks the aliases of one address.
func (s *Symbol) obscurity() int {
	rank := 2 * (len(s.Name) - len(strings.TrimLeft(s.Name, "_")))
	switch s.bind {
	case elf.STB_WEAK:
		rank++
	case elf.STB_LOCAL:
		rank += 20
	}
	if s.Len() == 0 {
		rank += 100
	}
	return rank
}

// Symbol returns the symbol with exactly this name, or nil.
func (st *symbolTable) Symbol(name string) *Symbol {
	symbols := st.symbols()
	if i := slices.IndexFunc(symbols, func(s Symbol) bool { return s.Name == name }); i >= 0 {
		return &symbols[i]
	}
	return nil
}

// Exports reports whether the file defines a name for others to use.
func (st *symbolTable) Exports(name string) bool {
	return slices.ContainsFunc(st.symbols(), func(s Symbol) bool { return s.bind != elf.STB_LOCAL && s.Name == name })
}

// Imports reports whether the file uses a function of another.
func (st *symbolTable) Imports(name string) bool {
	defer survive()
	dynamic, _ := st.elf.DynamicSymbols()
	return slices.ContainsFunc(dynamic, func(s elf.Symbol) bool { return s.Name == name && s.Section == elf.SHN_UNDEF })
}

// FunctionAt returns the function that holds addr, or nil.
func (st *symbolTable) FunctionAt(addr arch.Addr) (found *Symbol) {
	const labelsInside = 64
	symbols := st.symbols()
	last := sort.Search(len(symbols), func(i int) bool { return symbols[i].Start > addr }) - 1
	for i := last; i >= max(0, last-labelsInside); i-- {
		if s := &symbols[i]; s.isCode() && s.Contains(addr) && (found == nil || s.Start == found.Start) {
			found = s
		}
	}
	if found == nil && last >= 0 && symbols[last].isCode() && symbols[last].Len() == 0 {
		return &symbols[last]
	}
	return found
}
