//go:build amd64

package record

import (
	"math"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// maxKeptExternal is the size of the largest externally writable mapping whose contents are kept.
const maxKeptExternal = 16 << 20

// endless is the size of an object that ends only where its mappings do.
const endless = math.MaxInt64

// object is a file, a memfd or shared memory that can change while it is mapped. Its mappings, the
// views, are externally writable. The history has all of the program's own writes in every view.
type object struct {
	inode space.Inode
	views []space.Mapping
	size  uint64
	// isFile says that it can have descriptors, and writable that the program has a way to write to it.
	isFile, writable bool
	// exposed says that another process may write to it.
	exposed bool
	large   bool
	// closed says that only forks can give it to other processes, and inTurns that those take turns.
	closed, inTurns bool
	watch           *space.Watch // of a file that is not exposed
	counted         tally
}

// viewed returns the addresses at which a view shows size bytes of its object from offset on.
func viewed(view space.Mapping, offset, size uint64) arch.Range {
	start, end := max(offset, view.Offset), min(offset+min(size, endless), view.Offset+view.Len())
	if start >= end {
		return arch.Range{Start: view.Start, End: view.Start}
	}
	return arch.Span(view.Start+arch.Addr(start-view.Offset), end-start)
}

// backed returns the pages of a view that do not lie past the object's end.
func (o *object) backed(view space.Mapping) arch.Range {
	return viewed(view, 0, uint64(arch.Addr(o.size).PageUp()))
}

// flags returns those that the backed pages of a view are to have. Code is always shown, since a debugger cannot do without it.
func (o *object) flags(view space.Mapping) space.Flags {
	o.large = o.large || !view.Executable() && o.backed(view).Len() > maxKeptExternal
	switch {
	case view.Executable():
		return space.ExternallyWritable
	case o.large:
		return space.ExternallyWritable | space.Unknown
	case o.exposed && !o.inTurns:
		return space.ExternallyWritable | space.Exposed
	}
	return space.ExternallyWritable
}

// corrections returns the changes that give a view the flags that it is to have.
func (o *object) corrections(view space.Mapping) (changes []space.Change) {
	const decided = space.ExternallyWritable | space.Unknown | space.Exposed
	correct := func(r arch.Range, flags space.Flags) {
		if missing := flags &^ view.Flags; missing != 0 && r.Len() > 0 {
			changes = append(changes, space.FlagChange(space.Flag, r, missing))
		}
		if extra := view.Flags & decided &^ flags; extra != 0 && r.Len() > 0 {
			changes = append(changes, space.FlagChange(space.Unflag, r, extra))
		}
	}
	backed := o.backed(view)
	correct(arch.Range{Start: backed.End, End: view.End}, space.ExternallyWritable|space.Unknown)
	correct(backed, o.flags(view))
	return changes
}

// tally counts the objects that are files, that have a watch and that are shown only as observed, and the bytes of views that are kept.
type tally struct{ files, watched, hidden, keptBytes int }

func (t *tally) add(other tally, sign int) {
	t.files += sign * other.files
	t.watched += sign * other.watched
	t.hidden += sign * other.hidden
	t.keptBytes += sign * other.keptBytes
}

// objectTable has the objects that the program maps.
type objectTable struct {
	byInode map[space.Inode]*object
	notices space.Notices
	tally
	// unmapped have been without a view since forgetUnmapped.
	unmapped []*object
}

// of returns an object, and adds one that anybody may write if it is new.
func (t *objectTable) of(inode space.Inode) *object {
	if t.byInode[inode] == nil {
		t.insert(&object{inode: inode, size: endless, writable: true, exposed: true})
	}
	return t.byInode[inode]
}

func (t *objectTable) insert(o *object) {
	if t.byInode == nil {
		t.byInode = map[space.Inode]*object{}
	}
	t.byInode[o.inode] = o
}

// within adds the objects that have views in ranges to a set.
func (t *objectTable) within(mappings *space.Space, set map[*object]bool, ranges ...arch.Range) {
	for _, r := range ranges {
		for m := range mappings.Within(r) {
			if m.Has(space.ExternallyWritable) {
				set[t.of(m.Inode)] = true
			}
		}
	}
}

// index finds an object's views anew, after a change of the mappings in ranges.
func (t *objectTable) index(mappings *space.Space, o *object, ranges ...arch.Range) {
	ranges = slices.Clone(ranges)
	for _, view := range o.views {
		ranges = append(ranges, view.Range)
	}
	o.views = nil
	for _, r := range pages.Join(ranges) {
		for m := range mappings.Within(r) {
			if m.Has(space.ExternallyWritable) && m.Inode == o.inode {
				o.views = append(o.views, m)
			}
		}
	}
	t.recount(o)
}

// indexAll is index for a new model of the mappings.
func (t *objectTable) indexAll(mappings *space.Space) {
	for _, o := range t.byInode {
		o.views = nil
	}
	for m := range mappings.External() {
		o := t.of(m.Inode)
		o.views = append(o.views, m)
	}
	for _, o := range t.byInode {
		t.recount(o)
	}
}

func (t *objectTable) recount(o *object) {
	if o.exposed {
		o.watch.Close()
		o.watch = nil
	}
	if len(o.views) == 0 {
		t.unmapped = append(t.unmapped, o)
	}
	t.add(o.counted, -1)
	o.counted = tally{files: count(o.isFile), watched: count(o.watch != nil), hidden: count(o.exposed || o.large)}
	for _, view := range o.views {
		if !view.Has(space.Unknown) {
			o.counted.keptBytes += int(view.Len())
		}
	}
	t.add(o.counted, 1)
}

// forgetUnmapped drops the objects that have no views.
func (t *objectTable) forgetUnmapped() {
	for _, o := range t.unmapped {
		if len(o.views) == 0 && t.byInode[o.inode] == o {
			o.watch.Close()
			t.add(o.counted, -1)
			delete(t.byInode, o.inode)
		}
	}
	t.unmapped = nil
}

func (t *objectTable) close() {
	for _, o := range t.byInode {
		o.watch.Close()
	}
	*t = objectTable{}
}

func count(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// aliases returns the other addresses that may show what is stored to r.
func (a *addressSpace) aliases(r arch.Range) (others []arch.Range) {
	if len(a.objects.byInode) == 0 {
		return nil
	}
	for m := range a.Space.Within(r) {
		if !m.Has(space.Shared) || !m.Has(space.ExternallyWritable) {
			continue
		}
		for _, view := range a.objects.of(m.Inode).views {
			if other := viewed(view, m.Offset, m.Len()); other.Len() > 0 && other != m.Range {
				others = append(others, other)
			}
		}
	}
	return others
}
