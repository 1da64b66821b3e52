package expr

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/debuginfo/suggest"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/dwarfop"
	"github.com/backstep-dev/backstep/decode/unwind"
)

// ErrUnknownName is the error of an expression that names something that is not in scope.
var ErrUnknownName = errors.New("not in scope")

func (c *compiler) name(name string) (term, error) {
	if register, ok := strings.CutPrefix(name, "$"); ok {
		return c.register(register)
	}
	if t, ok := c.lookUp(name); ok {
		return t, nil
	}
	if bits, ok := map[string]uint64{"NULL": 0, "nullptr": 0, "nil": 0, "false": 0, "true": 1}[name]; ok {
		return fixed(intType, value{bits: bits}), nil
	}
	known := c.Image.Names(false)
	if c.Scope != nil {
		known = append(known, c.Scope.LocalNames()...)
	}
	hint := suggest.Hint(name, slices.Values(known))
	if !c.Image.HasDebugInfo() {
		hint += fmt.Sprintf(" (%s has no debug information: build it with -g, or use $arg1 and so on)", c.Image.Path)
	} else if c.Scope != nil && hint == "" && len(c.Scope.LocalNames()) > 0 {
		hint = "; the local variables are " + strings.Join(slices.Compact(slices.Sorted(slices.Values(c.Scope.LocalNames()))), ", ")
	}
	return term{}, fmt.Errorf("%s is %w%s", name, ErrUnknownName, hint)
}

func (c *compiler) lookUp(name string) (term, bool) {
	if c.Scope != nil {
		if v := c.Scope.Local(name); v != nil {
			return c.variable(v, c.Image), true
		}
		if v := c.Scope.Local("&" + name); v != nil && v.Type.Kind == symbols.Pointer { // Go's, moved to the heap
			return dereference(c.variable(v, c.Image)), true
		}
		if this := c.Scope.Local("this"); this != nil && this.Type.Kind == symbols.Pointer {
			if member, err := c.member(c.variable(this, c.Image), name); err == nil {
				return member, true
			}
		}
		if v := c.Scope.Static(name); v != nil {
			return c.variable(v, c.Image), true
		}
	}
	// The executable comes first, since the loader binds a library's own names to its copies.
	for i, image := range slices.Concat(c.Space.Images[:1], []symbols.Image{c.Image}, c.Space.Images[1:]) {
		if i < 2 || image.HasOwnDebugInfo() || image.Exports(name) {
			if v := image.Global(name); v != nil {
				return c.variable(v, image), true
			}
		}
	}
	return term{}, false
}

func (c *compiler) variable(v *symbols.Variable, image symbols.Image) term {
	c.expr.InPrologue = c.expr.InPrologue || v.Unavailable != nil
	var row *unwind.Row
	if c.Scope != nil {
		row = c.Image.Row(c.Scope.PC)
	}
	atEntry := c.Scope != nil && c.Scope.AtEntry()
	inExecutable := image == c.Space.Images[0]
	context := dwarfop.Context{WordSize: c.word, Bias: image.Bias, Indexed: v.Indexed, AtEntry: atEntry}
	var m *machine
	context.CFA = func() (uint64, error) {
		if row == nil {
			return 0, errors.New("no call frame information")
		}
		return row.CFA(m)
	}
	context.ThreadLocal = func(offset uint64) (uint64, error) {
		if !inExecutable {
			return 0, errors.New("thread-local in a library")
		}
		return uint64(m.thread.Registers().ThreadPointer()) + uint64(image.ThreadLocals()) + offset, nil
	}
	base := context
	context.FrameBase = func() (uint64, error) { return base.Value(v.FrameBase) }
	return followReference(term{v.Type, func(current *machine) (value, error) {
		if v.Unavailable != nil {
			return value{}, v.Unavailable
		}
		m, context.Machine, base.Machine = current, current, current
		pieces, err := context.Locate(v.Location)
		if err != nil {
			return value{}, err
		}
		return m.assemble(pieces, v.Type)
	}})
}

func (c *compiler) register(name string) (term, error) {
	abi, word := c.Image.ABI, &symbols.Type{Kind: symbols.Integer, Size: c.word, Signed: true}
	address := symbols.PointerTo(&symbols.Type{}, c.word)
	if n, ok := map[string]int{"pc": abi.PC, "sp": abi.SP, "fp": abi.FP}[name]; ok {
		return c.variable(symbols.InRegister(address, n), c.Image), nil
	}
	if n := slices.Index(abi.Names, name); n == abi.PC || n == abi.SP {
		return c.variable(symbols.InRegister(address, n), c.Image), nil
	} else if n >= 0 {
		return c.variable(symbols.InRegister(word, n), c.Image), nil
	}
	if alias, ok := abi.Aliases[name]; ok {
		t := &symbols.Type{Kind: symbols.Integer, Size: alias.Size, Signed: true}
		if alias.Float {
			t = &symbols.Type{Kind: symbols.Float, Size: alias.Size}
		}
		return c.variable(symbols.InRegister(t, alias.Register), c.Image), nil
	}
	switch n, isArgument := numbered(name, "arg"); {
	case name == abi.FlagsName:
		c.expr.NeedsStop = unwind.HasLinkRegister(abi) // ARM's perf samples lack it
		return term{intType, func(m *machine) (value, error) { return value{bits: m.thread.Registers().Flags()}, nil }}, nil
	case name == "retval":
		return c.result(word)
	case isArgument && n > len(abi.Arguments):
		return c.variable(symbols.OnStack(word, (n-1-len(abi.Arguments))*c.word), c.Image), nil
	case isArgument && n > 0:
		return c.variable(symbols.InRegister(word, abi.Arguments[n-1]), c.Image), nil
	}
	var known []string
	for _, other := range slices.Concat([]string{"pc", "sp", "fp", abi.FlagsName, "retval", "arg1", abi.FloatName}, abi.Names) {
		known = append(known, "$"+other)
	}
	return term{}, fmt.Errorf("there is no register $%s%s", name, suggest.Hint("$"+name, slices.Values(known)))
}

func numbered(name, prefix string) (int, bool) {
	digits, ok := strings.CutPrefix(name, prefix)
	n, err := strconv.ParseUint(digits, 10, 8)
	return int(n), ok && err == nil
}

// result finds a function's result by the calling convention.
func (c *compiler) result(word *symbols.Type) (term, error) {
	if c.Returning == nil {
		return term{}, fmt.Errorf("$retval is %w except at FUNCTION%%return", ErrUnknownName)
	}
	t, abi := c.Returning.ReturnType(), c.Image.ABI
	switch {
	case t == nil:
		t = word
	case t.Kind == symbols.Float && !c.Returning.ReturnsFloatsAsIntegers():
		return c.variable(symbols.InRegister(t, abi.FloatResult(t.Size)), c.Image), nil
	case t.Kind == symbols.Struct && unwind.HasLinkRegister(abi):
		return term{}, fmt.Errorf("$retval is %w: the function returns a struct, whose address ARM's conventions do not hand back", ErrUnknownName)
	case t.Kind == symbols.Struct && t.Size > abi.MaxStructResult: // in memory, at the address returned
		return dereference(c.variable(symbols.InRegister(symbols.PointerTo(t, c.word), abi.Results[0]), c.Image)), nil
	case t.Kind == symbols.Struct || t.Kind == symbols.Void:
		return term{}, fmt.Errorf("$retval is %w: the function returns nothing, or a small struct (see $%s and $%s)",
			ErrUnknownName, abi.Names[abi.Results[0]], abi.Names[abi.Results[1]])
	}
	return followReference(term{t, func(m *machine) (value, error) {
		all := m.thread.Registers().ByDWARF()
		return value{bytes: append(littleEndian(*all[abi.Results[0]], c.word), littleEndian(*all[abi.Results[1]], c.word)...)}, nil
	}}), nil
}
