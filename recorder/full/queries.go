//go:build amd64

package full

import (
	"io"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Branch is a conditional branch, a call, a return or an indirect jump.
type Branch = codecache.Branch

// Flow hears of a program's control flow, much as a processor's trace would show it.
type Flow = replay.Flow

// queries answers questions about the history, and leaves the user where they are.
type queries struct {
	source replay.Source
	shown  *view
}

// Extent describes the history.
func (q queries) Extent() recorder.Extent { return replay.Extent(q.source) }

// Time returns when the last event before the user's position happened, and the first
// after it; at the present, when the program stopped.
func (q queries) Time() (last, next clock.Time) {
	m, times := q.shown.machine(), q.source.Clock()
	next = times.TimeOf(times.StoppedAt())
	if !q.shown.inPast() {
		return next, next
	}
	if event, _ := replay.EventAt(q.source, m.Cursor); event != nil { // the next move reports a file that cannot be read
		next = times.TimeOf(event.Header().TSC)
	}
	return times.TimeOf(m.TSC), next
}

// PositionAt returns the position of the first event that ended at or after t, and so of the
// system call that was then under way; or else the present.
func (q queries) PositionAt(t clock.Time) recorder.Position {
	return replay.FirstEvent(q.source, t, eventlog.Kind.Executes)
}

// FirstEventSince returns the position of the first event of any kind at or after t, or else the present.
func (q queries) FirstEventSince(t clock.Time) recorder.Position {
	return replay.FirstEvent(q.source, t, func(eventlog.Kind) bool { return true })
}

// FindsWritten reports whether the event at the user's position has what another process had written to r.
func (q queries) FindsWritten(r arch.Range) bool {
	m := q.shown.machine()
	event, _ := replay.EventAt(q.source, m.Cursor) // the next move reports a file that cannot be read
	return event != nil && event.Header().Position() == m.Position() && event.Shows(r) && !slices.ContainsFunc(event.Made(), r.Overlaps)
}

// Scale returns what converts the counter's readings so far to the clock.
func (q queries) Scale() clock.Scale { return q.source.Clock().Scale() }

// CanRetrace says why the history of a paused process cannot be replayed now, if it cannot.
func (q queries) CanRetrace() error { return q.source.Replayable() }

// Retrace replays from one position of the history to another, and tells flow what happens.
// The process must be paused.
func (q queries) Retrace(from, to recorder.Position, flow Flow) error {
	return replay.Retrace(q.source, from, to, flow)
}

// Mappings returns what the program has mapped where the user is. A file's Inode is for File.
func (q queries) Mappings() (mappings []procfs.Mapping) {
	for _, m := range q.shown.machine().Space.All() {
		shown := procfs.Mapping{Range: m.Range, Prot: int(m.Prot), Shared: m.Has(space.Shared)}
		switch file := q.source.History().Files.Get(m.File); {
		case file != nil:
			shown.Path, shown.Inode, shown.Offset = file.Name, uint64(file.ID), m.Offset
		case m.Has(space.VDSO):
			shown.Path = "[vdso]"
		case m.Has(space.GrowsDown):
			shown.Path = "[stack]"
		}
		mappings = append(mappings, shown)
	}
	return mappings
}

// File returns the contents of a file that the program has mapped, by a Mapping's Inode; or nil.
func (q queries) File(inode uint64) *io.SectionReader {
	file := q.source.History().Files.Get(space.FileID(inode))
	if file == nil {
		return nil
	}
	return io.NewSectionReader(mappedFile{file}, 0, int64(file.Size()))
}

// mappedFile reads a file as it was when it was mapped.
type mappedFile struct{ file *space.File }

func (m mappedFile) ReadAt(buffer []byte, offset int64) (int, error) {
	return len(buffer), m.file.Contents(uint64(offset), uint64(len(buffer)), func(at uint64, data []byte) error {
		copy(buffer[at:], data)
		return nil
	})
}
