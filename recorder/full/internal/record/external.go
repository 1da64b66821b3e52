//go:build amd64

package record

import (
	"bytes"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// An instruction that accesses externally writable memory is preceded by an event with what it finds
// there (loads.go), or else exits to the stub and is logged with its outcome. This file keeps the
// contents true for the user to look at.
//
// Where only the program writes, the log has every write, and a *sweep* makes sure of that now and
// then. Where others may, or the memory is too large to keep, the past shows only the *window*: the
// pages last accessed, which are observed again at each event that the stub logs.

// windowPages is the size of the window.
const windowPages = 8

// hidden are the flags of memory that is shown only as observed.
const hidden = space.Unknown | space.Exposed

// externalState is what the recorder knows of externally writable memory.
type externalState struct {
	shadow  shadow
	window  []arch.Addr // the latest first
	sweptAt recorder.Tick
	// knowsLogged says that Logged is up to date.
	knowsLogged bool
	// intruded are the objects in which translated code has found what the program did not write, since a tick.
	intruded map[*object]recorder.Tick
}

// touch brings the first pages of r that are hidden into the window.
func (a *addressSpace) touch(r arch.Range) {
	for m := range a.Space.Within(r) {
		if !m.Has(hidden) {
			continue
		}
		for page := m.Start.PageDown(); page < min(m.End, m.Start+windowPages*amd64.PageSize/2); page += amd64.PageSize {
			a.bringIntoWindow(page)
		}
	}
}

func (a *addressSpace) bringIntoWindow(page arch.Addr) {
	if len(a.window) > 0 && a.window[0] == page {
		return
	}
	a.window = slices.Insert(slices.DeleteFunc(a.window, func(old arch.Addr) bool { return old == page }), 0, page)
	for _, page := range a.window[min(windowPages, len(a.window)):] {
		if m, _ := a.Space.At(page); m.Has(space.Unknown) && !m.Executable() {
			delete(a.shadow.kept, page)
		}
	}
	a.window = a.window[:min(windowPages, len(a.window))]
}

// noteLogged follows an effect that writes to externally writable memory.
func (a *addressSpace) noteLogged(addr arch.Addr, data []byte) {
	r := arch.Span(addr, uint64(len(data)))
	for m := range a.Space.Within(r) {
		if m.Has(space.ExternallyWritable) {
			a.shadow.update(m.Start, data[m.Start-addr:m.End-addr])
		}
		if m.Has(space.ExternallyWritable) && m.Has(space.Unknown) && !m.Executable() { // or whole pages would be logged again when they are used
			for page := m.Start.PageUp(); page+amd64.PageSize <= m.End; page += amd64.PageSize {
				a.shadow.storeCopy(page, data[page-addr:][:amd64.PageSize])
			}
		}
	}
	a.touch(r)
}

// withPages adds what differs from the shadow in the pages that r has. Unless differs is nil, it hears of
// each page that the shadow had otherwise.
func (w *eventWriter) withPages(record eventlog.Record, r arch.Range, differs func(page arch.Addr)) eventlog.Record {
	pages.Read(w.Memory, arch.Range{Start: r.Start.PageDown(), End: r.End.PageUp()}, func(addr arch.Addr, now []byte) {
		old := w.shadow.page(addr)
		first, end := 0, len(now)
		if old != nil {
			if bytes.Equal(old, now) {
				return
			}
			for old[first] == now[first] {
				first++
			}
			for old[end-1] == now[end-1] {
				end--
			}
			if differs != nil {
				differs(addr)
			}
		}
		w.shadow.store(addr, now)
		record.Header().Flags &^= eventlog.Simple
		record = record.With(eventlog.Memory, addr+arch.Addr(first), now[first:end])
	})
	return record
}

// withViews adds what has changed in the kept views that lie in r, by the program's own doing.
func (w *eventWriter) withViews(record eventlog.Record, r arch.Range) eventlog.Record {
	for m := range w.Space.Within(r) {
		if backed := w.keptPart(m); backed.Len() > 0 {
			record = w.withPages(record, backed, nil)
		}
	}
	return record
}

func (a *addressSpace) keptPart(m space.Mapping) arch.Range {
	if !m.Has(space.ExternallyWritable) || m.Has(space.Unknown) {
		return arch.Range{}
	}
	return a.objects.of(m.Inode).backed(m)
}

// withWindow adds an observation of the window.
func (w *eventWriter) withWindow(record eventlog.Record) eventlog.Record {
	if len(w.window) == 0 {
		return record
	}
	record = record.WithFound()
	w.window = slices.DeleteFunc(w.window, func(page arch.Addr) bool {
		m, _ := w.Space.At(page)
		if !m.Has(hidden) || !m.Has(space.ExternallyWritable) || len(w.ReadSome(arch.Span(page, 1))) == 0 {
			return true
		}
		record = w.withPages(record, arch.Span(page, amd64.PageSize), nil).WithObserved(arch.Span(page, amd64.PageSize))
		return false
	})
	record.Header().TSC = clock.ReadTSC() // or it could show what another process wrote after the event's time
	return record
}

// withDoubt adds that another process has changed r at some time since a tick.
func (w *eventWriter) withDoubt(record eventlog.Record, r arch.Range, since recorder.Tick) eventlog.Record {
	doubt := eventlog.Doubt{Range: r, From: since, To: record.Header().Tick}
	w.history.Doubts = append(w.history.Doubts, doubt)
	return record.WithDoubt(doubt)
}

// withFlags adds the changes that give an object's views the flags that they are to have.
func (w *eventWriter) withFlags(record eventlog.Record, o *object) eventlog.Record {
	var changes []space.Change
	for _, view := range o.views {
		o.flags(view) // one large view decides for all
	}
	for _, view := range o.views {
		changes = append(changes, o.corrections(view)...)
	}
	for _, change := range changes {
		record = w.withChange(record, change)
	}
	return record
}

// withExposure adds that others may write to an object from now on.
func (w *eventWriter) withExposure(record eventlog.Record, o *object) eventlog.Record {
	o.exposed = true
	w.objects.recount(o)
	return w.withFlags(record, o)
}

// withIntrusion adds that others may have written to an object since a tick.
func (w *eventWriter) withIntrusion(record eventlog.Record, o *object, since recorder.Tick) eventlog.Record {
	if o.exposed {
		return record
	}
	for _, view := range o.views {
		if !view.Executable() && !view.Has(hidden) {
			record = w.withDoubt(record, view.Range, since)
		}
	}
	return w.withExposure(record, o)
}

// withSweep adds what other processes have written to the kept views in r.
func (w *eventWriter) withSweep(record eventlog.Record, r arch.Range) eventlog.Record {
	w.settleStores()
	var intruded []*object
	var code []arch.Range
	for m := range w.Space.Within(r) {
		backed := w.keptPart(m)
		if backed.Len() == 0 {
			continue
		}
		o := w.objects.of(m.Inode)
		record = w.withPages(record, backed, func(page arch.Addr) {
			if !o.exposed && !slices.Contains(intruded, o) {
				intruded = append(intruded, o)
			}
			if m.Executable() {
				code = append(code, arch.Span(page, amd64.PageSize))
			}
		})
	}
	for _, page := range code {
		record = w.withDoubt(record, page, w.sweptAt)
	}
	for _, o := range intruded {
		record = w.withIntrusion(record, o, w.sweptAt)
	}
	return record
}

// sweep logs what other processes have written to ranges, if anything.
func (w *eventWriter) sweep(ranges ...arch.Range) error {
	if len(w.objects.byInode) == 0 {
		return nil
	}
	record := w.edit()
	for _, r := range ranges {
		record = w.withSweep(record, r)
	}
	return w.commitEdit(record)
}

// logExternalWrites sweeps all of memory.
func (w *eventWriter) logExternalWrites() error {
	var views []arch.Range
	for m := range w.Space.External() {
		views = append(views, m.Range)
	}
	err := w.sweep(views...)
	w.sweptAt = w.Guest.Tick
	return err
}

// logExternalCode logs the code at the pc if it is externally writable, where nothing else would.
func (w *eventWriter) logExternalCode() error {
	code := arch.Span(w.Guest.Regs.PC().PageDown(), 2*amd64.PageSize)
	isExternalCode := func(m space.Mapping) bool { return m.Executable() && m.Has(space.ExternallyWritable) }
	if len(w.objects.byInode) == 0 || !w.Space.Any(code, isExternalCode) {
		return nil
	}
	record := w.withSweep(w.edit(), code)
	for m := range w.Space.Within(code) {
		if isExternalCode(m) && m.Has(space.Unknown) { // another process has made the file longer
			record = w.withPages(record, m.Range, nil)
			w.touch(m.Range)
		}
	}
	return w.commitEdit(record)
}

// withExternalChange follows a change of the mappings that involves externally writable ones. touched are the objects that were mapped there.
func (w *eventWriter) withExternalChange(record eventlog.Record, change space.Change, touched map[*object]bool) eventlog.Record {
	w.updateChecks()
	w.objects.within(w.Space, touched, change.Range, change.To)
	for o := range touched {
		w.objects.index(w.Space, o, change.Range, change.To)
	}
	w.shadow.takeBack(change.Range)
	w.shadow.takeBack(change.To)
	fresh := change.Range
	switch {
	case change.Op == space.Move:
		moved := min(change.Len(), change.To.Len())
		w.shadow.kept.Move(change.Range, change.To)
		fresh = arch.Range{Start: change.To.Start + arch.Addr(moved), End: change.To.End}
	case change.Op == space.Map, change.Op == space.Unmap, change.Op == space.Discard, change.Op == space.Flag && change.Has(space.Unknown):
		w.shadow.kept.Drop(change.Range)
	case change.Op == space.Flag && change.Has(space.ExternallyWritable):
		w.shadowFiles(change.Range)
	case change.Op != space.Unflag || !change.Has(space.Unknown):
		fresh = arch.Range{}
	}
	if len(w.window) < windowPages {
		w.touch(change.Range)
	}
	return w.withViews(record, fresh)
}

// shadowFiles starts the shadow of mappings in r with what replay has there from the history's files.
func (a *addressSpace) shadowFiles(r arch.Range) {
	for m := range a.Space.Within(r) {
		file := a.history.Files.Get(m.File)
		if file == nil || !file.Kept() || m.Has(space.Unknown) || m.Has(space.Dirtyable) && file.Held() { // it may have been written
			continue
		}
		_ = file.Contents(m.Offset, m.Len(), func(at uint64, data []byte) error { // a copy can always be read
			for ; len(data) >= amd64.PageSize; at, data = at+amd64.PageSize, data[amd64.PageSize:] {
				a.shadow.store(m.Start+arch.Addr(at), data[:amd64.PageSize])
			}
			return nil
		})
	}
}

// withViewsOf adds the flags that the views in ranges are to have, after changes to the mappings there.
func (w *eventWriter) withViewsOf(record eventlog.Record, ranges ...arch.Range) eventlog.Record {
	if len(w.objects.byInode) == 0 {
		return record
	}
	for _, r := range ranges {
		for _, m := range slices.Collect(w.Space.Within(r)) {
			if m.Has(space.ExternallyWritable) {
				record = w.withFlags(record, w.objects.of(m.Inode))
			}
		}
	}
	return record
}

// withObjectWrite adds that a call of the program's has changed size bytes of an object from offset on.
func (w *eventWriter) withObjectWrite(record eventlog.Record, o *object, offset, size uint64) eventlog.Record {
	const mostUnkept = 64 << 20
	for _, view := range o.views {
		r := viewed(view, offset, size).Intersect(o.backed(view))
		switch {
		case r.Start >= r.End:
		case !view.Has(space.Unknown):
			record = w.withPages(record, r, nil)
			w.touch(r)
		case r.Len() <= mostUnkept: // for watchpoints
			record = w.withContents(record, r.Start, w.ReadSome(r))
		}
	}
	return record
}
