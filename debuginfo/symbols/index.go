package symbols

import (
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/decode/dwarfinfo"
)

// index finds entries anywhere in a file, without making trees of them.
type index struct {
	byName  map[string][]dwarfinfo.Entry          // without template arguments or a Go package
	inlined map[dwarfinfo.Entry][]dwarfinfo.Entry // the copies of each function
}

// buildIndex leaves out those of a supplement's units that only other files import.
func (d *debugInfo) buildIndex() *index {
	x := &index{map[string][]dwarfinfo.Entry{}, map[dwarfinfo.Entry][]dwarfinfo.Entry{}}
	var queue []*dwarfinfo.Unit
	splits := map[*dwarfinfo.File]bool{nil: true}
	for _, u := range d.units {
		whole := u.whole()
		queue = append(queue, whole.Unit)
		if !splits[whole.split] {
			splits[whole.split] = true
			queue = append(queue, whole.split.TypeUnits()...)
		}
	}
	queue = append(queue, d.file.TypeUnits()...)
	for seen := map[*dwarfinfo.Unit]bool{nil: true}; len(queue) > 0; queue = queue[1:] {
		if !seen[queue[0]] {
			seen[queue[0]] = true
			queue = append(queue, x.add(queue[0])...)
		}
	}
	return x
}

// add returns the units that this one imports.
func (x *index) add(u *dwarfinfo.Unit) (imported []*dwarfinfo.Unit) {
	for entry, depth := range u.Entries() {
		switch entry.Tag {
		case dwarf.TagImportedUnit:
			imported = append(imported, entry.Ref(dwarf.AttrImport).Unit)
		case dwarf.TagInlinedSubroutine:
			origin := entry.Ref(dwarf.AttrAbstractOrigin)
			x.inlined[origin] = append(x.inlined[origin], entry)
		case dwarf.TagFormalParameter, dwarf.TagMember, dwarf.TagTemplateTypeParameter, dwarf.TagTemplateValueParameter:
		default:
			if key := indexKey(indexedName(entry, depth)); key != "" {
				x.byName[key] = append(x.byName[key], entry)
			}
		}
	}
	return imported
}

// indexedName also finds the name of a definition whose declaration is elsewhere, as link-time optimization leaves a variable's.
func indexedName(entry dwarfinfo.Entry, depth int) string {
	if depth == 0 {
		return ""
	}
	if depth == 1 && entry.Tag == dwarf.TagVariable && entry.Has(dwarf.AttrAbstractOrigin) {
		entry = entry.Ref(dwarf.AttrAbstractOrigin)
	}
	if !entry.Has(dwarf.AttrName) {
		entry = entry.Ref(dwarf.AttrSpecification)
	}
	return entry.Text(dwarf.AttrName)
}

func indexKey(name string) string {
	name, _, _ = strings.Cut(name, "<")
	return name[strings.LastIndexAny(name, ".:")+1:]
}

// named returns the entries of some kinds whose name ends as name does.
func (d *debugInfo) named(name string, tags ...dwarf.Tag) (found []*node) {
	for _, entry := range d.index().byName[indexKey(name)] {
		if slices.Contains(tags, entry.Tag) {
			if n := d.at(entry); n != nil {
				found = append(found, n)
			}
		}
	}
	return found
}
