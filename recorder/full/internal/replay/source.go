//go:build amd64

// Package replay shows the past of a program, from a live history or from a recording.
//
// A Source provides the history. A Session is a clone that runs the program again from a
// checkpoint, with every input from the log, and checks its registers at each event. It can only
// go forwards. A Timeline is the user's place in the history: it goes anywhere by starting a
// Session at an earlier checkpoint, and back by single instructions through an undo log. A
// Navigation is one command's way over a Timeline, with the user's breakpoints and watchpoints in
// effect; a long search backwards divides the history into segments, for several workers. A View
// is the past as a debugger sees it, and a Diversion the throw-away copy in which it calls a function.
//
// Everything but the watchdog runs on the tracer's thread. Long work is a coroutine, which yields
// to the event loop every few milliseconds.
package replay

import (
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// Source is a history to replay: that of a live process, or a File.
type Source interface {
	// History has the checkpoints, to which replay adds, and the mapped files.
	// After an exec it is another one, and it is nil once a live process has ended.
	History() *history.History
	// Records returns a run of whole records that starts at cursor. It is empty only at the log's end.
	Records(eventlog.Cursor) ([]byte, error)
	// End returns the last position, with the checksum of the registers there.
	End() tracefile.Mark
	// Digest sums up the live process, which is at the end, for a replay that has left some pages untouched.
	Digest(history.Untouched) (*digest.Digest, error)
	Clock() Clock
	// Replayable says why the history cannot be replayed now, if it cannot.
	Replayable() error
	// CheckFiles looks for mapped files that have changed. It may add to the history, or start it afresh.
	CheckFiles() error
	// File returns nil unless the history comes from one, and so from another time and machine.
	File() *File
}

// Clock tells the times of a history's events.
type Clock interface {
	TimeOf(clock.TSC) clock.Time
	// StoppedAt returns when the program stopped at the history's end.
	StoppedAt() clock.TSC
	// Scale returns what converts the counter's readings so far.
	Scale() clock.Scale
}

// EventAt returns the record at cursor, or nil at the end of the log.
func EventAt(source Source, cursor eventlog.Cursor) (eventlog.Record, error) {
	records, err := source.Records(cursor)
	if len(records) == 0 {
		return nil, err
	}
	return eventlog.First(records), nil
}

// FirstEvent returns the position of the first wanted event that ended at or after t. It
// returns the end if there is none, or if the log cannot be read: the next move reports that.
func FirstEvent(source Source, t clock.Time, wanted func(eventlog.Kind) bool) recorder.Position {
	h, times := source.History(), source.Clock()
	if h == nil || len(h.Checkpoints) == 0 {
		return source.End().Position
	}
	cursor := h.Checkpoints[0].Cursor
	for _, c := range h.Checkpoints {
		if !c.Temporary && times.TimeOf(c.TSC) < t {
			cursor = c.Cursor
		}
	}
	for {
		event, _ := EventAt(source, cursor)
		if event == nil {
			return source.End().Position
		}
		if header := event.Header(); wanted(header.Kind) && times.TimeOf(header.TSC) >= t {
			return header.Position()
		}
		cursor = cursor.After(event)
	}
}

// EventSince returns the position of the first event at or after a tick. It returns the end as FirstEvent does.
func EventSince(source Source, tick recorder.Tick) recorder.Position {
	checkpoints := source.History().Checkpoints
	cursor := checkpoints[0].Cursor
	for _, c := range checkpoints {
		if c.Guest.Tick < tick {
			cursor = c.Cursor
		}
	}
	for {
		event, _ := EventAt(source, cursor)
		if event == nil {
			return source.End().Position
		}
		if header := event.Header(); header.Tick >= tick {
			return header.Position()
		}
		cursor = cursor.After(event)
	}
}

// Extent describes a source's history.
func Extent(source Source) recorder.Extent {
	h := source.History()
	return recorder.Extent{
		Begin: h.Begin(), Present: source.End().Position, Checkpoints: len(h.Checkpoints),
		Bytes: sizeOf(source), LogBytes: h.Log.Size() + source.File().cached(), Bound: h.Bound,
	}
}

// sizeOf returns the memory that counts against the history's bound.
func sizeOf(source Source) uint64 { return source.History().Size() + source.File().cached() }
