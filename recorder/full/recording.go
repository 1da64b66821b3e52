//go:build amd64

package full

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// Recording is a file that a Saver wrote.
type Recording struct {
	file    *tracefile.Recording
	history uint64
}

// OpenRecording lists a file's parts. Replay of one will take at most history bytes, beside the program's own memory and its largest event.
func OpenRecording(file *recfile.Reader, history uint64) (*Recording, error) {
	history = max(history, MinHistory)
	opened, err := tracefile.Open(file, int64(min(history/4, 256<<20)))
	return &Recording{opened, history}, err
}

// Parts returns them in the order in which they began.
func (r *Recording) Parts() (parts []recorder.Part) {
	for i, p := range r.file.Parts {
		parts = append(parts, recorder.Part{
			PID: p.PID, Executable: p.Executable, Beginning: p.Reason, Ending: describeEnding(p.Ending),
			Failed: p.Fate == tracefile.Killed || p.Status != 0, System: IsSystemProgram(p.Executable), Replayable: p.Fate != tracefile.Invalidated,
			Process: p.Process, Ended: p.Time, Signal: fatalSignal(p.Ending),
			Landmarks: recorder.Landmarks{Part: i + 1, Bookmarks: p.Marks.Bookmarks, Crashed: p.Fate == tracefile.Killed},
			Exited:    p.Fate == tracefile.Exited, Execed: p.Fate == tracefile.Execed, Status: p.Status,
		})
	}
	return parts
}

func fatalSignal(e tracefile.Ending) unix.Signal {
	if e.Fate != tracefile.Killed {
		return 0
	}
	return unix.Signal(e.Status)
}

// IsSystemProgram reports whether a program came with the operating system, as shells and make do.
func IsSystemProgram(path string) bool { return space.IsSystemProgram(path) }

func describeEnding(e tracefile.Ending) string {
	switch e.Fate {
	case tracefile.Exited:
		return fmt.Sprintf("exited with status %d", e.Status)
	case tracefile.Killed:
		return "was ended by " + history.SignalName(unix.Signal(e.Status))
	case tracefile.Execed:
		return fmt.Sprintf("execed %q", e.Text)
	case tracefile.Stopped:
		if e.Text != "" {
			return fmt.Sprintf("ran on unrecorded (%s)", e.Text)
		}
		return "ran on unrecorded"
	case tracefile.Invalidated, tracefile.Broken:
		return e.Text
	}
	return "was still running where the recording is cut short"
}

// Run is a part that is ready to be replayed, any number of times.
type Run struct {
	part      *replay.Part
	bound     uint64
	recording *Recording
	index     int
}

// Load checks all of a part, and that this machine can replay it. It tells progress how far into the file it is.
func (r *Recording) Load(part int, progress func(offset int64)) (*Run, error) {
	loaded, err := replay.LoadPart(r.file, part, amd64.ThisProcessor(), progress)
	if err != nil {
		return nil, err
	}
	return &Run{loaded, r.history, r, part}, nil
}

// Executable returns the path that the program had.
func (r *Run) Executable() string { return r.part.Executable }

// Auxv returns the auxiliary vector that the program started with.
func (r *Run) Auxv() []byte { return r.part.Beginning.Auxv }

// File returns the contents of a file that the program mapped, by a Mapping's Inode; or nil.
func (r *Run) File(inode uint64) *io.SectionReader {
	for id, file := range r.part.Files {
		if uint64(id) == inode {
			return io.NewSectionReader(file, 0, file.Size)
		}
	}
	return nil
}

// FileNamed returns the contents of the first file that the program mapped by a name; or nil.
func (r *Run) FileNamed(name string) *io.SectionReader { return r.File(r.InodeNamed(name)) }

// InodeNamed returns that of the first file that the program mapped by a name, or 0.
func (r *Run) InodeNamed(name string) (first uint64) {
	for id, file := range r.part.Files {
		if file.Name == name && (first == 0 || uint64(id) < first) {
			first = uint64(id)
		}
	}
	return first
}

// Binaries returns the mapped files for which sources or debug files were kept.
func (r *Run) Binaries() (all []recorder.Binary, _ error) {
	for _, id := range slices.Sorted(maps.Keys(r.part.Files)) {
		file := r.part.Files[id]
		companions, err := file.Companions()
		if err != nil {
			return nil, err
		}
		if len(companions) > 0 {
			all = append(all, recorder.Binary{Inode: uint64(id), Name: file.Name, Contents: io.NewSectionReader(file, 0, file.Size), Companions: companions})
		}
	}
	return all, nil
}

// DebugFiles returns those that were kept for a mapped file, by a Mapping's Inode.
func (r *Run) DebugFiles(inode uint64) (kept []symbols.Kept) {
	file := r.part.Files[space.FileID(inode)]
	if file == nil {
		return nil
	}
	companions, _ := file.Companions() // then it has no symbols
	for _, c := range companions {
		if c.Kind != symbols.Source && c.Contents != nil {
			kept = append(kept, symbols.Kept{Companion: c.Companion, Contents: c.Contents})
		}
	}
	return kept
}

// Clock tells the times of a run's ticks, which must be asked for in order.
type Clock struct {
	part *replay.Part
	// cursor is that of the first event that has not been passed, with which records start.
	cursor  eventlog.Cursor
	records []byte
	now     clock.Time
	err     error
}

// NewClock returns a clock that stands at the run's beginning.
func (r *Run) NewClock() *Clock { return &Clock{part: r.part, now: r.part.Beginning.Clock.Time} }

// At returns when the last event before a tick ended. No time is known between events.
func (c *Clock) At(tick recorder.Tick) clock.Time {
	var passed *eventlog.Header
	for c.cursor < c.part.LogSize && c.err == nil {
		if len(c.records) == 0 {
			c.records, c.err = c.part.Records(c.cursor)
			continue
		}
		next := eventlog.First(c.records)
		if next.Header().Tick >= tick {
			break
		}
		passed, c.records, c.cursor = next.Header(), c.records[len(next):], c.cursor.After(next)
	}
	if passed != nil {
		at, _ := c.part.Scale.Time(passed.TSC) // 0 if it is not known
		c.now = max(c.now, at)
	}
	return c.now
}

// Err returns why the clock has stopped, if it has.
func (c *Clock) Err() error { return c.err }
