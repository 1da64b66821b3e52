package expr

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/debuginfo/suggest"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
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
	if lost := c.Image.LostDebugInfo(); lost != nil {
		hint += fmt.Sprintf(" (%v)", lost)
	} else if !c.Image.HasDebugInfo() {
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
		return c.result()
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
func (c *compiler) result() (term, error) {
	if c.Returning == nil {
		return term{}, fmt.Errorf("$retval is %w except at FUNCTION%%return", ErrUnknownName)
	}
	v := c.Returning.Result()
	if v == nil {
		return term{}, fmt.Errorf("$retval is %w: the function returns nothing that can be shown", ErrUnknownName)
	}
	return c.variable(v, c.Image), nil
}
