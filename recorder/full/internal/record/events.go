//go:build amd64

package record

import (
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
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
	w.Guest.Tick = record.Header().Tick + 1
	w.budget.worked += eventCost
	if w.paranoid {
		record = w.withDigest(record)
	}
	return w.append(record, record.Header().TSC)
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
	w.sink.add(records)
	err := w.history.Log.Append(records)
	w.Cursor, w.TSC = w.history.Log.End(), last
	return err
}

// withMemory adds the present contents of ranges, as far as each can be read.
func (w *eventWriter) withMemory(record eventlog.Record, ranges ...arch.Range) eventlog.Record {
	for _, r := range ranges {
		if r.Len() > amd64.PageSize {
			r = w.Space.MappedPrefix(r)
		}
		data := w.ReadSome(r)
		if record.Header().Kind != eventlog.Edit { // only the user writes where the program cannot
			data = data[:changeablePrefix(w.Space, arch.Span(r.Start, uint64(len(data))))]
		}
		if len(data) == 0 {
			continue
		}
		if w.Space.HasAny(r, space.ExternallyWritable) {
			record.Header().Flags &^= eventlog.Simple
			w.shadow.Store(r.Start, data)
		}
		record = record.With(eventlog.Memory, r.Start, data)
	}
	return record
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
	return record.With(eventlog.ExtraRegisters, arch.Addr(t.TID), state), err
}

// commitSwitch ends a record by making t the current task, and commits it.
func (w *eventWriter) commitSwitch(record eventlog.Record, t *task) error {
	err := w.makeCurrent(t)
	return errors.Join(err, w.commit(record.With(eventlog.RunThread, arch.Addr(t.TID), nil)))
}

// withChange adds a change that the kernel has made to the mappings, and makes it to the model.
func (w *eventWriter) withChange(record eventlog.Record, change space.Change) eventlog.Record {
	if change.Len() == 0 {
		return record
	}
	external := change.Has(space.ExternallyWritable) ||
		w.Space.HasAny(change.Range, space.ExternallyWritable) || w.Space.HasAny(change.To, space.ExternallyWritable)
	w.keepFiles(slices.Collect(w.Space.Within(change.Range))...)
	w.ChangeMappings(change, w.NextVersion())
	record = record.With(eventlog.Mapping, 0, eventlog.Bytes(&change))
	if !external || change.Op == space.Protect {
		return record
	}
	w.updateChecks()
	for _, r := range []arch.Range{change.Range, change.To} {
		w.shadow.Drop(r)
		record = w.withExternalWrites(record, r)
	}
	return record
}

// withExternalWrites adds the externally writable pages in r that differ from what a replay would have.
//
// Each instruction that accesses such memory exits to the stub, and is logged with its outcome,
// so replay depends on its contents only where they are code. The rest is kept for the user to
// look at: as last accessed, and as it was at each checkpoint and stop.
func (w *eventWriter) withExternalWrites(record eventlog.Record, r arch.Range) eventlog.Record {
	for m := range w.Space.Within(r) {
		if !m.Has(space.ExternallyWritable) || m.Has(space.Unknown) && !m.Executable() {
			continue
		}
		pages.Read(w.Memory, m.Range, func(addr arch.Addr, contents []byte) {
			if !w.shadow.Holds(addr, contents) {
				w.shadow.Store(addr, contents)
				record = record.With(eventlog.Memory, addr, contents)
			}
		})
	}
	return record
}

// logExternalWrites logs what other processes have written to the program's memory.
func (w *eventWriter) logExternalWrites() error {
	if len(w.Checked) == 0 {
		return nil
	}
	return w.commitEdit(w.withExternalWrites(w.edit(), cpu.Everything))
}

// logExternalCode logs the code at the pc if it is externally writable, where nothing else would.
func (w *eventWriter) logExternalCode() error {
	code := arch.Span(w.Guest.Regs.PC().PageDown(), 2*amd64.PageSize)
	isExternalCode := func(m space.Mapping) bool { return m.Executable() && m.Has(space.ExternallyWritable) }
	if len(w.Checked) == 0 || !w.Space.Any(code, isExternalCode) {
		return nil
	}
	return w.commitEdit(w.withExternalWrites(w.edit(), code))
}
