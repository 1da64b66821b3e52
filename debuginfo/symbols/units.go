package symbols

import (
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"slices"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/dwarfinfo"
)

// sourceInfo answers in the terms of a file's source: by its DWARF, or else by its symbols.
type sourceInfo struct {
	elf      *elf.File
	files    *debugFiles
	separate func() *elf.File
	abi      *arch.ABI
	code     *segments
	table    *symbolTable
	debug    func() *debugInfo // nil without DWARF
	places   sync.Map          // of arch.Addr to []Place
}

// debugInfo is a file's DWARF. Each unit becomes a tree when it is first needed.
type debugInfo struct {
	source *sourceInfo
	file   *dwarfinfo.File
	// units are those that were compiled into the file. trees has the others too: those that are shared, or hold a type.
	units []*unit
	trees sync.Map // of *dwarfinfo.Unit to *unit
	// lostSupplement is the name of one that could not be found.
	lostSupplement string
	splitPackage   func() *dwarfinfo.File // or nil
	linePrograms   func() *linePrograms
	index          func() *index
	types          map[*node]*Type
	typeDepth      int // of the type that is being read
}

type unit struct {
	*debugInfo
	// header is the root in the linked file, which for a split unit is its skeleton.
	header dwarfinfo.Entry
	ranges []arch.Range
	whole  func() wholeUnit
	nodes  func() []node // by offset
	lines  func() *lineTable
}

// wholeUnit is what has a unit's entries.
type wholeUnit struct {
	*dwarfinfo.Unit
	split *dwarfinfo.File // nil if the unit is not split, or its other half is lost
}

func (src *sourceInfo) readDebugInfo() *debugInfo {
	described := src.elf
	if !src.HasOwnDebugInfo() {
		described = src.separate()
	}
	d := &debugInfo{source: src, types: map[*node]*Type{}}
	d.file = dwarfinfo.New(debugSections(described), d.readSupplement(described))
	if len(d.file.Units) == 0 {
		return nil
	}
	d.linePrograms = sync.OnceValue(func() *linePrograms { return newLinePrograms(described, d.file.Strings(), src.abi.WordSize) })
	d.index, d.splitPackage = sync.OnceValue(d.buildIndex), sync.OnceValue(d.findPackage)
	for _, raw := range d.file.Units {
		if raw.Root.Tag == dwarf.TagCompileUnit || raw.Root.Tag == dwarf.TagSkeletonUnit {
			u := d.unitOf(raw)
			u.ranges = raw.Root.Ranges()
			d.units = append(d.units, u)
		}
	}
	return d
}

func (d *debugInfo) readSupplement(described *elf.File) *dwarfinfo.File {
	name, id := supplementLink(described)
	if name == "" {
		return nil
	}
	file, _ := d.source.files.findSupplement(name, id)
	if file == nil {
		d.lostSupplement = name
		return nil
	}
	return dwarfinfo.New(debugSections(file), nil)
}

func (d *debugInfo) findPackage() *dwarfinfo.File {
	first := slices.IndexFunc(d.units, (*unit).isSkeleton)
	if first < 0 {
		return nil
	}
	return d.source.files.findPackage(d.units[first].header.Unit)
}

func (d *debugInfo) unitOf(raw *dwarfinfo.Unit) *unit {
	if known, ok := d.trees.Load(raw); ok {
		return known.(*unit)
	}
	u := &unit{debugInfo: d, header: raw.Root}
	u.whole, u.nodes, u.lines = sync.OnceValue(u.join), sync.OnceValue(u.readNodes), sync.OnceValue(u.readLines)
	first, _ := d.trees.LoadOrStore(raw, u)
	return first.(*unit)
}

func (u *unit) isSkeleton() bool { return u.header.Unit.SplitName() != "" }

func (u *unit) join() wholeUnit {
	skeleton := u.header.Unit
	if !u.isSkeleton() {
		return wholeUnit{Unit: skeleton}
	}
	split := u.splitPackage()
	if split == nil || split.Join(skeleton) == nil {
		split = u.source.files.findSplit(skeleton)
	}
	if split == nil {
		return wholeUnit{Unit: skeleton}
	}
	joined := split.Join(skeleton)
	u.trees.Store(joined, u)
	return wholeUnit{joined, split}
}

// HasOwnDebugInfo reports whether the file itself has DWARF, which a system library seldom has.
func (src *sourceInfo) HasOwnDebugInfo() bool {
	return src.elf.Section(".debug_info") != nil || src.elf.Section(".zdebug_info") != nil
}

// HasDebugInfo reports whether the file, or a separate debug file, has DWARF.
func (src *sourceInfo) HasDebugInfo() bool { return src.debug() != nil }

// LostDebugInfo names a part of the file's DWARF that is in another file, which could not be found.
func (src *sourceInfo) LostDebugInfo() error {
	d := src.debug()
	if d == nil {
		return nil
	}
	lost := d.lostSupplement
	if i := slices.IndexFunc(d.units, func(u *unit) bool { return u.isSkeleton() && u.whole().split == nil }); i >= 0 {
		lost = src.files.splitPaths(d.units[i].header.Unit)[0]
	}
	if lost == "" {
		return nil
	}
	return fmt.Errorf("some of the debug information of %s is in %s, which is missing or of another build", src.files.path, lost)
}
