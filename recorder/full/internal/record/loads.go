//go:build amd64

package record

import (
	"cmp"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Accesses to externally writable memory are logged inside the target, as codecache.Loads describes. The stub says
// where that is, and learns from their exits which instructions need the code for it.

// startLoads precedes translated code. Unless allowed, every such access exits.
func (a *addressSpace) startLoads(allowed bool) {
	if !a.knowsLogged {
		a.findLogged()
	}
	a.Cache.Loads.Record(allowed && len(a.Logged) > 0, a.Guest.Tick)
}

// findLogged leaves out an object whose views overlap, since only the stub shows a store in all of them.
func (a *addressSpace) findLogged() {
	a.Logged, a.knowsLogged = a.Logged[:0], true
	aliased := map[*object]bool{}
	for m := range a.Space.External() {
		if m.Executable() {
			continue
		}
		o := a.objects.of(m.Inode)
		if _, known := aliased[o]; !known {
			aliased[o] = o.hasAliases()
		}
		if backed := o.backed(m); backed.Len() > 0 && !aliased[o] {
			a.Logged = append(a.Logged, backed)
		}
	}
}

// hasAliases reports whether two of its views show the same byte, and a store could be made through one.
func (o *object) hasAliases() bool {
	if !slices.ContainsFunc(o.views, func(m space.Mapping) bool { return m.Writable() && m.Has(space.Shared) }) {
		return false
	}
	end := uint64(0)
	for _, view := range slices.SortedFunc(slices.Values(o.views), func(a, b space.Mapping) int { return cmp.Compare(a.Offset, b.Offset) }) {
		if view.Offset < end {
			return true
		}
		end = view.Offset + view.Len()
	}
	return false
}

// followLoads takes note of the records that translated code has logged.
func (a *addressSpace) followLoads(records []byte) {
	a.NoteObserved(records)
	if len(a.Logged) == 0 {
		return
	}
	for record := range eventlog.All(records) {
		if !record.Header().IsLoad() {
			continue
		}
		for effect := range record.Effects() {
			if page, ok := effect.Observed(); ok {
				delete(a.shadow.kept, page.Start)
				a.bringIntoWindow(page.Start)
			} else if !a.shadow.kept.Holds(effect.Addr, effect.Data) {
				a.noteChangeAt(effect.Addr)
			}
		}
	}
}

// noteChangeAt follows the finding that memory is not as the shadow had it.
func (a *addressSpace) noteChangeAt(addr arch.Addr) {
	m, _ := a.Space.At(addr)
	if o := a.objects.byInode[m.Inode]; o != nil && !m.Has(hidden) && !o.exposed && a.intruded[o] == 0 {
		if a.intruded == nil {
			a.intruded = map[*object]recorder.Tick{}
		}
		a.intruded[o] = a.sweptAt
	}
}

// withIntrusions adds what noteChangeAt has noted.
func (w *eventWriter) withIntrusions(record eventlog.Record) eventlog.Record {
	for o, since := range w.intruded {
		record = w.withIntrusion(record, o, since)
	}
	w.intruded = nil
	return record
}

// learnSite follows an exit at the pc. It reports whether translated code may now do without one.
func (a *addressSpace) learnSite() bool {
	if a.CheckLevel == codecache.CheckNothing {
		return false
	}
	inst := a.Fetch()
	return inst.CanBeSite() && a.Cache.Loads.AddSite(inst.PC)
}
