//go:build amd64

package tracefile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// History is a part that has been checked, event by event.
type History struct {
	*Part
	Beginning Beginning
	// End is the last position that is known.
	End          Mark
	Scale        clock.Scale
	Files        map[space.FileID]*File
	Surroundings Surroundings
	// LastNames are all that format 1 has of the threads' names.
	LastNames map[ptrace.TID]string
	Vectors   map[ptrace.TID]arch.ExtraRegisters // at the beginning
	// Occupied has every address that is ever mapped.
	Occupied space.Space
	// AskedProcessor says that the program may have chosen its instructions by cpuid.
	AskedProcessor bool
	// Doubts are those of all the events.
	Doubts []eventlog.Doubt
	// LogSize is the cursor after the last event.
	LogSize eventlog.Cursor
	// Snapshots are in order, and lie between the beginning and the End.
	Snapshots []*StoredSnapshot

	batches   []placedBatch
	digests   []StoredDigest
	summaries []Summary
	begin     recorder.Position
	next      recorder.Tick // the first that no event has taken
	lastTSC   clock.TSC
	// unplaced are the Snapshots that are later than every event so far.
	unplaced []*StoredSnapshot
}

// Begin returns the first position.
func (h *History) Begin() recorder.Position { return h.begin }

type placedBatch struct {
	recfile.Section
	start eventlog.Cursor
	size  int64
}

// Load reads all of a part's events. It tells progress how far into the file it is.
func (p *Part) Load(progress func(offset int64)) (*History, error) {
	if len(p.needs) > 0 {
		return nil, fmt.Errorf("that part needs what only a newer backstep has (%q): upgrade backstep", p.needs)
	}
	h := &History{Part: p, Files: map[space.FileID]*File{}, LastNames: map[ptrace.TID]string{}, Vectors: map[ptrace.TID]arch.ExtraRegisters{}}
	if err := h.readSnapshots(); err != nil {
		return nil, err
	}
	file := p.recording.file
	var buffer []byte
	for _, s := range p.sections {
		var err error
		progress(s.Offset)
		switch s.Kind {
		case recfile.FileName:
			err = file.Decode(s, maxDescription, h.takeFile)
		case recfile.Begin:
			err = file.Decode(s, maxDescription, h.takeBeginning)
		case recfile.Digest:
			err = h.takeDigest(s)
		case recfile.Summary:
			err = file.Decode(s, maxDescription, h.takeSummary)
		case recfile.Surroundings:
			err = file.Decode(s, maxDescription, h.Surroundings.decode)
		case recfile.Thread:
			err = file.Decode(s, maxDescription, h.takeThread)
		case recfile.Events:
			err = file.Decode(s, eventlog.MaxRecord, func(d *recfile.Decoder) {
				batch := p.recording.decodeBatch(d, buffer[:0], false)
				buffer = batch.Records
				if d.Err() == nil {
					h.takeBatch(d, s, batch)
				}
			})
		}
		if err != nil {
			return nil, err
		}
	}
	if p.Fate == Broken && p.Sound.Tick >= h.Beginning.Tick {
		h.End = p.Sound
	}
	h.dropUnusableSnapshots()
	return h, nil
}

func (h *History) takeFile(d *recfile.Decoder) {
	id, f, whole := decodeFileID(d), new(File), false
	if d.Version == 1 {
		stream, size := recfile.Stream(d.AtMost(math.MaxUint32, "a file's number")), int64(d.AtMost(MaxFileSize, "a file's size"))
		f.Name = d.Text()
		f.Contents, whole = h.recording.wholeStream(stream, size)
	} else {
		f.Name = d.Text()
		f.Contents, whole = h.recording.decodeContents(d, MaxFileSize)
		if whole && d.More() {
			f.companions = recfile.Stream(d.AtMost(math.MaxUint32, "a Companions section's number"))
		}
	}
	h.Files[id] = f
	if id == space.NoFile || !whole {
		d.Fail("the contents of %q are missing", f.Name)
	}
}

func (h *History) takeBeginning(d *recfile.Decoder) {
	h.Beginning = decodeBeginning(d)
	if d.Err() != nil {
		return
	}
	b := &h.Beginning
	first := &b.Threads[slices.IndexFunc(b.Threads, func(t Thread) bool { return t.ID == b.Current })]
	h.End = Mark{recorder.Position{Tick: b.Tick, PC: first.Regs.PC(), Repeats: first.Repeats}, eventlog.Checksum(&first.Regs)}
	h.begin = h.End.Position
	h.Scale, h.next, h.lastTSC = clock.Scale{b.Clock}, b.Tick, b.Clock.TSC
	h.AskedProcessor = b.Reason != ""
	for _, m := range b.Mappings {
		h.occupy(d, m)
	}
}

func (h *History) takeThread(d *recfile.Decoder) {
	tid, name, vectors := decodeTID(d), d.Text(), d.Text()
	if name != "" {
		h.LastNames[tid] = name
	}
	if vectors != "" {
		h.Vectors[tid] = arch.ExtraRegisters(vectors)
	}
	if len(h.Vectors) > maxThreads {
		d.Fail("it begins with more than %d threads, which is the limit", maxThreads)
	}
}

func (h *History) occupy(d *recfile.Decoder, m space.Mapping) {
	if m.File != space.NoFile && h.Files[m.File] == nil {
		d.Fail("a file that it does not hold is mapped at %v", m.Start)
	}
	// In coarse pieces, there are few however the program maps and unmaps.
	const piece = 1 << 30
	if r := (arch.Range{Start: m.Start &^ (piece - 1), End: (m.End + piece - 1) &^ (piece - 1)}); h.Occupied.MappedPrefix(r) != r {
		h.Occupied.Apply(space.Change{Op: space.Map, Mapping: space.Mapping{Range: r}}, 0)
	}
}

func (h *History) takeBatch(d *recfile.Decoder, s recfile.Section, batch Batch) {
	h.Scale.Add(batch.Clock)
	cursor := h.LogSize
	for record := range eventlog.All(batch.Records) {
		header := record.Header()
		if header.Tick < h.next {
			d.Fail("the event at %v is out of order", header.Position())
		}
		h.placeSnapshots(header.Tick, cursor)
		h.next, h.lastTSC, cursor = header.Tick+1, header.TSC, cursor.After(record)
		h.reach(Mark{header.Position(), header.Check})
		for effect := range record.Effects() {
			h.takeEffect(d, effect)
			if doubt, ok := effect.Doubt(header.Tick); ok {
				h.Doubts = append(h.Doubts, doubt)
			}
		}
	}
	h.reach(batch.Reached)
	if len(batch.Records) > 0 {
		h.batches = append(h.batches, placedBatch{s, h.LogSize, batch.size()})
		h.LogSize += eventlog.Cursor(batch.size())
	}
}

func (h *History) reach(m Mark) {
	if h.End.Before(m.Position) {
		h.End = m
	}
}

func (h *History) takeEffect(d *recfile.Decoder, effect eventlog.Effect) {
	switch effect.Tag {
	case eventlog.Mapping:
		if change := eventlog.Value[space.Change](effect.Data); change.Op == space.Map {
			h.occupy(d, change.Mapping)
		} else if change.Op == space.Move {
			h.occupy(d, space.Mapping{Range: change.To})
		}
	case eventlog.Descriptor:
		if _, err := DecodeDescriptor(effect.Data); err != nil {
			d.Fail("%w", err)
		}
	case eventlog.Registers: // whoever uses cpuid first asks for leaf 0, which gives the vendor
		regs := eventlog.Value[arch.Registers](effect.Data)
		answer, _ := binary.Append(nil, binary.LittleEndian, []uint32{uint32(regs.Rbx), uint32(regs.Rdx), uint32(regs.Rcx)})
		h.AskedProcessor = h.AskedProcessor || string(answer) == h.recording.Processor.Vendor
	}
}

// Records returns a run of whole records that starts at cursor, which is before LogSize.
func (h *History) Records(cursor eventlog.Cursor) ([]byte, error) {
	b := h.batches[sort.Search(len(h.batches), func(i int) bool { return h.batches[i].start > cursor })-1]
	records, err := h.recording.recent.get(b.Section, func() (records []byte, err error) {
		err = h.recording.file.Decode(b.Section, b.Size, func(d *recfile.Decoder) {
			records = h.recording.decodeBatch(d, make([]byte, 0, b.size+8), true).Records
			if int64(len(records)) != b.size {
				d.Fail("it has changed since it was opened")
			}
		})
		return records, err
	})
	if err != nil {
		return nil, err
	}
	return records[cursor-b.start:], nil
}

// Pages passes on the memory of the beginning that differs from its files or from zeros.
func (h *History) Pages(use func(arch.Addr, []byte) error) error {
	return h.readPages(slices.DeleteFunc(slices.Clone(h.sections), func(s recfile.Section) bool { return s.Kind != recfile.Pages }), use)
}

func (h *History) readPages(sections []recfile.Section, use func(arch.Addr, []byte) error) error {
	for _, s := range sections {
		var failure error
		err := h.recording.file.Decode(s, maxDescription, func(d *recfile.Decoder) {
			if s.Kind == recfile.SnapshotPages {
				decodeTick(d)
			}
			for d.More() && failure == nil {
				if addr, contents := h.decodeRun(d); d.Err() == nil {
					failure = use(addr, contents)
				}
			}
		})
		if err != nil || failure != nil {
			return errors.Join(err, failure)
		}
	}
	return nil
}

func (h *History) decodeRun(d *recfile.Decoder) (addr arch.Addr, data []byte) {
	addr = arch.Addr(d.AtMost(userSpaceEnd, "an address"))
	if d.Version == 1 {
		data = d.Bytes()
	} else {
		contents := h.recording.decodeMemory(d, SectionSize)
		data = make([]byte, contents.Size)
		contents.readInto(d, data)
	}
	if r := arch.Span(addr, uint64(len(data))); h.Occupied.MappedPrefix(r) != r {
		d.Fail("it has pages at %v, where nothing is mapped", addr)
	}
	return addr, data
}
