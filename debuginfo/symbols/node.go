package symbols

import (
	"cmp"
	"debug/dwarf"
	"slices"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/dwarfinfo"
)

// node is a debugging information entry. Only a unit's root has no parent.
type node struct {
	dwarfinfo.Entry
	unit     *unit
	parent   *node
	children []*node
}

func (u *unit) readNodes() []node {
	whole, count := u.whole(), 0
	for range whole.Entries() {
		count++
	}
	nodes := make([]node, 0, count) // which never moves
	var ancestors []*node
	for entry, depth := range whole.Entries() {
		if depth >= maxNesting {
			break
		}
		nodes = append(nodes, node{Entry: entry, unit: u})
		n := &nodes[len(nodes)-1]
		if depth > 0 {
			n.parent = ancestors[depth-1]
			n.parent.children = append(n.parent.children, n)
		}
		ancestors = append(ancestors[:depth], n)
	}
	return nodes
}

// root returns nil if the unit is malformed.
func (u *unit) root() *node { return u.at(u.whole().Root) }

// at returns nil for the zero entry.
func (d *debugInfo) at(entry dwarfinfo.Entry) *node {
	if entry.Unit == nil {
		return nil
	}
	nodes := d.unitOf(entry.Unit).nodes()
	i := sort.Search(len(nodes), func(i int) bool { return nodes[i].Offset >= entry.Offset })
	if i == len(nodes) || nodes[i].Entry != entry {
		return nil
	}
	return &nodes[i]
}

func (n *node) follow(value any) *node {
	entry, _ := value.(dwarfinfo.Entry)
	return n.unit.at(entry)
}

// lineage returns the entry, then the abstract entry and the declaration that it completes, or the type that it stands for.
func (n *node) lineage() (line []*node) {
	const longest = 8
	for n != nil && len(line) < longest {
		line = append(line, n)
		n = cmp.Or(n.follow(n.Val(dwarf.AttrAbstractOrigin)), n.follow(n.Val(dwarf.AttrSpecification)), n.follow(n.Val(dwarf.AttrSignature)))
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

func covers(ranges []arch.Range, addr arch.Addr) bool {
	// The linker moves the ranges of code that it dropped to 0.
	return slices.ContainsFunc(ranges, func(r arch.Range) bool { return r.Start != 0 && r.Contains(addr) })
}

// entry returns the first instruction of a function or of an inlined copy, or 0.
func (n *node) entry() arch.Addr {
	if addr, ok := n.Val(dwarf.AttrEntrypc).(uint64); ok {
		return arch.Addr(addr)
	}
	if ranges := n.Ranges(); len(ranges) > 0 {
		return ranges[0].Start + arch.Addr(n.number(dwarf.AttrEntrypc))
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
		if (isFunction(child) || child.Tag == dwarf.TagLexDwarfBlock) && covers(child.Ranges(), addr) {
			return child
		}
	}
	return nil
}
