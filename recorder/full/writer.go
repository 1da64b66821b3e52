//go:build amd64

package full

import (
	"bytes"
	"errors"
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
)

// A process finds what another has written when it next uses the page, and logs that with the time. It does so
// before it stores, too. So of two stores that change the same bytes, the later has the later event before it.
// The writer of a value is therefore found by asking each part for its last change of the bytes before
// the value was seen, and taking the latest. If that left another value, an unrecorded process was the writer.

// ErrUnordered says that a writer is among several stores, which the recording does not order.
var ErrUnordered = errors.New("a process stored that value more than once at about that time, and the recording does not say which store was seen")

// writerSearch has what the parts have told so far.
type writerSearch struct {
	tracer  *ptrace.Tracer
	proceed func() error
	seen    *replay.Sighting

	best *recorder.Write
	made replay.Change // by best
	// unordered says that best is one of several.
	unordered bool
	// differed is the latest time at which the bytes are known to have held something else.
	differed clock.TSC
}

// LastWriter returns the store that gave shared bytes the value which an event at or before a position shows, or nil if
// no recorded process is known to have. A store that changed nothing does not count. An error of proceed, which is asked often, ends the search.
func (r *Run) LastWriter(tracer *ptrace.Tracer, at recorder.Position, shared arch.Range, proceed func() error) (_ *recorder.Write, err error) {
	s := &writerSearch{tracer: tracer, proceed: proceed}
	s.seen, err = r.part.LastSighting(at, shared)
	if s.seen == nil || err != nil {
		return nil, err
	}
	seenAt, _ := r.part.Scale.Time(s.seen.TSC) // 0 if it is not known
	for n, part := range r.recording.Parts() {
		run := r
		if n != r.index {
			if !part.Replayable || seenAt != 0 && part.Began > seenAt {
				continue
			}
			run, err = r.recording.Load(n, func(int64) {})
		}
		if err == nil {
			err = s.searchPart(run, n+1, run == r)
		}
		if err != nil {
			return nil, err
		}
	}
	switch {
	case s.best == nil || s.made.To < s.differed:
		return nil, nil
	case s.unordered:
		return nil, ErrUnordered
	}
	return s.best, nil
}

func (s *writerSearch) searchPart(run *Run, part int, isReader bool) error {
	exposures, err := run.part.Exposures(s.seen.Bytes, s.seen.TSC-1)
	if err = errors.Join(err, s.proceed()); err != nil || len(exposures) == 0 {
		return err
	}
	file, err := run.open(s.tracer)
	if err != nil {
		return err
	}
	defer file.Close()
	for _, e := range exposures {
		if isReader {
			e.Sure = e.End
		}
		if err := file.FindChanges(e.Range, s.proceed, func(finder *replay.ChangeFinder) error { return s.searchExposure(finder, e, part) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *writerSearch) searchExposure(finder *replay.ChangeFinder, e replay.Exposure, part int) error {
	last, err := recorder.LastHit(finder, e.Begin, e.End)
	if last == nil || err != nil {
		return err
	}
	if last.Hit.InTurn || last.At.Before(e.Sure) {
		s.consider(last.Hit, part, e.Start, false)
		return nil
	}
	// It was running when the value was seen, so any of its stores since its last event may have been the one.
	var matches []replay.Change
	heldBefore, first := false, true
	err = finder.Seek(e.Sure)
	if err == nil {
		_, err = finder.Scan(e.End, math.MaxInt, func(_ recorder.Position, change replay.Change) {
			heldBefore, first = heldBefore || first && bytes.Equal(change.Old, s.seen.Value), false
			if bytes.Equal(change.New, s.seen.Value) {
				matches = append(matches, change)
			}
		})
	}
	if len(matches) > 0 {
		s.consider(matches[0], part, e.Start, heldBefore || len(matches) > 1)
	}
	if len(matches) > 0 || err != nil {
		return err
	}
	last, err = recorder.LastHit(finder, e.Begin, e.Sure)
	if last != nil {
		s.consider(last.Hit, part, e.Start, false)
	}
	return err
}

// consider takes a part's last change.
func (s *writerSearch) consider(change replay.Change, part int, addr arch.Addr, unordered bool) {
	switch {
	case !bytes.Equal(change.New, s.seen.Value):
		s.differed = max(s.differed, change.From)
	case !change.Found && (s.best == nil || change.From > s.made.From):
		s.best = &recorder.Write{Moment: recorder.Moment{Part: part, Position: change.At}, TID: change.TID, Addr: addr}
		s.made, s.unordered = change, unordered
	}
}
