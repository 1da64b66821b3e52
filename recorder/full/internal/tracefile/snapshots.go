//go:build amd64

package tracefile

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// Snapshot is the program's state at a digest, but for its pages. Replay can start from it.
type Snapshot struct {
	Tick    recorder.Tick
	Current ptrace.TID
	// Threads have their registers and Vectors, the current one too.
	Threads      []*history.Thread
	Mappings     []space.Mapping
	Surroundings *Surroundings
	// Size is that of its pages, in bytes.
	Size uint64
}

// StoredSnapshot is a Snapshot section, with its place among the others.
type StoredSnapshot struct {
	Snapshot
	Digest StoredDigest
	// Cursor is that of the next event, and TSC that of the last.
	Cursor eventlog.Cursor
	TSC    clock.TSC
	pages  []recfile.Section
}

// Encode writes a Snapshot section, which follows its SnapshotPages.
func (s *Snapshot) Encode(e *recfile.Encoder) {
	e.Number(uint64(s.Tick), s.Size, uint64(s.Current), uint64(len(s.Threads)))
	for _, t := range s.Threads {
		e.Number(uint64(t.ID), t.Repeats)
		encodeRegisters(e, &t.Regs)
		e.Bytes(t.Vectors.ExtraRegisters)
		e.Bytes(t.Signal[:])
		encodePosition(e, t.SignalAt)
		encodePosition(e, t.LastRan)
	}
	encodeMappings(e, s.Mappings)
	s.Surroundings.Encode(e)
}

func decodeSnapshot(d *recfile.Decoder) Snapshot {
	s := Snapshot{Tick: decodeTick(d), Size: d.AtMost(userSpaceEnd, "the size of a snapshot"), Current: decodeTID(d), Surroundings: new(Surroundings)}
	s.Threads = recfile.List(d, maxThreads, "threads", func() *history.Thread {
		t := &history.Thread{ID: decodeTID(d), Repeats: d.Number(), Regs: decodeRegisters(d)}
		t.Vectors = &history.Vectors{ExtraRegisters: arch.ExtraRegisters(d.Text())}
		copy(t.Signal[:], d.Bytes())
		t.SignalAt, t.LastRan = decodePosition(d), decodePosition(d)
		return t
	})
	s.Mappings = decodeMappings(d)
	s.Surroundings.decode(d)
	if s.Running() == nil {
		d.Fail("the thread that runs at a snapshot is not among its threads")
	}
	return s
}

// Running returns the current thread.
func (s *Snapshot) Running() *history.Thread {
	if i := slices.IndexFunc(s.Threads, func(t *history.Thread) bool { return t.ID == s.Current }); i >= 0 {
		return s.Threads[i]
	}
	return nil
}

// Position returns where it was taken.
func (s *Snapshot) Position() recorder.Position {
	t := s.Running()
	return recorder.Position{Tick: s.Tick, PC: t.Regs.PC(), Repeats: t.Repeats}
}

// readSnapshots comes before the events are read, since a snapshot can be written long after those around it.
func (h *History) readSnapshots() error {
	if h.recording.file.Version == 1 {
		return nil
	}
	pages := map[recorder.Tick][]recfile.Section{}
	for _, s := range h.sections {
		var err error
		switch s.Kind {
		case recfile.SnapshotPages:
			err = h.recording.file.Decode(s, maxDescription, func(d *recfile.Decoder) {
				tick := decodeTick(d)
				pages[tick] = append(pages[tick], s)
			})
		case recfile.Snapshot:
			err = h.recording.file.Decode(s, maxDescription, func(d *recfile.Decoder) {
				snapshot := decodeSnapshot(d)
				if n := len(h.Snapshots); n > 0 && h.Snapshots[n-1].Tick >= snapshot.Tick {
					d.Fail("the snapshot at tick %d is out of order", snapshot.Tick)
				}
				h.Snapshots = append(h.Snapshots, &StoredSnapshot{Snapshot: snapshot, pages: pages[snapshot.Tick]})
			})
		}
		if err != nil {
			return err
		}
	}
	h.unplaced = h.Snapshots
	return nil
}

// placeSnapshots gives those up to the tick of the next event their place in the log.
func (h *History) placeSnapshots(next recorder.Tick, cursor eventlog.Cursor) {
	for len(h.unplaced) > 0 && h.unplaced[0].Tick <= next {
		h.unplaced[0].Cursor, h.unplaced[0].TSC = cursor, h.lastTSC
		h.unplaced = h.unplaced[1:]
	}
}

// dropUnusableSnapshots keeps those that have a digest to be checked against, and all their files.
func (h *History) dropUnusableSnapshots() {
	h.placeSnapshots(maxTick, h.LogSize)
	lacking := func(m space.Mapping) bool {
		return m.File != space.NoFile && h.Files[m.File] == nil || h.Occupied.MappedPrefix(m.Range) != m.Range
	}
	h.Snapshots = slices.DeleteFunc(h.Snapshots, func(s *StoredSnapshot) bool {
		at := s.Position()
		i, found := slices.BinarySearchFunc(h.digests, at, func(d StoredDigest, at recorder.Position) int { return d.Compare(at) })
		if !found {
			return true
		}
		s.Digest = h.digests[i]
		inside := h.begin.Tick < at.Tick && at.Before(h.End.Position)
		return !inside || eventlog.Checksum(&s.Running().Regs) != s.Digest.Check || slices.ContainsFunc(s.Mappings, lacking)
	})
}

// SnapshotPages is Pages for a snapshot.
func (h *History) SnapshotPages(s *StoredSnapshot, use func(arch.Addr, []byte) error) error {
	return h.readPages(s.pages, use)
}

// NewSnapshotImage starts the memory of a part's snapshot.
func (s *Store) NewSnapshotImage(part recfile.Stream, tick recorder.Tick) *ImageWriter {
	return &ImageWriter{store: s, part: part, snapshot: tick}
}
