//go:build amd64

package record

import (
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// eventWriter builds events and appends them to the log. A record is begun by event, grows by the
// methods named with..., which also bring the Machine up to date, and ends by commit.
type eventWriter struct {
	*addressSpace
	sink   *sink
	budget *budget
	// paranoid has every event pass through commit, and carry a digest.
	paranoid bool
	// roomy saves growing each record by the window's pages.
	roomy eventlog.Record
}

// event starts the record of an event at the present position.
func (w *eventWriter) event(kind eventlog.Kind, flags eventlog.Flags) eventlog.Record {
	return eventlog.New(eventlog.Header{
		Kind: kind, Flags: flags, Tick: w.Guest.Tick, PC: w.Guest.Regs.PC(), Extra: w.Guest.Repeats,
		Check: eventlog.Checksum(&w.Guest.Regs), TSC: clock.ReadTSC(),
	})
}

// edit starts the record of a change that no instruction of the program's makes.
func (w *eventWriter) edit() eventlog.Record { return w.event(eventlog.Edit, 0) }

// commit logs an event whose effects have been made.
func (w *eventWriter) commit(record eventlog.Record) error {
	const room = 2 * windowPages * amd64.PageSize
	if len(w.window) > 0 && len(record) < room/2 {
		w.roomy = slices.Grow(w.roomy, room)
		record = append(w.roomy, record...)
	}
	record = w.withWindow(w.withIntrusions(w.withTurn(record)))
	w.Guest.Tick = record.Header().Tick + 1
	w.budget.worked += eventCost
	// The log gets expected writes only at the next audit.
	if w.paranoid && !w.expectsWrites && !w.servesStorm(record.Header()) {
		record = w.withDigest(record)
	}
	err := w.append(record, record.Header().TSC)
	w.NoteObserved(record)
	if w.sink.pending != nil {
		w.sink.summaries.note(record, w.Guest.Regs.PC())
	}
	return err
}

// commitEdit commits a record unless it is empty.
func (w *eventWriter) commitEdit(record eventlog.Record) error {
	if !record.HasEffects() {
		return nil
	}
	return w.commit(record)
}

// append logs a run of whole records, whose ticks have been counted.
func (w *eventWriter) append(records []byte, last clock.TSC) error {
	if len(records) == 0 {
		return nil
	}
	if err := w.history.Log.Append(records); err != nil {
		return err
	}
	w.sink.add(records)
	w.Cursor, w.TSC = w.history.Log.End(), last
	return nil
}

// withMemory adds the present contents of ranges, as far as each can be read.
func (w *eventWriter) withMemory(record eventlog.Record, ranges ...arch.Range) eventlog.Record {
	record = w.withRoomFor(record, ranges)
	for _, r := range ranges {
		if r.Len() > amd64.PageSize {
			r = w.Space.MappedPrefix(r)
		}
		var data []byte
		record, data = record.Reserve(int(r.Len()))
		n, _ := w.Memory.Read(r.Start, data) // a short count says it all
		data = data[:n]
		if record.Header().Kind != eventlog.Edit { // only the user writes where the program cannot
			data = data[:changeablePrefix(w.Space, arch.Span(r.Start, uint64(len(data))))]
		}
		record = w.withContents(record, r.Start, data)
		for _, alias := range w.aliases(arch.Span(r.Start, uint64(len(data)))) {
			record = w.withContents(record, alias.Start, w.ReadSome(alias))
		}
	}
	return record
}

// withContents adds what memory holds.
func (w *eventWriter) withContents(record eventlog.Record, addr arch.Addr, data []byte) eventlog.Record {
	if len(data) == 0 {
		return record
	}
	if w.Space.HasAny(arch.Span(addr, uint64(len(data))), space.ExternallyWritable) {
		record.Header().Flags &^= eventlog.Simple
		w.noteLogged(addr, data)
	}
	return record.With(eventlog.Memory, addr, data)
}

// withForcedWrite is withMemory for a write that no protection stops, and so may be to code.
func (w *eventWriter) withForcedWrite(record eventlog.Record, r arch.Range) eventlog.Record {
	data := w.ReadSome(r)
	if len(data) == 0 {
		return record
	}
	r = arch.Span(r.Start, uint64(len(data)))
	record.Header().Flags &^= eventlog.Simple
	w.NoteWrite(r, w.NextVersion())
	record = w.withContents(record, r.Start, data)
	for _, alias := range w.aliases(r) {
		record = w.withContents(record, alias.Start, w.ReadSome(alias))
	}
	return record
}

// withRoomFor grows a record that will be large at one go, with some to spare for its other effects.
func (w *eventWriter) withRoomFor(record eventlog.Record, ranges []arch.Range) eventlog.Record {
	const large = 1 << 20
	size := 0
	for _, r := range ranges {
		if r.Len() >= amd64.PageSize {
			size += eventlog.EffectHeaderSize + int(w.Space.MappedPrefix(r).Len())
		}
	}
	if size < large {
		return record
	}
	return slices.Grow(record, size+size/64)
}

// changeablePrefix returns how many bytes from the start of r the program or the kernel can have written.
func changeablePrefix(mappings *space.Space, r arch.Range) uint64 {
	for m := range mappings.Within(r) {
		if !m.Writable() && !m.Has(space.ExternallyWritable) {
			return uint64(m.Start - r.Start)
		}
	}
	return r.Len()
}

// withRegisters adds a thread's general registers, and makes them its own.
func (w *eventWriter) withRegisters(record eventlog.Record, tid ptrace.TID, regs arch.Registers) eventlog.Record {
	regs = withoutKernelState(regs)
	w.SetThreadRegisters(tid, regs)
	return record.With(eventlog.Registers, arch.Addr(tid), eventlog.Bytes(&regs))
}

// withXState adds the vector registers of a stopped task.
func (w *eventWriter) withXState(record eventlog.Record, t *task) (eventlog.Record, error) {
	state, err := t.TID.ExtraRegisters()
	t.vectors.forget()
	w.Cache.ForgetX87()
	return record.With(eventlog.ExtraRegisters, arch.Addr(t.TID), state), err
}

// commitSwitch ends a record by making t the current task, and commits it.
func (w *eventWriter) commitSwitch(record eventlog.Record, t *task) error {
	w.Cache.ForgetX87()
	err := w.makeCurrent(t)
	return errors.Join(err, w.commit(record.With(eventlog.RunThread, arch.Addr(t.TID), nil)))
}

// withChange adds a change that the kernel has made to the mappings, and makes it to the model.
func (w *eventWriter) withChange(record eventlog.Record, change space.Change) eventlog.Record {
	if change.Len() == 0 {
		return record
	}
	touched := map[*object]bool{}
	w.objects.within(w.Space, touched, change.Range, change.To)
	w.keepFiles(slices.Collect(w.Space.Within(change.Range))...)
	w.mapped.count(w.Space, -1, change.Range, change.To)
	w.ChangeMappings(change, w.NextVersion())
	w.mapped.count(w.Space, 1, change.Range, change.To)
	record = record.With(eventlog.Mapping, 0, eventlog.Bytes(&change))
	if len(touched) == 0 && !change.Has(space.ExternallyWritable) {
		return record
	}
	return w.withExternalChange(record, change, touched)
}
