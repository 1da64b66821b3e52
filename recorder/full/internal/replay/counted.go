//go:build amd64

package replay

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

// lastCountedHit is lastHit for when hits are to be ignored. They count from the last to the
// first, so it lists those of ever longer pieces.
func lastCountedHit(n *Navigation, floor, end recorder.Position) (*hit, error) {
	points := &n.client.Points
	for width := recorder.Tick(forkTicks); floor.Before(end); width *= 2 {
		width = min(width, end.Tick)
		checkpoint, _ := n.CheckpointBefore(end) // zero if there is none
		start := later(recorder.Position{Tick: end.Tick - width}, later(checkpoint, floor))
		piece, err := listHits(&n.scanner, start, end)
		if err != nil {
			return nil, err
		}
		for _, h := range slices.Backward(piece.hits) {
			if !points.Ignores(h.at.PC) {
				return &hit{At: h.at, Hit: points.StopAt(h.tid, h.at.PC)}, nil
			}
		}
		if piece.before != nil {
			return piece.before, nil
		}
		end, n.searched = piece.start, piece.start
		if end != start { // it had too many hits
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

func (l *listing) add(h ignorable) {
	l.hits = append(l.hits, h)
	if len(l.hits) == maxIgnorable {
		l.start, l.before = l.hits[maxIgnorable/2-1].at, nil
		l.hits = slices.Delete(l.hits, 0, maxIgnorable/2)
	}
}

func listHits(c *scanner, start, end recorder.Position) (listing, error) {
	piece, points := listing{start: start}, &c.client.Points
	if err := c.Seek(start); err != nil {
		return piece, err
	}
	note := func(at recorder.Position, stop inferior.Stop) {
		if stop.Reason == inferior.HitBreakpoint && points.Counts(at.PC) {
			piece.add(ignorable{at, stop.TID})
		} else {
			piece.before, piece.hits = &hit{At: at, Hit: stop}, piece.hits[:0]
		}
	}
	points.List = func(tid ptrace.TID, at recorder.Position) {
		if _, inCall := c.calls.Around(tid, at); !inCall && c.stops(tid) {
			note(at, inferior.Stop{Reason: inferior.HitBreakpoint, TID: tid})
		}
	}
	defer func() { points.List = nil }()
	_, err := c.Scan(end, math.MaxInt, note)
	return piece, err
}
