//go:build amd64

package replay

import (
	"cmp"
	"fmt"
	"time"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Reverse goes back by one instruction of tid if step is set, else to the previous stop. With
// alone, other threads cause no stop. From is the state at the origin.
func (n *Navigation) Reverse(from history.State, tid ptrace.TID, step, alone bool) (*inferior.Stop, error) {
	if alone {
		n.stops = func(other ptrace.TID) bool { return other == tid }
	}
	if !step || n.origin == n.end.Position {
		n.timeline.reach = 0
	}
	if gap, found := n.source.History().GapBefore(n.origin); found && n.origin == n.begin {
		if err := n.pass(gap, gap.End); err != nil || step {
			return &inferior.Stop{Reason: inferior.Stepped, TID: tid}, err
		}
	}
	n.showProgress()
	if step {
		return n.stepBack(from, tid)
	}
	stop, err := n.searchBack(n.begin, n.origin)
	if stop == nil && err == nil {
		stop = n.edgeBehind(n.session.Current)
	}
	return stop, err
}

// MergeLoads lets Reverse pass hits of the client's LibraryBreakpoint, if it has one. It takes the mappings at the origin.
func (n *Navigation) MergeLoads(origin *space.Space) {
	if n.client.Settings.LibraryBreakpoint != 0 {
		n.loaded = origin.Clone()
	}
}

// showProgress has a long way backwards tell the user, now and then, where it is.
func (n *Navigation) showProgress() {
	const interval = 3 * time.Second
	told := time.Now()
	n.job.onYield = func() {
		if time.Since(told) > interval {
			told = time.Now()
			done := n.origin.Tick - n.searched.Tick + n.scanned
			whole := n.origin.Tick - n.source.History().Begin().Tick + 1
			n.client.Notify(fmt.Sprintf("still searching: %.1f%% of the way back to the beginning (Ctrl-C stops)", 100*float64(done)/float64(whole)))
		}
	}
}

// searchBack moves to the last hit from floor up to end, and returns its stop; or to floor, and returns nil.
func (n *Navigation) searchBack(floor, end recorder.Position) (stop *inferior.Stop, err error) {
	lastHit := lastHit
	if n.client.Points.Counting() { // a search that fails has counted nothing
		restoreCounts, searched := n.client.Points.SaveCounts(), n.searched
		defer func() {
			if err != nil {
				restoreCounts()
				n.searched = searched
			}
		}()
		lastHit = lastCountedHit
	}
	found, err := lastHit(n, floor, end)
	if err != nil {
		return nil, err
	}
	goal := floor
	if found != nil { // it can lie before floor, in a rep instruction that was under way there
		stop, goal = &found.Hit, later(found.At, floor)
	}
	if err := n.checkSearched(goal, end); err != nil {
		return nil, err
	}
	if found == nil {
		n.searched = floor
	}
	return stop, n.Seek(goal)
}

func later(p, q recorder.Position) recorder.Position {
	if p.Before(q) {
		return q
	}
	return p
}

// stepBack undoes the last instruction of a thread, and all that others have done since.
func (n *Navigation) stepBack(from history.State, tid ptrace.TID) (*inferior.Stop, error) {
	for ; ; from = n.session.Snapshot() {
		at, begin := from.Position(), n.begin
		t, err := from.Thread(tid)
		if err != nil {
			return nil, err
		}
		var stop *inferior.Stop
		switch call, inCall := n.calls.Around(tid, at); {
		case !begin.Before(at) || from.Current != tid && t.LastRan.Before(begin):
			return n.edgeBehind(tid), n.Seek(at)
		case inCall && begin.Before(call.From):
			err = n.Seek(call.From)
		case from.Current != tid && t.LastRan.Tick+1 < at.Tick:
			stop, err = n.searchBack(t.LastRan, at)
		default:
			stop, err = n.undoStep(at, tid)
		}
		if stop != nil || err != nil {
			return stop, err
		}
	}
}

// undoStep moves from at to the position before it, and returns a stop if that undid a step of
// tid's. To learn whether the step triggers a watchpoint, it runs it once more.
func (n *Navigation) undoStep(at recorder.Position, tid ptrace.TID) (*inferior.Stop, error) {
	e, err := n.undoOne(at)
	if err != nil || !e.isStep || e.before.Current != tid {
		return nil, err
	}
	if e.mayTrigger(&n.client.Points) {
		n.session.Points = &n.client.Points
		_, access, err := stepWithUndo(n.session)
		if err == nil {
			_, err = n.undoOne(n.session.Position())
		}
		if err != nil || access != nil {
			return access.Stop(tid), err
		}
	}
	return cmp.Or(n.signalHere(false), n.stop(inferior.Stepped)), nil
}

// undoOne moves from at to the position before it.
func (n *Navigation) undoOne(at recorder.Position) (undoEntry, error) {
	for !n.session.usable() || n.session.Position() != at || len(n.session.undoLog) == 0 {
		if err := n.fillUndoLog(at); err != nil {
			return undoEntry{}, err
		}
	}
	e := n.session.undoLog.pop()
	if e.permanent {
		n.timeline.reach = 0 // what a longer log had before here was wasted, and may be again
		return e, n.Seek(e.before.Position())
	}
	return e, e.undo(n.session)
}

// fillUndoLog seeks to a little before at, and single-steps from there.
func (n *Navigation) fillUndoLog(at recorder.Position) error {
	const maxReach = 128
	t := n.timeline
	t.reach = min(max(2*t.reach, 1), maxReach)
	start := recorder.Position{Tick: at.Tick - min(t.reach, at.Tick)}
	if err := n.Seek(later(start, n.begin)); err != nil {
		return err
	}
	if err := stepTo(n.session, at); err != nil {
		return err
	}
	if n.session.Position() != at || len(n.session.undoLog) == 0 {
		return n.session.diverged("it never stands at %v", at)
	}
	return n.compare()
}
