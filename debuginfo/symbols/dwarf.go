package symbols

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/backstep-dev/backstep/arch"
)

// sourceInfo answers in the terms of a file's source: by its DWARF, or else by its symbols.
type sourceInfo struct {
	elf      *elf.File
	separate func() *elf.File
	abi      *arch.ABI
	code     *segments
	table    *symbolTable
	debug    func() *debugInfo // nil without DWARF
	places   sync.Map          // of arch.Addr to []Place
}

// debugInfo is a file's DWARF. Each unit becomes a tree when it is first needed.
type debugInfo struct {
	source                    *sourceInfo
	data                      *dwarf.Data
	line, loc, loclists, addr func() []byte
	units                     []*unit // by offset
	index                     func() *index
	types                     map[dwarf.Offset]*Type
	typeDepth                 int // of the type that is being read
}

type unit struct {
	*debugInfo
	header *dwarf.Entry
	ranges [][2]uint64
	nodes  func() map[dwarf.Offset]*node
	lines  func() *lineTable
}

// unitTags are the only roots of a tree, so a variable, a type or a function always has a parent.
var unitTags = []dwarf.Tag{dwarf.TagCompileUnit, dwarf.TagPartialUnit, dwarf.TagTypeUnit, dwarf.TagSkeletonUnit}

// node is a debugging information entry.
type node struct {
	*dwarf.Entry
	unit     *unit
	parent   *node
	children []*node
}

func (src *sourceInfo) readDebugInfo() *debugInfo {
	defer survive()
	source := src.elf
	if !src.HasOwnDebugInfo() {
		source = src.separate()
		if source == nil {
			return nil
		}
	}
	data, err := source.DWARF()
	if err != nil {
		return nil
	}
	lazy := func(name string) func() []byte {
		return sync.OnceValue(func() []byte {
			if data := section(source, name); data != nil {
				return data
			}
			return section(source, ".z"+name[1:])
		})
	}
	d := &debugInfo{source: src, data: data, types: map[dwarf.Offset]*Type{}}
	d.line, d.loc, d.loclists, d.addr = lazy(".debug_line"), lazy(".debug_loc"), lazy(".debug_loclists"), lazy(".debug_addr")
	d.index = sync.OnceValue(d.buildIndex)
	for r := data.Reader(); ; r.SkipChildren() {
		header := nextEntry(r)
		if header == nil {
			return d
		}
		if !slices.Contains(unitTags, header.Tag) {
			continue
		}
		u := &unit{debugInfo: d, header: header}
		u.ranges, _ = data.Ranges(header)
		u.nodes, u.lines = sync.OnceValue(u.readNodes), sync.OnceValue(u.readLines)
		d.units = append(d.units, u)
	}
}

// HasOwnDebugInfo reports whether the file itself has DWARF, which a system library seldom has.
func (src *sourceInfo) HasOwnDebugInfo() bool {
	return src.elf.Section(".debug_info") != nil || src.elf.Section(".zdebug_info") != nil
}

// HasDebugInfo reports whether the file, or a separate debug file, has DWARF.
func (src *sourceInfo) HasDebugInfo() bool { return src.debug() != nil }

func (u *unit) readNodes() (nodes map[dwarf.Offset]*node) {
	defer survive()
	nodes = map[dwarf.Offset]*node{}
	r := u.data.Reader()
	r.Seek(u.header.Offset)
	for parent, depth := (*node)(nil), 0; depth < maxNesting && (parent != nil || len(nodes) == 0); {
		entry, err := r.Next()
		if entry == nil || err != nil {
			break
		}
		if entry.Tag == 0 {
			parent, depth = parent.parent, depth-1
			continue
		}
		n := &node{Entry: entry, unit: u, parent: parent}
		nodes[entry.Offset] = n
		if parent != nil {
			parent.children = append(parent.children, n)
		}
		if entry.Children {
			parent, depth = n, depth+1
		}
	}
	return nodes
}

func (d *debugInfo) at(offset dwarf.Offset) *node {
	if i := sort.Search(len(d.units), func(i int) bool { return d.units[i].header.Offset > offset }); i > 0 {
		return d.units[i-1].nodes()[offset]
	}
	return nil
}

// index finds entries anywhere in a file, without keeping them.
type index struct {
	byName  map[string][]dwarf.Offset       // without template arguments or a Go package
	inlined map[dwarf.Offset][]dwarf.Offset // the copies of each function
}

func (d *debugInfo) buildIndex() (x *index) {
	x = &index{map[string][]dwarf.Offset{}, map[dwarf.Offset][]dwarf.Offset{}}
	defer survive()
	declared := map[dwarf.Offset]string{}
	for r := d.data.Reader(); ; {
		entry := nextEntry(r)
		if entry == nil {
			return x
		}
		switch entry.Tag {
		case dwarf.TagInlinedSubroutine:
			origin, _ := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
			x.inlined[origin] = append(x.inlined[origin], entry.Offset)
		case dwarf.TagFormalParameter:
		default:
			name, _ := entry.Val(dwarf.AttrName).(string)
			if declaration, ok := entry.Val(dwarf.AttrSpecification).(dwarf.Offset); ok && name == "" {
				name = declared[declaration]
			} else if entry.Val(dwarf.AttrDeclaration) != nil {
				declared[entry.Offset] = name
			}
			if key := indexKey(name); key != "" && entry.Tag != dwarf.TagMember {
				x.byName[key] = append(x.byName[key], entry.Offset)
			}
		}
	}
}

func indexKey(name string) string {
	name, _, _ = strings.Cut(name, "<")
	return name[strings.LastIndexAny(name, ".:")+1:]
}

// named returns the entries of some kinds whose name ends as name does.
func (d *debugInfo) named(name string, tags ...dwarf.Tag) (found []*node) {
	defer survive()
	r := d.data.Reader()
	for _, offset := range d.index().byName[indexKey(name)] {
		r.Seek(offset)
		if entry, _ := r.Next(); entry != nil && slices.Contains(tags, entry.Tag) {
			if n := d.at(offset); n != nil {
				found = append(found, n)
			}
		}
	}
	return found
}

func (n *node) follow(value any) *node {
	if offset, ok := value.(dwarf.Offset); ok {
		return n.unit.at(offset)
	}
	return nil
}

// lineage returns the entry, then the abstract entry and the declaration that it completes.
func (n *node) lineage() (line []*node) {
	const longest = 8
	for n != nil && len(line) < longest {
		line = append(line, n)
		n = cmp.Or(n.follow(n.Val(dwarf.AttrAbstractOrigin)), n.follow(n.Val(dwarf.AttrSpecification)))
	}
	return line
}

func (n *node) inherited(attr dwarf.Attr) any {
	for _, ancestor := range n.lineage() {
		if value := ancestor.Val(attr); value != nil {
			return value
		}
	}
	return nil
}

func (n *node) name() string {
	name, _ := n.inherited(dwarf.AttrName).(string)
	return name
}

func (n *node) number(attr dwarf.Attr) int64 {
	value, _ := n.Val(attr).(int64)
	return value
}

func (n *node) qualifiedName() string {
	name, line := n.name(), n.lineage()
	for outer := line[len(line)-1].parent; outer != nil && outer.parent != nil; outer = outer.parent {
		plainEnum := outer.Tag == dwarf.TagEnumerationType && outer.Val(dwarf.AttrEnumClass) == nil
		if outer.name() != "" && !plainEnum && !isFunction(outer) {
			name = outer.name() + "::" + name
		}
	}
	return name
}

func isFunction(n *node) bool {
	return n.Tag == dwarf.TagSubprogram || n.Tag == dwarf.TagInlinedSubroutine
}

// enclosing returns the nearest of n and its ancestors that is wanted. n may be nil.
func (n *node) enclosing(wanted func(*node) bool) *node {
	for n != nil && !wanted(n) {
		n = n.parent
	}
	return n
}

func covers(ranges [][2]uint64, addr arch.Addr) bool {
	// The linker moves the ranges of code that it dropped to 0.
	return slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] != 0 && r[0] <= uint64(addr) && uint64(addr) < r[1] })
}

func (n *node) ranges() [][2]uint64 {
	defer survive()
	ranges, _ := n.unit.data.Ranges(n.Entry)
	return ranges
}

// entry returns the first instruction of a function or of an inlined copy, or 0.
func (n *node) entry() arch.Addr {
	if addr, ok := n.Val(dwarf.AttrEntrypc).(uint64); ok {
		return arch.Addr(addr)
	}
	if ranges := n.ranges(); len(ranges) > 0 {
		return arch.Addr(ranges[0][0]) + arch.Addr(n.number(dwarf.AttrEntrypc))
	}
	return 0
}

// narrowest returns the innermost function or block below n that holds addr, or nil.
func (n *node) narrowest(addr arch.Addr) *node {
	// Of the aliases of a function in assembly, gdb shows the last.
	for _, child := range slices.Backward(n.children) {
		// Even a function that does not hold addr may enclose the definition of one that does.
		if inner := child.narrowest(addr); inner != nil {
			return inner
		}
		if (isFunction(child) || child.Tag == dwarf.TagLexDwarfBlock) && covers(child.ranges(), addr) {
			return child
		}
	}
	return nil
}
