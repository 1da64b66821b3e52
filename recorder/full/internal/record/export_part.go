//go:build amd64

package record

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// partExporter writes one stretch of an Export.
type partExporter struct {
	*Export
	stretch stretch
	saver   *Saver
	stream  recfile.Stream
}

// The shares of the work that are done when the image is, and when the events are.
const imageShare, eventsShare = 0.3, 0.9

func (w *partExporter) write(origin recorder.Origin) error {
	first, out := w.stretch.checkpoints[0], w.saver.out
	for _, file := range w.filesOf(w.stretch) {
		w.saver.writeFile(w.stream, w.program.PID, file, w.Notify)
	}
	if err := w.writeImage(first, w.saver.store.NewImage(w.stream), func(share float64) { w.report(imageShare * share) }); err != nil {
		return err
	}
	for _, t := range first.Threads {
		vectors := t.Vectors.ExtraRegisters
		out.Add(recfile.Thread, w.stream, func(e *recfile.Encoder) { tracefile.EncodeThread(e, t.ID, "", vectors) })
	}
	out.Add(recfile.Surroundings, w.stream, surroundingsOf(&first.Context).Encode)
	process := w.processAt(first, origin)
	out.Add(recfile.Process, w.stream, func(e *recfile.Encoder) { tracefile.EncodeProcess(e, process) })
	out.Add(recfile.Begin, w.stream, w.beginning(first).Encode)
	ending := w.stretch.ending
	ending.Time = w.writeEvents()
	if err := w.writeDigests(); err != nil {
		return err
	}
	out.Add(recfile.Marks, w.stream, w.marks().Encode)
	out.Add(recfile.Ending, w.stream, ending.Encode)
	return nil
}

func (w *partExporter) report(share float64) {
	if w.Progress != nil {
		w.Progress(share)
	}
}

func (w *partExporter) beginning(c *history.Checkpoint) *tracefile.Beginning {
	p := w.program
	b := newBeginning(c.State, c.Mappings, p.vdso, w.pairAt(c.TSC))
	b.Identity, b.Auxv = p.Identity, p.auxv
	if c.Guest.Tick != p.firstTick || c.Guest.Regs.ThreadPointer() != 0 {
		b.Reason = cmp.Or(w.stretch.reason, runningAlready)
	}
	for i := range b.Mappings {
		w.flagUnverified(&b.Mappings[i])
	}
	return b
}

// flagUnverified keeps the past from showing a file that may have changed unseen, as the live history does.
func (w *partExporter) flagUnverified(m *space.Mapping) {
	if file := w.history.Files.Get(m.File); file != nil && file.Unverified() && !m.Has(space.ExternallyWritable) {
		m.Flags |= space.Exposed
	}
}

// writeImage writes the memory of a checkpoint that neither files nor zeros tell.
func (w *partExporter) writeImage(c *history.Checkpoint, image *tracefile.ImageWriter, progress func(share float64)) error {
	defer image.Flush()
	var saved []arch.Range
	for _, addr := range slices.Sorted(maps.Keys(c.Pages)) {
		if _, mapped := c.Mappings.At(addr); mapped {
			image.Add(addr, c.Pages[addr][:])
			saved = append(saved, arch.Span(addr, amd64.PageSize))
		}
	}
	if c.Image {
		return nil
	}
	memory, err := ptrace.OpenMemory(c.Clone.TID)
	if err != nil {
		return err
	}
	defer memory.Close()
	whole, _, err := imageRanges(c.Clone.TID, c.Mappings)
	if err != nil {
		return err
	}
	written, err := digest.Process{TID: c.Clone.TID, Space: c.Mappings}.Populated(pages.AnonymousOnly)
	done := uint64(0)
	for _, r := range pages.Join(whole, written).Without(pages.Join(saved)) {
		pages.Read(memory, r, func(addr arch.Addr, page []byte) {
			image.Add(addr, page)
			done += amd64.PageSize
			progress(float64(done) / float64(max(done, c.Anonymous)))
		})
	}
	if _, dead := c.Clone.TID.Registers(); dead != nil { // then pages may have been missing
		return errors.Join(history.ErrCloneKilled, dead)
	}
	return err
}

// records yields the events of a stretch.
func (x *Export) records(s stretch) iter.Seq[eventlog.Record] {
	return func(yield func(eventlog.Record) bool) {
		log := &x.history.Log
		for cursor, more := s.checkpoints[0].Cursor, true; more; {
			run := log.From(cursor)
			cursor, more = cursor.After(run), len(run) > 0
			if !more {
				run = x.tail
			}
			for record := range eventlog.All(run) {
				if s.ending.Fate == tracefile.Broken && !record.Header().Position().Before(s.end.Position) || !yield(record) {
					return
				}
			}
		}
	}
}

// editMappings passes each mapping that an event makes to edit, and stores what that changes.
func editMappings(record eventlog.Record, edit func(*space.Mapping)) {
	for effect := range record.Effects() {
		if effect.Tag != eventlog.Mapping {
			continue
		}
		if change := eventlog.Value[space.Change](effect.Data); change.Op == space.Map {
			before := change.Mapping
			edit(&change.Mapping)
			if change.Mapping != before {
				copy(effect.Data, eventlog.Bytes(&change))
			}
		}
	}
}

// writeEvents returns the time of the stretch's end. It keeps the history's pairs of clock readings, and so its times.
func (w *partExporter) writeEvents() clock.Time {
	first, pending := w.stretch.checkpoints[0], w.saver.newBuffer()
	flush := func(batch tracefile.Batch) {
		w.saver.writeEvents(w.stream, batch, pending)
		pending = w.saver.newBuffer()
	}
	pairs := slices.DeleteFunc(slices.Clone(w.scale), func(p clock.Pair) bool { return p.TSC <= first.TSC })
	now, done := first.TSC, 0
	passTo := func(tsc clock.TSC) {
		for ; len(pairs) > 0 && pairs[0].TSC < tsc; pairs = pairs[1:] {
			flush(tracefile.Batch{Clock: pairs[0]})
		}
		now = max(now, tsc)
	}
	for record := range w.records(w.stretch) {
		if len(*pending)+len(record) > cap(*pending) {
			flush(tracefile.Batch{Clock: w.pairAt(now)})
			w.report(imageShare + (eventsShare-imageShare)*float64(done)/float64(w.history.Log.End()-first.Cursor+1))
		}
		passTo(record.Header().TSC)
		done += len(record)
		if w.history.Files.AnyUnverified() {
			record = slices.Clone(record)
			editMappings(record, w.flagUnverified)
		}
		if len(record) > cap(*pending) {
			w.saver.store.WriteLargeEvent(w.stream, tracefile.Batch{Clock: w.pairAt(now)}, record)
		} else {
			*pending = append(*pending, record...)
		}
	}
	if w.stretch.ending.Fate == tracefile.Broken {
		flush(tracefile.Batch{Clock: w.pairAt(now)})
		*pending = append(*pending, w.laterDoubts()...)
		passTo(now + 1)
	} else {
		passTo(w.endedAt)
	}
	flush(tracefile.Batch{Clock: w.pairAt(now), Reached: w.stretch.end})
	return w.pairAt(now).Time
}

// laterDoubts returns an event, after a gap's start, with what was learnt in the gap about memory before it.
func (w *partExporter) laterDoubts() eventlog.Record {
	end := w.stretch.end
	record := eventlog.New(eventlog.Header{Kind: eventlog.Edit, Tick: end.Tick + 1, PC: end.PC})
	for _, doubt := range w.history.Doubts {
		if doubt.From <= end.Tick && end.Tick <= doubt.To {
			record = record.WithDoubt(doubt)
		}
	}
	if !record.HasEffects() {
		return nil
	}
	return record
}

// writeDigests sums up the stretch's end, and those of its checkpoints that take little beside the run between them.
func (w *partExporter) writeDigests() error {
	const digestsShare = 10
	all, last := w.stretch.checkpoints, w.last
	if last.digest == nil || !all[0].Position().Before(last.Position) || w.stretch.end.Before(last.Position) {
		last = markedDigest{}
	}
	due, latest := w.pairAt(all[0].TSC).Time, all[0]
	for i, c := range all[1:] {
		at, began := w.pairAt(c.TSC).Time, time.Now()
		if last.digest != nil && last.Before(c.Position()) {
			w.saver.writeDigest(w.stream, last)
			last = markedDigest{}
		}
		if c.Position() == last.Position || at < due && (i+2 < len(all) || last.digest != nil) {
			continue
		}
		d, err := c.Digest(history.Untouched{})
		if err != nil {
			return err
		}
		w.saver.writeDigest(w.stream, markedDigest{tracefile.Mark{Position: c.Position(), Check: eventlog.Checksum(&c.Guest.Regs)}, d})
		due, latest = at.Add(digestsShare*time.Since(began)), c
		w.report(eventsShare + (1-eventsShare)*float64(i)/float64(len(all)))
	}
	if last.digest != nil {
		w.saver.writeDigest(w.stream, last)
	}
	return w.writeSnapshot(latest)
}

// writeSnapshot writes a checkpoint that has a digest, if that spares replay a long way.
func (w *partExporter) writeSnapshot(c *history.Checkpoint) error {
	way := w.pairAt(c.TSC).Time.Sub(w.pairAt(w.stretch.checkpoints[0].TSC).Time)
	snapshot := newSnapshot(c.State, c.Mappings, c.Anonymous)
	if way < max(2*minSnapshotInterval, timeToEarn(c.Anonymous)/4) || c.Mappings.HasUnkept() || w.history.Files.AnyUnverified() || !isFinished(snapshot) {
		return nil
	}
	if err := w.writeImage(c, w.saver.store.NewSnapshotImage(w.stream, snapshot.Tick), func(float64) {}); err != nil {
		return err
	}
	w.saver.out.Add(recfile.Snapshot, w.stream, snapshot.Encode)
	return nil
}

func (w *partExporter) marks() tracefile.Marks {
	outside := func(p recorder.Position) bool {
		return p.Before(w.stretch.checkpoints[0].Position()) || w.stretch.end.Before(p)
	}
	return tracefile.Marks{
		Bookmarks: slices.DeleteFunc(slices.Clone(w.Bookmarks), func(b recorder.Bookmark) bool { return outside(b.At) }),
		Calls:     slices.DeleteFunc(slices.Clone(w.history.Calls), func(c history.InferiorCall) bool { return outside(c.From) || outside(c.To) }),
	}
}
