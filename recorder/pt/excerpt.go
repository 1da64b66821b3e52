//go:build amd64

package pt

import (
	"cmp"
	"slices"

	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
)

// A history is first made of an excerpt, the newest part of the trace, and made again of a longer
// one whenever a move needs more. A reach says how long: in bytes of packets, or in the recorder's
// ticks, which make a byte or two each.
const (
	firstReach = 1 << 12
	wholeReach = 1 << 60
	// Each reach is this many times the last, and one that is a good part of the trace takes it all.
	// So the excerpts add little to the cost of the whole.
	reachGrowth, goodPart = 8, 4
)

// progress hears how far a stage of long work has got, in the units of a reach. An error ends the work.
type progress func(stage string, done, total uint64) error

func ignoreProgress(string, uint64, uint64) error { return nil }

// excerpter is a Source whose packets take time to make.
type excerpter interface {
	// excerpt is Snapshot, but need not go further back than a reach.
	excerpt(reach uint64, proceed progress) (*Snapshot, error)
}

func (s *Snapshot) packetBytes() (total uint64) {
	for _, t := range s.Threads {
		for _, piece := range t.Pieces {
			total += uint64(len(piece))
		}
	}
	return total
}

// excerpt returns about the newest reach bytes of all threads together. A snapshot that knows its first
// stacks stays whole, since nobody would know those of a part.
func (s *Snapshot) excerpt(reach uint64) *Snapshot {
	if s.partial || s.FirstStacks != nil || s.packetBytes() <= goodPart*reach {
		return s
	}
	type place struct {
		ptcodec.Segment
		thread, piece int
	}
	var all []place
	own := make([][]place, len(s.Threads))
	for i, t := range s.Threads {
		for n, piece := range t.Pieces {
			for _, span := range ptcodec.Index(piece, s.decoderConfig()) {
				own[i] = append(own[i], place{span, i, n})
			}
		}
		all = append(all, own[i]...)
	}
	slices.SortStableFunc(all, func(a, b place) int { return cmp.Compare(a.TSC, b.TSC) })
	wanted := make([]int, len(s.Threads))
	for i, size := len(all)-1, uint64(0); i >= 0 && size < reach; i-- {
		wanted[all[i].thread]++
		size += uint64(all[i].End - all[i].Start)
	}
	part := *s
	part.Threads = slices.Clone(s.Threads)
	for i, places := range own {
		// One more segment may reach into the same time, and the times in the one before it are only estimates.
		const spare = 2
		if dropped := len(places) - wanted[i] - spare; dropped > 0 {
			first, t := places[dropped], &part.Threads[i]
			t.Pieces = slices.Clone(t.Pieces[first.piece:])
			t.Pieces[0] = t.Pieces[0][first.Start:]
			t.Wrapped, t.cut, part.partial = true, true, true
			part.completeAfter = max(part.completeAfter, places[dropped+1].TSC)
		}
	}
	return &part
}

// findFloor returns the first position from which an excerpt has every instruction, in the order
// of the whole trace, and enough before it to work values out.
func (h *history) findFloor() position {
	if !h.snapshot.partial {
		return 0
	}
	floor := position(lookBack + windowSize)
	if len(h.threads) > 1 && h.snapshot.completeAfter != 0 {
		i := slices.IndexFunc(h.runs, func(r run) bool { return r.tsc > h.snapshot.completeAfter })
		if i < 0 {
			return h.end
		}
		floor = max(floor, h.runs[i].start)
	}
	for i, trace := range h.snapshot.Threads {
		if runs := h.threads[i].runs; trace.cut && len(runs) == 0 {
			return h.end
		} else if trace.cut {
			floor = max(floor, runs[0].start+1)
		}
	}
	return min(floor, h.end)
}

// lacksFrames reports whether more of the trace may tell more of the stack at a moment: its
// pointer, or with callers also frames that the stack at the end does not vouch for.
func (m *moment) lacksFrames(callers bool) bool {
	t := m.run.thread
	if !m.snapshot.partial || t.ending != nil && t.ending.Registers.Is32Bit() {
		return false
	}
	known := t.framePointers(m.step(t, t.done(m.at)))
	return !known.Has(effect.RSP) || callers && t.ending != nil && t.ending.Doubtful
}
