//go:build amd64

package replay

import (
	"fmt"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// A move stops at the edge of a gap, since it cannot tell what it would hit there. The next one passes it.

// startFrom makes a position the origin, and its part of the history all that the navigation knows.
func (n *Navigation) startFrom(origin recorder.Position) {
	h := n.source.History()
	n.origin, n.searched, n.begin, n.end = origin, origin, earlier(h.PartBegin(origin), origin), n.source.End()
	if gap, found := h.GapAfter(origin); found {
		n.end = gapMark(gap)
	}
}

func gapMark(gap history.Gap) tracefile.Mark {
	return tracefile.Mark{Position: gap.End, Check: gap.Check}
}

// gapReference has only the general registers, since the gap was found too late for more.
func gapReference(gap history.Gap) reference {
	return reference{gapMark(gap), func(history.Untouched) (*digest.Digest, error) { return digest.Blank(), nil }}
}

// warnBeforeGap tells the user, on coming into a segment that a gapReference ends, how little that checks.
func (n *Navigation) warnBeforeGap() {
	h, here := n.source.History(), n.session.Position()
	gap, found := h.GapAfter(here)
	last := h.OriginalBefore(gap.End).Position()
	if c := h.Checkpoints.AtOrBefore(gap.End); !c.Replayed {
		last = c.Position()
	}
	wasThere := n.timeline.beforeGap
	n.timeline.beforeGap = found && last.Before(here)
	if n.timeline.beforeGap && !wasThere {
		n.client.Notify(fmt.Sprintf("from %v to the gap at %v there is nothing to check memory against, so only the general registers are checked", last, gap.End))
	}
}

// pass moves over a gap to its other side.
func (n *Navigation) pass(gap history.Gap, to recorder.Position) error {
	if err := n.GoTo(to); err != nil {
		return err
	}
	n.startFrom(to)
	n.client.Notify(fmt.Sprintf("passing a gap in the history, in which no hit is seen: the program %s", gap.Reason))
	return nil
}

// edgeBehind returns the stop for a move backwards that has come to the beginning of its part.
func (n *Navigation) edgeBehind(tid ptrace.TID) *inferior.Stop {
	h, stop := n.source.History(), &inferior.Stop{Reason: inferior.HistoryBegin, TID: tid}
	if gap, found := h.GapBefore(n.begin); found {
		stop.Message = fmt.Sprintf("the history has a gap before this, where the program %s; go back again to pass it", gap.Reason)
	} else if h.Trimmed {
		stop.Message = fmt.Sprintf("the history before this was trimmed, to keep it within %d MiB or the memory that is free; --history sets the limit", h.Bound>>20)
	}
	return stop
}

// edgeAhead returns the stop for a move forwards that has come to the end of its part, or nil if the history ends there.
func (n *Navigation) edgeAhead() *inferior.Stop {
	gap, found := n.source.History().GapAfter(n.origin)
	if !found || n.end == n.source.End() {
		return nil
	}
	stop := n.stop(inferior.HistoryEnd)
	stop.Message = fmt.Sprintf("the history has a gap after this, where the program %s; go on again to pass it", gap.Reason)
	return stop
}
