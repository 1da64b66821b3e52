package symbols

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// Scope is what the source can name at one instruction.
type Scope struct {
	PC     arch.Addr
	source *sourceInfo
	// notEntered is the outermost inlined call that begins where its function does, or nil.
	notEntered *node
	innermost  *node // a block, a function or a unit; nil without DWARF
}

// ScopeAt returns the innermost scope at an address. The first instruction of an inlined
// function belongs to it, but that of a whole function belongs to no function inlined there.
func (src *sourceInfo) ScopeAt(addr arch.Addr) *Scope {
	s := &Scope{PC: addr, source: src}
	if d := src.debug(); d != nil {
		if i := slices.IndexFunc(d.units, func(u *unit) bool { return covers(u.ranges, addr) }); i >= 0 {
			if root := d.units[i].root(); root != nil {
				s.innermost = cmp.Or(root.narrowest(addr), root)
			}
		}
	}
	if s.AtEntry() {
		for n := s.innermost; n != s.function(); n = n.parent {
			if n.Tag == dwarf.TagInlinedSubroutine {
				s.notEntered = n
			}
		}
		s.innermost = s.function()
	}
	return s
}

// function returns the function whose frame the scope is in, or nil.
func (s *Scope) function() *node {
	return s.innermost.enclosing(func(n *node) bool { return n.Tag == dwarf.TagSubprogram })
}

// AtEntry reports whether the scope is at the first instruction of a function that has DWARF.
func (s *Scope) AtEntry() bool { return s.function() != nil && s.function().entry() == s.PC }

// Entry returns the first instruction of the function, which must have DWARF.
func (s *Scope) Entry() arch.Addr { return s.function().entry() }

// Outermost leaves any inlined functions, for the one that they are in.
func (s *Scope) Outermost() *Scope {
	outer := *s
	for n := s.innermost; n != nil; n = n.parent {
		if n.Tag == dwarf.TagInlinedSubroutine {
			outer.innermost = n.parent
		}
	}
	return &outer
}

// Place returns the scope's function and source line.
func (s *Scope) Place() Place {
	places := s.source.Places(s.PC)
	if function := s.innermost.enclosing(isFunction); function != nil {
		name := function.functionName()
		if i := slices.IndexFunc(places, func(p Place) bool { return p.Function == name }); i >= 0 {
			return places[i]
		}
		return Place{Function: name, File: places[0].File, Line: places[0].Line, Inlined: true}
	}
	return places[0]
}

// The values of DW_AT_language that matter here.
const languageGo, languageRust = 0x16, 0x1c

func (n *node) isIn(language int64) bool {
	return n != nil && n.unit.whole().Root.Val(dwarf.AttrLanguage) == language
}

// IsGo reports whether the code was compiled from Go.
func (s *Scope) IsGo() bool { return s.innermost.isIn(languageGo) }

// Body returns the scope just past the prologue of the function.
func (s *Scope) Body() *Scope {
	body := *s
	if function := s.function(); function != nil && len(function.Ranges()) > 0 {
		body.PC = function.unit.lines().bodyStart(arch.Range{Start: function.entry(), End: function.Ranges()[0].End})
	}
	return &body
}

func (s *Scope) inPrologue() bool {
	return s.AtEntry() || s.function() != nil && s.function().entry() < s.PC && s.PC < s.Body().PC
}

// locals lists the variables of the innermost function, innermost first.
func (s *Scope) locals() (locals []*node) {
	for n := s.innermost; n != nil && n.parent != nil; n = n.parent {
		// What was optimized away altogether, and static variables, are only in the abstract entry.
		for _, version := range n.lineage() {
			for _, child := range version.children {
				if child.Tag == dwarf.TagVariable && child.Val(dwarf.AttrDeclaration) == nil || child.Tag == dwarf.TagFormalParameter {
					locals = append(locals, child)
				}
			}
		}
		if isFunction(n) {
			break
		}
	}
	return locals
}

// LocalNames lists the arguments and local variables.
func (s *Scope) LocalNames() (names []string) {
	for _, n := range s.locals() {
		names = append(names, n.name())
	}
	return names
}

// Local finds an argument or a local variable. It returns nil if there is none.
func (s *Scope) Local(name string) *Variable {
	for _, n := range s.locals() {
		if n.name() == name {
			return s.variable(n)
		}
	}
	return nil
}

// Static finds a variable that only the scope's own unit can see. It returns nil if there is none.
func (s *Scope) Static(name string) *Variable {
	if s.innermost != nil {
		for _, n := range s.innermost.enclosing(func(n *node) bool { return n.parent == nil }).children {
			if n.Tag == dwarf.TagVariable && n.name() == name && n.inherited(dwarf.AttrExternal) == nil {
				return s.variable(n)
			}
		}
	}
	return nil
}

// Global finds a variable or an enumerator outside any function. It returns nil if there is none.
func (src *sourceInfo) Global(name string) *Variable {
	var declared *Type
	if d := src.debug(); d != nil {
		candidates := d.named(name, dwarf.TagVariable, dwarf.TagEnumerator)
		// Link-time optimization leaves each variable twice, and only one has its place.
		slices.SortStableFunc(candidates, func(a, b *node) int { return placeless(a) - placeless(b) })
		for _, query := range []Query{NewQuery(name, false), NewQuery(name, true)} {
			for _, n := range candidates {
				qualified := n.qualifiedName()
				if n.enclosing(isFunction) != nil || !query.matches(qualified) || qualified != name && strings.Contains(qualified, ".") && qualified != "main."+name {
					continue
				}
				if n.Val(dwarf.AttrDeclaration) == nil && !src.isUnplacedThreadLocal(n) {
					return (&Scope{source: src}).variable(n)
				}
				declared = n.valueType()
			}
		}
	}
	if symbol := src.table.Symbol(name); symbol != nil {
		return symbolVariable(symbol, declared, src.abi.WordSize)
	}
	return nil
}

func placeless(n *node) int {
	if n.Has(dwarf.AttrLocation) {
		return 0
	}
	return 1
}

// isUnplacedThreadLocal recognizes those of GCC for arm64, whose place only their symbol gives.
func (src *sourceInfo) isUnplacedThreadLocal(n *node) bool {
	if n.Val(dwarf.AttrLocation) != nil || n.inherited(dwarf.AttrExternal) == nil {
		return false
	}
	symbol := src.table.Symbol(n.name())
	return symbol != nil && symbol.Type == elf.STT_TLS
}

// FrameSize returns the least that the frame pointer is above the stack pointer in the body of
// the function. It reports false if the function has no frame pointer or resizes its frame.
func (s *Scope) FrameSize() (size uint64, known bool) {
	symbol := s.source.table.FunctionAt(s.PC)
	if symbol == nil {
		return 0, false
	}
	return s.source.abi.FrameSize(s.source.code.Code(symbol.Range), int(s.PC-symbol.Start))
}
