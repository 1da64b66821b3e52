//go:build amd64

package pt

import (
	"maps"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// navigation is one command's way through the history.
type navigation struct {
	*cursor
	points    *points
	backwards bool
	// actions has the threads that can end the move, unless everyone can.
	actions  map[ptrace.TID]inferior.Action
	everyone bool
	// addrs has those of the breakpoints in order, and reaches says which segments run any of them.
	addrs   []arch.Addr
	reaches map[*segment]bool

	// stepper is the thread of a step back that has not begun, or 0.
	stepper ptrace.TID
	// arrived is the stop, while more of the trace is indexed for the sake of its frames.
	arrived *inferior.Stop
	indexer indexer
}

// advance moves for a short while. It returns no stop if there is further to go, or if a move forwards has reached the present.
func (n *navigation) advance() (*inferior.Stop, error) {
	const slice = 20 * time.Millisecond
	for until := time.Now().Add(slice); time.Now().Before(until); {
		switch {
		case n.needsMore():
			if err := n.indexer.run(until, n.extend); err != nil {
				return n.arrived, err
			}
		case n.arrived != nil:
			return n.arrived, nil
		case n.stepper != 0:
			n.arrived, n.stepper = n.refuseStep(), 0
		case n.backwards:
			n.arrived = n.advanceBack()
		case n.InPast():
			n.arrived = n.advanceForward()
		default:
			return nil, nil
		}
	}
	return nil, nil
}

// needsMore reports whether the move has to wait for more of the trace to be indexed.
func (n *navigation) needsMore() bool {
	h := n.history
	switch {
	case h == nil:
		return true
	case !h.snapshot.partial:
		return false
	case n.arrived != nil:
		return n.InPast() && n.past.lacksFrames(!n.actions[n.arrived.TID].Step)
	case n.stepper != 0:
		t := h.thread(n.stepper)
		return t == nil || t.done(n.position()) <= t.done(h.floor)
	}
	return n.backwards && n.position() <= h.floor
}

// refuseStep returns the stop for a thread that has no instruction to step back over, or else nil.
func (n *navigation) refuseStep() *inferior.Stop {
	t := n.history.thread(n.stepper)
	if t == nil || t.done(n.position()) == 0 && (n.history.lastGap == "" || n.InPast() || t.count == 0) {
		return &inferior.Stop{Reason: inferior.HistoryBegin, TID: n.stepper}
	}
	return nil
}

// carryOver turns actions for the past into those for the present. Signals named there were the past's.
func (n *navigation) carryOver(threads []ptrace.TID) map[ptrace.TID]inferior.Action {
	live := maps.Clone(n.actions)
	maps.DeleteFunc(live, func(tid ptrace.TID, _ inferior.Action) bool { return !slices.Contains(threads, tid) })
	everyone := n.everyone || len(live) == 0
	for _, tid := range threads {
		if action, named := live[tid]; named || everyone {
			action.Signal = 0
			live[tid] = action
		}
	}
	return live
}

// gapBefore says why instructions are missing just before a position, if they are.
func (h *history) gapBefore(at position) string {
	if at == h.end {
		return h.lastGap
	}
	if r := h.runAt(at); r.start == at {
		return r.gap
	}
	return ""
}

// advanceBack goes back within one run.
func (n *navigation) advanceBack() *inferior.Stop {
	from := n.position()
	if from == 0 {
		return &inferior.Stop{Reason: inferior.HistoryBegin, TID: n.Current()}
	}
	r := n.history.runAt(from - 1)
	if why := n.history.gapBefore(from); why != "" {
		n.moveTo(from - 1)
		return n.gapStop(inferior.HistoryBegin, why)
	}
	if n.actions[r.thread.tid].Step {
		n.moveTo(from - 1)
		return &inferior.Stop{Reason: inferior.Stepped, TID: r.thread.tid}
	}
	return n.search(r, from-1, max(r.start, n.history.floor), -1)
}

// advanceForward goes forwards within one run, or onto the start of the next.
func (n *navigation) advanceForward() *inferior.Stop {
	h, from, r := n.history, n.past.at, n.past.run
	stepping := n.actions[r.thread.tid].Step
	if !stepping && from+1 < r.end() {
		return n.search(r, from+1, r.end()-1, 1)
	}
	n.moveTo(from + 1)
	switch why := h.gapBefore(from + 1); {
	case why != "":
		return n.gapStop(inferior.HistoryEnd, why)
	case stepping:
		return &inferior.Stop{Reason: inferior.Stepped, TID: r.thread.tid}
	case n.past == nil || n.actions[n.Current()].Step:
		return nil
	}
	return n.search(n.past.run, from+1, from+1, 1)
}

// search moves through a run from first towards last, and returns the stop at a breakpoint.
// It ends early at one whose condition fails, since those take time.
func (n *navigation) search(r *run, first, last, direction position) *inferior.Stop {
	if _, named := n.actions[r.thread.tid]; (named || n.everyone) && n.mayHit(r) {
		for at := first; at != last+direction; at += direction {
			pc := n.history.step(r.thread, r.first+int64(at-r.start)).pc
			if _, found := slices.BinarySearch(n.addrs, pc); found {
				n.moveTo(at)
				return n.points.hit(r.thread.tid, pc)
			}
		}
	}
	n.moveTo(last)
	return nil
}

// mayHit reports whether a run's segment may have an instruction with a breakpoint.
func (n *navigation) mayHit(r *run) bool {
	const longestInterrupt = 2
	reaches, known := n.reaches[r.segment]
	if known || len(n.addrs) == 0 {
		return reaches
	}
	within := func(start, end arch.Addr) bool {
		i, _ := slices.BinarySearch(n.addrs, start)
		return i < len(n.addrs) && n.addrs[i] < end
	}
	reaches = r.segment.resumesAt != 0
	for step := range n.history.decode(r.segment) {
		if b := step.Block; b != nil {
			reaches = within(b.Start-longestInterrupt, b.End)
		} else {
			reaches = within(step.Event.To-longestInterrupt, step.Event.To)
		}
		if reaches {
			break
		}
	}
	n.reaches[r.segment] = reaches
	return reaches
}
