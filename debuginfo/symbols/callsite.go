package symbols

import (
	"debug/dwarf"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/dwarfop"
)

// Before DWARF 5, these were extensions.
const attrGNUCallValue, attrGNUCallTarget, attrGNUAllCalls, attrGNUAllTailCalls dwarf.Attr = 0x2111, 0x2113, 0x2117, 0x2116

// CallSite is what a compiler has noted of one call. Its expressions give values, in the caller's frame.
type CallSite struct {
	Image Image
	Scope *Scope
	// Target, unless nil, is the function that an indirect call went to, which may since have jumped to another.
	Target *Variable
	entry  *node
}

// CallSite returns the call that returns to an address, if it can only have led straight to a scope's function.
// Otherwise it returns nil: after a tail call, the arguments are not those that were first passed.
func (s *Space) CallSite(returnPC arch.Addr, callee Image, scope *Scope) *CallSite {
	image, known := s.ImageAt(returnPC - 1)
	goal := scope.function()
	if !known || goal == nil || s.mayJumpTo(callee, goal, goal, map[*node]bool{}) {
		return nil
	}
	found := &CallSite{Image: image, Scope: image.ScopeAt(returnPC - 1 - image.Bias)}
	for _, site := range found.Scope.function().callSites() {
		if site.returnPC()&^image.ABI.ModeBit+image.Bias != returnPC || site.isTailCall() {
			continue
		}
		found.entry = site
		if _, target := s.callTarget(image, site); target == goal {
			return found
		}
		if target := found.expression(site, dwarf.AttrCallTarget, attrGNUCallTarget); target.Location != nil {
			found.Target = target
			return found
		}
	}
	return nil
}

func (n *node) isTailCall() bool {
	return n.Val(dwarf.AttrCallTailCall) != nil || n.Val(attrGNUTailCall) != nil
}

// mayJumpTo reports whether some tail calls could lead from a function to goal.
func (s *Space) mayJumpTo(image Image, function, goal *node, seen map[*node]bool) bool {
	const maxFunctions = 64
	listsAll := function.Has(dwarf.AttrCallAllCalls) || function.Has(dwarf.AttrCallAllTailCalls) || function.Has(attrGNUAllCalls) || function.Has(attrGNUAllTailCalls)
	if !listsAll || len(seen) == maxFunctions {
		return true
	}
	seen[function] = true
	for _, site := range function.callSites() {
		if site.isTailCall() {
			holder, target := s.callTarget(image, site)
			if target == nil || target == goal || !seen[target] && s.mayJumpTo(holder, target, goal, seen) {
				return true
			}
		}
	}
	return false
}

func (c *CallSite) expression(n *node, standard, gnu dwarf.Attr) *Variable {
	attr := standard
	if n.Has(gnu) {
		attr = gnu
	}
	return &Variable{
		Location: n.Expression(attr, c.Scope.PC), FrameBase: c.Scope.function().Expression(dwarf.AttrFrameBase, c.Scope.PC),
		Indexed: n.indexedAddress, entry: n,
	}
}

// Argument returns what was passed for a parameter, which a variable's location refers to. Its Location is empty if that is unknown.
func (c *CallSite) Argument(of *Variable, parameter dwarfop.Parameter) *Variable {
	for _, argument := range c.entry.children {
		if argument.isFor(of, parameter) {
			return c.expression(argument, dwarf.AttrCallValue, attrGNUCallValue)
		}
	}
	return &Variable{}
}

func (n *node) isFor(of *Variable, parameter dwarfop.Parameter) bool {
	if parameter.Entry == 0 {
		register, ok := dwarfop.RegisterOf(n.Expression(dwarf.AttrLocation, 0))
		return ok && register == parameter.Register
	}
	if of.entry == nil {
		return false
	}
	wanted := of.entry.Unit.EntryAt(parameter.Entry)
	return wanted.Unit != nil && (n.Ref(dwarf.AttrCallParameter) == wanted || n.Ref(dwarf.AttrAbstractOrigin) == wanted)
}
