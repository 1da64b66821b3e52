//go:build amd64

package replay

import (
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// File is a Part as a Source. The ids of its process and threads are those of another time and
// machine, and must never reach the kernel.
type File struct {
	part     *Part
	history  *history.History
	watchdog watchdog
	// blank is an empty, confined process, of which all others are copies; or nil.
	blank     *history.Clone
	snapshots map[*history.Checkpoint]*tracefile.StoredSnapshot
	restored  []*history.Checkpoint // the snapshots that have clones, the oldest first
}

// OpenFile makes a Source whose history, which the caller must close, takes at most bound bytes.
func OpenFile(part *Part, tracer *ptrace.Tracer, bound uint64) (*File, error) {
	var occupied []procfs.Mapping
	for _, m := range part.Occupied.All() {
		occupied = append(occupied, procfs.Mapping{Range: m.Range})
	}
	vdso := codecache.VDSO{Functions: part.Beginning.VDSOFunctions, Return: part.Beginning.VDSOReturn}
	arena, err := history.NewArena(history.PlaceArena(occupied), vdso)
	if err != nil {
		return nil, err
	}
	f := &File{part: part, history: history.New(tracer, part.PID, arena, bound)}
	for id, file := range part.Files {
		f.history.Files.AddStored(id, file.Name, fedReader{file, &f.watchdog}, file.Size)
	}
	f.history.Doubts, f.history.Calls = part.Doubts, slices.Clone(part.Marks.Calls)
	f.history.Checkpoints.Add(part.firstCheckpoint())
	f.snapshots = map[*history.Checkpoint]*tracefile.StoredSnapshot{}
	for _, s := range part.Snapshots {
		c := part.snapshotCheckpoint(s)
		f.snapshots[c] = s
		f.history.Checkpoints.Add(c)
	}
	return f, nil
}

// Close ends every clone, and frees the history.
func (f *File) Close() {
	f.watchdog.group.Store(0)
	f.history.Close()
}

// History implements Source.
func (f *File) History() *history.History { return f.history }

// Records implements Source.
func (f *File) Records(cursor eventlog.Cursor) ([]byte, error) {
	if cursor >= f.part.LogSize {
		return nil, nil
	}
	return f.part.Records(cursor)
}

// End implements Source.
func (f *File) End() tracefile.Mark { return f.part.End }

// Digest implements Source.
func (f *File) Digest(history.Untouched) (*digest.Digest, error) { return nil, errors.ErrUnsupported }

// Clock implements Source.
func (f *File) Clock() Clock { return storedClock(f.part.Scale) }

// Replayable implements Source.
func (f *File) Replayable() error {
	if len(f.history.Checkpoints) == 0 {
		return errors.New("the program has no history any more")
	}
	return nil
}

// CheckFiles implements Source. A recording has its own copies of them.
func (f *File) CheckFiles() error { return nil }

// File implements Source.
func (f *File) File() *File { return f }

// cached returns the memory that decoded sections take. A nil File has none.
func (f *File) cached() uint64 {
	if f == nil {
		return 0
	}
	return f.part.recording.Kept()
}

// emptyClone returns a new process that has nothing but the code cache, and is confined.
func (f *File) emptyClone() (*mapper, error) {
	if f.blank != nil && !f.blank.Dead {
		if m, err := forkMapper(f.history, f.blank); err == nil { // else it has been killed
			return m, nil
		}
		f.blank.Kill()
	}
	m, err := launchEmpty(f.history, true)
	if err != nil {
		return nil, err
	}
	defer m.clone.Close()
	if err := confine(m); err != nil {
		m.clone.Kill()
		return nil, err
	}
	f.blank = m.clone
	f.watchdog.group.Store(int32(m.clone.TID))
	return forkMapper(f.history, f.blank)
}

// loadImage gives an empty clone the memory of the beginning, or of a snapshot.
func (f *File) loadImage(m *mapper, c *history.Checkpoint) error {
	if err := m.create(c.Mappings.All()...); err != nil {
		return err
	}
	write := func(addr arch.Addr, contents []byte) error {
		f.feedWatchdog()
		return m.clone.Memory.Write(addr, contents)
	}
	if f.snapshots[c] != nil {
		return f.loadSnapshot(m, c, write)
	}
	return f.part.Pages(write)
}

// storedClock has the pairs of readings that a recording holds.
type storedClock clock.Scale

func (c storedClock) TimeOf(tsc clock.TSC) clock.Time {
	time, _ := clock.Scale(c).Time(tsc) // 0 if it is not known
	return time
}

func (c storedClock) StoppedAt() clock.TSC { return c[len(c)-1].TSC }

func (c storedClock) Scale() clock.Scale { return slices.Clone(clock.Scale(c)) }
