package full

import (
	"math"
	"slices"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// ignorable is a hit of a breakpoint that has an ignore count.
type ignorable struct {
	at  recorder.Position
	tid ptrace.TID
}

// maxIgnorable is how many of those a search keeps at a time.
const maxIgnorable = 1 << 20

// searchBackCounting is searchBack for when hits are to be ignored. If it fails, it has counted nothing.
func (j *journey) searchBackCounting(floor, end recorder.Position) (*inferior.Stop, error) {
	restore, searched := j.points.SaveCounts(), j.searched
	stop, err := j.seekHit(j.lastCountedHit, floor, end)
	if err != nil {
		restore()
		j.searched = searched
	}
	return stop, err
}

// lastCountedHit is lastHit for when hits are to be ignored. They count from the last to the
// first, so it lists those of ever longer pieces.
func (j *journey) lastCountedHit(floor, end recorder.Position) (*hit, error) {
	for width := recorder.Tick(forkTicks); floor.Before(end); width *= 2 {
		width = min(width, end.Tick)
		start := recorder.Position{Tick: end.Tick - width}
		if checkpoint, ok := j.CheckpointBefore(end); ok && start.Before(checkpoint) {
			start = checkpoint
		}
		if start.Before(floor) {
			start = floor
		}
		piece, err := j.listHits(start, end)
		if err != nil {
			return nil, err
		}
		for _, h := range slices.Backward(piece.hits) {
			if !j.points.Ignores(h.at.PC) {
				return &hit{At: h.at, Hit: j.points.StopAt(h.tid, h.at.PC)}, nil
			}
		}
		if piece.before != nil {
			return piece.before, nil
		}
		if end, j.searched = piece.start, piece.start; end != start {
			width /= 4
		}
	}
	return nil, nil
}

// listing is the ignorable hits after start, or else after the last other hit.
type listing struct {
	start  recorder.Position
	before *hit
	hits   []ignorable
}

func (j *journey) listHits(start, end recorder.Position) (piece listing, err error) {
	if err := j.Seek(start); err != nil {
		return piece, err
	}
	piece.start = start
	note := func(at recorder.Position, stop inferior.Stop) {
		if stop.Reason != inferior.HitBreakpoint || !j.points.Counts(at.PC) {
			piece.before, piece.hits = &hit{At: at, Hit: stop}, piece.hits[:0]
			return
		}
		if piece.hits = append(piece.hits, ignorable{at, stop.TID}); len(piece.hits) == maxIgnorable {
			piece.start, piece.before = piece.hits[maxIgnorable/2-1].at, nil
			piece.hits = slices.Delete(piece.hits, 0, maxIgnorable/2)
		}
	}
	j.points.List = func(tid ptrace.TID, at recorder.Position) {
		if _, inCall := j.history.Calls.Around(tid, at); !inCall && j.stops(tid) {
			note(at, inferior.Stop{Reason: inferior.HitBreakpoint, TID: tid})
		}
	}
	defer func() { j.points.List = nil }()
	_, err = j.Scan(end, math.MaxInt, note)
	return piece, err
}
