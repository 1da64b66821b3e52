//go:build amd64

package history

import (
	"math"
	"slices"

	"github.com/backstep-dev/backstep/recorder"
)

// Gap is a stretch of the run that cannot be replayed truly. It lasts from End to the next checkpoint.
type Gap struct {
	// End is the last sound position, and Check the checksum of the registers there.
	End   recorder.Position
	Check uint64
	// Reason completes "the program ...".
	Reason string
}

// Break makes a gap of all that follows its End. It reports whether any history is left before it.
func (h *History) Break(gap Gap) bool {
	if len(h.Checkpoints) == 0 || gap.End.Before(h.Begin()) {
		return false
	}
	if h.InGap(gap.End) {
		gap, _ = h.GapBefore(gap.End)
	}
	h.Checkpoints.DropIf(func(c *Checkpoint) bool { return gap.End.Before(c.Position()) })
	h.gaps = slices.DeleteFunc(h.gaps, func(old Gap) bool { return old.End.Before(h.Begin()) || !old.End.Before(gap.End) })
	h.gaps = append(h.gaps, gap)
	return true
}

// GapAfter returns the gap that ends the part in which p lies, if one does.
func (h *History) GapAfter(p recorder.Position) (Gap, bool) {
	i := slices.IndexFunc(h.gaps, func(gap Gap) bool { return !gap.End.Before(p) })
	if i < 0 {
		return Gap{}, false
	}
	return h.gaps[i], true
}

// GapBefore returns the last gap that starts before p, unless that has been trimmed away.
func (h *History) GapBefore(p recorder.Position) (Gap, bool) {
	for _, gap := range slices.Backward(h.gaps) {
		if gap.End.Before(p) {
			return gap, !gap.End.Before(h.Begin())
		}
	}
	return Gap{}, false
}

// Resumption returns the first position after a gap. That is beyond every other if there is none.
func (h *History) Resumption(gap Gap) recorder.Position {
	if i := h.Checkpoints.FirstAfter(gap.End); i < len(h.Checkpoints) {
		return h.Checkpoints[i].Position()
	}
	return recorder.Position{Tick: math.MaxUint64}
}

// PartBegin returns the first position of the part in which p lies, or which follows the gap in which it does.
func (h *History) PartBegin(p recorder.Position) recorder.Position {
	if gap, found := h.GapBefore(p); found {
		return h.Resumption(gap)
	}
	return h.Begin()
}

// InGap reports whether p lies in one.
func (h *History) InGap(p recorder.Position) bool {
	gap, found := h.GapBefore(p)
	return found && p.Before(h.Resumption(gap))
}
