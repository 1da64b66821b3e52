//go:build amd64

package tracefile

import (
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// Mark is a position that the run has reached, with the checksum of the registers there.
type Mark struct {
	recorder.Position
	Check uint64
}

// Batch is an Events section.
type Batch struct {
	// Clock was read after all of the events.
	Clock clock.Pair
	// Reached is zero if the recorder did not know where the program was.
	Reached Mark
	Records []byte
	// stored has the bytes of each effect whose tag is storedMemory.
	stored []stored
	// omitted counts what decoding has left out of Records.
	omitted int64
}

func (b *Batch) size() int64 { return int64(len(b.Records)) + b.omitted }

// storedMemory is, in a file, a Memory effect whose bytes lie in Content sections.
const storedMemory = eventlog.FirstNote - 1

// Encode writes the section. Each event's tick, pc and time are relative to those of the one before.
func (b *Batch) Encode(e *recfile.Encoder) {
	encodePair(e, b.Clock)
	e.Number(uint64(b.Reached.Tick), uint64(b.Reached.PC), b.Reached.Repeats, b.Reached.Check)
	last, arguments, counts, stored := new(eventlog.Header), new(lastArguments), argumentCounts(), b.stored
	for record := range eventlog.All(b.Records) {
		h := record.Header()
		e.Number(uint64(h.Kind), uint64(h.Flags), uint64(h.Number), uint64(h.Tick-last.Tick))
		e.Signed(int64(h.PC - last.PC))
		e.Signed(int64(h.Result))
		e.Number(h.Extra)
		e.Word(h.Check)
		e.Signed(int64(h.TSC - last.TSC))
		if h.Kind <= eventlog.VDSOCall {
			arguments.encode(e, h, counts)
		}
		for effect := range record.Effects() {
			e.Number(uint64(effect.Tag)+1, uint64(effect.Addr))
			if effect.Tag == storedMemory {
				stored[0].encode(e)
				stored = stored[1:]
				continue
			}
			formOf(effect.Tag).encode(e, effect.Data)
		}
		e.Number(0)
		last = h
	}
}

// effectForm converts the bytes of one kind of effect.
type effectForm struct {
	ofThread bool
	encode   func(*recfile.Encoder, []byte)
	decode   func(*recfile.Decoder) []byte
}

func bytesForm(ofThread bool, least, most int) effectForm {
	return effectForm{ofThread, (*recfile.Encoder).Bytes, func(d *recfile.Decoder) []byte {
		data := d.Bytes()
		if len(data) < least || len(data) > most {
			d.Fail("an effect has %d bytes, and not from %d to %d", len(data), least, most)
		}
		return data
	}}
}

var effectForms = [...]effectForm{
	eventlog.Memory: bytesForm(false, 0, eventlog.MaxRecord),
	eventlog.Registers: {
		true,
		func(e *recfile.Encoder, data []byte) { encodeRegisters(e, new(eventlog.Value[arch.Registers](data))) },
		func(d *recfile.Decoder) []byte { return eventlog.Bytes(new(decodeRegisters(d))) },
	},
	eventlog.ExtraRegisters: bytesForm(true, 0, maxXState),
	eventlog.Signal:         bytesForm(true, len(ptrace.Siginfo{}), len(ptrace.Siginfo{})),
	eventlog.Mapping:        {false, encodeChange, decodeChange},
	eventlog.NewThread:      bytesForm(true, 0, 0),
	eventlog.RunThread:      bytesForm(true, 0, 0),
	eventlog.ThreadExit:     bytesForm(true, 0, 0),
}

// noteForm is that of every note: an address or a thread, and bytes.
var noteForm = bytesForm(false, 0, eventlog.MaxRecord)

// formOf returns nil for a tag that the format does not have.
func formOf(tag eventlog.Tag) *effectForm {
	switch {
	case tag >= eventlog.FirstNote:
		return &noteForm
	case int(tag) < len(effectForms):
		return &effectForms[tag]
	}
	return nil
}

func encodeChange(e *recfile.Encoder, data []byte) {
	change := eventlog.Value[space.Change](data)
	if change.Op != space.Map { // a call may name addresses that no mapping can have
		change.Range = arch.Range{Start: min(change.Start, userSpaceEnd), End: min(change.End, userSpaceEnd)}
	}
	e.Number(uint64(change.Op))
	encodeMapping(e, change.Mapping)
	e.Number(uint64(change.To.Start), change.To.Len())
}

func decodeChange(d *recfile.Decoder) []byte {
	op := space.Op(d.AtMost(uint64(space.Unflag), "the kind of a change of mappings"))
	return eventlog.Bytes(&space.Change{Op: op, Mapping: decodeMapping(d), To: decodePages(d)})
}

// decodeBatch appends the records to buffer. Unless whole is set, stored memory is left empty.
func (r *Recording) decodeBatch(d *recfile.Decoder, buffer []byte, whole bool) Batch {
	arguments := new(lastArguments)
	b := Batch{Clock: decodePair(d), Records: buffer}
	b.Reached = Mark{recorder.Position{Tick: decodeTick(d), PC: arch.Addr(d.Number()), Repeats: d.Number()}, d.Number()}
	for last := (eventlog.Header{}); d.More(); {
		last = eventlog.Header{
			Kind:   eventlog.Kind(d.AtMost(uint64(eventlog.Edit), "the kind of an event")),
			Flags:  eventlog.Flags(d.AtMost(uint64(2*eventlog.Faulted-1), "an event's flags")),
			Number: uint16(d.AtMost(math.MaxUint16, "a system call's number")),
			Tick:   last.Tick + recorder.Tick(d.AtMost(maxTick-uint64(last.Tick), "a step of ticks")),
			PC:     last.PC + arch.Addr(d.Signed()), Result: uint64(d.Signed()), Extra: d.Number(), Check: d.Word(),
			TSC: last.TSC + clock.TSC(d.Signed()),
		}
		if last.Kind <= eventlog.VDSOCall && d.Version >= 2 {
			last.Args = arguments.decode(d, last.Number)
		}
		if last.Kind >= eventlog.Instruction && last.Kind != eventlog.Edit {
			last.Flags &^= eventlog.Simple
		}
		start := len(b.Records)
		b.Records = eventlog.AppendHeader(b.Records, last)
		for d.Err() == nil {
			if b.size() > eventlog.MaxRecord {
				d.Fail("a section's events take more than %d bytes, which is the limit", eventlog.MaxRecord)
			}
			tag := d.AtMost(math.MaxUint16, "the kind of an effect")
			if tag == 0 {
				break
			}
			if eventlog.Tag(tag-1) == storedMemory {
				r.decodeStored(d, &b, start, whole)
				continue
			}
			form, addr := formOf(eventlog.Tag(tag-1)), arch.Addr(0)
			if form == nil {
				d.Fail("an effect is of kind %d, which the format does not have", tag)
				break
			}
			if form.ofThread {
				addr = arch.Addr(decodeTID(d))
			} else {
				addr = arch.Addr(d.AtMost(userSpaceEnd, "an address"))
			}
			b.Records = eventlog.AppendEffect(b.Records, start, eventlog.Effect{Tag: eventlog.Tag(tag - 1), Addr: addr, Data: form.decode(d)})
		}
	}
	return b
}

// decodeStored adds a Memory effect to the batch's last record, which begins at start.
func (r *Recording) decodeStored(d *recfile.Decoder, b *Batch, start int, whole bool) {
	effect := eventlog.Effect{Tag: eventlog.Memory, Addr: arch.Addr(d.AtMost(userSpaceEnd, "an address"))}
	contents := r.decodeMemory(d, max(0, eventlog.MaxRecord-b.size()))
	if whole {
		b.Records, effect.Data = eventlog.Record(b.Records).Reserve(int(contents.Size))
		contents.readInto(d, effect.Data)
	} else {
		b.omitted += contents.Size + -contents.Size&7
	}
	b.Records = eventlog.AppendEffect(b.Records, start, effect)
}
