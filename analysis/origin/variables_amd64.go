package origin

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
)

// nameOf returns an expression for the variable that holds a span, or "".
func (c *cursor) nameOf(s dataflow.Span, frames []*frame) string {
	const mostScopes = 4
	own := c.ownScopes(frames)
	if s.Space != dataflow.Memory {
		if len(own) == 0 || own[0].frame != frames[0] {
			return ""
		}
		return own[0].inRegister(s)
	}
	r := arch.Span(arch.Addr(s.Start), s.Len)
	global, typed := c.globalAt(r)
	if typed {
		return global
	}
	for i, scope := range own[:min(len(own), mostScopes)] {
		switch name := scope.inMemory(r); {
		case name == "":
		case i == 0:
			return name
		default:
			return name + " of " + scope.Function + "()"
		}
	}
	return global
}

// dwarfNumbers are those of the general registers, by their encodings.
var dwarfNumbers = [16]int{0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15}

func (s scope) inRegister(span dataflow.Span) string {
	const firstVector, vectors = 17, 16
	var wanted int
	switch {
	case span.Space == dataflow.General:
		wanted = dwarfNumbers[span.Start/8]
	case span.Space == dataflow.Vector && span.Start/64 < vectors:
		wanted = firstVector + int(span.Start/64)
	default:
		return ""
	}
	names := s.environment().Scope
	for _, name := range names.LocalNames() {
		if n, inOne := names.Local(name).Register(); inOne && n == wanted {
			return name
		}
	}
	return ""
}

var identifier = regexp.MustCompile(`[A-Za-z_]\w*`)

// inMemory tries the variables that the line names, and then the other local ones; and then what they point to.
func (s scope) inMemory(r arch.Range) string {
	const mostNames, mostPointers = 64, 2
	env := s.environment()
	names := slices.DeleteFunc(identifier.FindAllString(s.source(), mostNames), func(name string) bool {
		return env.Scope.Local(name) == nil && env.Scope.Static(name) == nil && s.image.Symbol(name) == nil
	})
	names = append(names, env.Scope.LocalNames()...)
	var objects []object
	for _, name := range names[:min(len(names), mostNames)] {
		if found, ok := s.object(name, env); ok {
			objects = append(objects, found)
		}
	}
	for range mostPointers + 1 {
		var pointees []object
		for _, o := range objects {
			if name := o.nameOf(r); name != "" {
				return name
			}
			pointees = append(pointees, s.pointees(o)...)
		}
		objects = pointees[:min(len(pointees), mostNames)]
	}
	return ""
}

// object is a variable, or something that a pointer leads to.
type object struct {
	name string
	typ  *symbols.Type
	// addr is 0 if it is not in memory. It is then a pointer, to target.
	addr, target arch.Addr
	// pointee says that name is that of the pointer to it.
	pointee bool
}

func (s scope) object(name string, env expr.Env) (object, bool) {
	compiled, err := expr.Compile(name, env)
	if err != nil || strings.HasPrefix(name, "__") {
		return object{}, false
	}
	found := object{name: name, typ: compiled.Type()}
	if extent, err := compiled.Extent(s); err == nil {
		found.addr = extent.Start
		return found, true
	}
	value, err := compiled.Bytes(s)
	if err != nil || found.typ.Kind != symbols.Pointer {
		return found, false
	}
	found.target = arch.Addr(arch.Word(value))
	return found, true
}

func (o object) String() string {
	if o.pointee {
		return "*" + o.name
	}
	return o.name
}

// members leaves out those of the standard libraries' classes, whose names begin with an underscore.
func (o object) members() (members []object) {
	if o.typ.Kind != symbols.Struct || o.addr == 0 {
		return nil
	}
	for _, m := range o.typ.Members() {
		member := object{name: o.name + "." + m.Name, typ: m.Type, addr: o.addr + arch.Addr(m.BitOffset/8)}
		switch {
		case strings.HasPrefix(m.Name, "_") || m.Bits != 0:
			continue
		case m.Name == "": // a base, or an anonymous one
			member.name, member.pointee = o.name, o.pointee
		case o.pointee:
			member.name = o.name + "->" + m.Name
		}
		members = append(members, member)
	}
	return members
}

// nameOf names the smallest part of an object that holds all of r, or returns "".
func (o object) nameOf(r arch.Range) string {
	const deepest = 16 // malformed types have no end
	holds := func(o object) bool { return o.addr != 0 && arch.Span(o.addr, uint64(o.typ.Size)).Intersect(r) == r }
	if !holds(o) {
		return ""
	}
	for range deepest {
		parts := o.members()
		if o.typ.Kind == symbols.Array && o.typ.Elem().Size > 0 && !o.pointee {
			size := arch.Addr(o.typ.Elem().Size)
			index := (r.Start - o.addr) / size
			parts = []object{{name: fmt.Sprintf("%s[%d]", o.name, uint64(index)), typ: o.typ.Elem(), addr: o.addr + index*size}}
		}
		parts = slices.DeleteFunc(parts, func(part object) bool { return !holds(part) })
		if len(parts) != 1 { // several are those of a union
			break
		}
		o = parts[0]
	}
	return o.String()
}

// pointees lists what an object points to, or its members do.
func (s scope) pointees(o object) (found []object) {
	for _, pointer := range append(o.members(), o) {
		if pointer.typ.Kind != symbols.Pointer || pointer.pointee {
			continue
		}
		if target := cmp.Or(pointer.target, s.word(pointer.addr)); target != 0 {
			found = append(found, object{name: pointer.name, typ: pointer.typ.Elem(), addr: target, pointee: true})
		}
	}
	return found
}

var staticSuffix = regexp.MustCompile(`\.\d+$`)

// globalAt names the part of a variable that r is if it is typed, and else the whole, as for a function's static one.
func (c *cursor) globalAt(r arch.Range) (name string, typed bool) {
	program := c.program()
	for _, image := range program.Images {
		if !program.isOwn(image) {
			continue
		}
		symbol := image.ObjectAt(r.Start - image.Bias)
		if symbol == nil {
			continue
		}
		name := staticSuffix.ReplaceAllString(symbols.Demangle(symbol.Name), "")
		if v := image.Global(name); v != nil && v.Type.Size == int(symbol.Len()) {
			return cmp.Or(object{name: name, typ: v.Type, addr: symbol.Start + image.Bias}.nameOf(r), name), true
		}
		return name, false
	}
	return "", false
}
