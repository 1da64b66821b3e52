package symbols

import (
	"debug/dwarf"
	"debug/elf"
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// argument finds a parameter by the calling convention, at the first instruction of a function
// whose parameters up to that one are all scalars.
func (s *Scope) argument(parameter *node) *Variable {
	function, abi := s.function(), s.source.abi
	symbol := s.source.table.FunctionAt(s.PC)
	if !s.AtEntry() || s.IsGo() || function.valueType().Kind == Struct || symbol == nil || cloneSuffix.MatchString(symbol.Name) || pieceSuffix.MatchString(symbol.Name) {
		return nil
	}
	if len(abi.Arguments) == 0 && function.inherited(dwarf.AttrExternal) == nil {
		return nil // on i386 the compiler passes a static function's arguments as it likes
	}
	place := (&inOrder{abi: abi}).place
	if abi.Machine == elf.EM_ARM {
		place = (&aapcs{usesVFP: !s.isVariadic()}).place
	}
	for _, n := range function.children {
		if n.Tag != dwarf.TagFormalParameter {
			continue
		}
		t := n.valueType()
		if t.Kind == Struct || t.Kind == Array || t.Kind == Void || t.Size > 8 {
			return nil
		}
		if v := place(t); n == parameter {
			return v
		}
	}
	return nil
}

func (s *Scope) isVariadic() bool {
	return slices.ContainsFunc(s.function().lineage(), func(version *node) bool {
		return slices.ContainsFunc(version.children, func(n *node) bool { return n.Tag == dwarf.TagUnspecifiedParameters })
	})
}

// inOrder gives each scalar the next register of its kind, or else the next words of the stack.
type inOrder struct {
	abi                      *arch.ABI
	integers, vectors, stack int
}

func (c *inOrder) place(t *Type) (v *Variable) {
	switch {
	case t.Kind == Float && c.vectors < len(c.abi.FloatArguments):
		v = InRegister(t, c.abi.FloatArguments[c.vectors])
		c.vectors++
	case t.Kind != Float && c.integers < len(c.abi.Arguments):
		v = InRegister(t, c.abi.Arguments[c.integers])
		c.integers++
	default:
		v = OnStack(t, c.stack)
		c.stack += max(t.Size, c.abi.WordSize)
	}
	return v
}

// aapcs is 32-bit ARM's convention. Two words are aligned as a pair, in registers and on the stack,
// and a float takes any of s0 to s15 that the doubles before it have passed over.
type aapcs struct {
	usesVFP     bool
	core, stack int
	singles     uint16 // a bit for each that is taken
}

// singleRegister0 is DWARF's number for s0.
const singleRegister0 = 64

func (c *aapcs) place(t *Type) *Variable {
	const coreRegisters, singleRegisters = 4, 16
	words := max(1, t.Size/4)
	if t.Kind == Float && c.usesVFP {
		for n := 0; n < singleRegisters; n += words {
			if wanted := uint16(1<<words-1) << n; c.singles&wanted == 0 {
				c.singles |= wanted
				return inWords(t, singleRegister0+n, words)
			}
		}
		c.singles = 1<<singleRegisters - 1
	} else {
		first := c.core + c.core%words
		c.core = first + words
		if c.core <= coreRegisters {
			return inWords(t, first, words)
		}
	}
	offset := c.stack + c.stack%(4*words)
	c.stack = offset + 4*words
	return OnStack(t, offset)
}

// inWords returns a variable that has four bytes in each of some consecutive registers.
func inWords(t *Type, first, count int) *Variable {
	var pieces []piece
	for n := range count {
		pieces = append(pieces, piece{first + n, 4})
	}
	return inPieces(t, pieces...)
}
