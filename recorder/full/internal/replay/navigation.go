//go:build amd64

package replay

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// Navigation is one command's way over a Timeline: a call of GoTo, Forward or Reverse, and of
// Retreat if that fails.
type Navigation struct {
	scanner
	timeline *Timeline
	// searched is the position from which on a search backwards has found nothing.
	searched recorder.Position
	// scanned is how many ticks before that its workers have been through.
	scanned  recorder.Tick
	begin    recorder.Position // of the origin's part of the history
	forwards bool
	limit    recorder.Position
}

// Navigate readies a move from origin: the timeline's position, or the history's end.
func (t *Timeline) Navigate(origin recorder.Position) *Navigation {
	source := t.seeker.source
	n := &Navigation{timeline: t, scanner: scanner{
		seeker: t.seeker, client: t.client, calls: source.History().Calls, stops: func(ptrace.TID) bool { return true },
	}}
	n.startFrom(origin)
	return n
}

// GoTo moves to the first position at or after goal.
func (n *Navigation) GoTo(goal recorder.Position) error {
	n.timeline.reach = 0
	if h := n.source.History(); h.InGap(goal) {
		goal = earlier(h.PartBegin(goal), n.source.End().Position)
	}
	return n.Seek(goal)
}

// Forward goes to the next stop of a thread that actions name, or with everyone of any thread.
// If it comes to the history's end first, it returns nil.
func (n *Navigation) Forward(actions map[ptrace.TID]inferior.Action, everyone bool) (*inferior.Stop, error) {
	n.forwards = true
	n.limit, n.client.Limit = n.client.Limit, recorder.Position{}
	n.stops = func(tid ptrace.TID) bool {
		_, named := actions[tid]
		return named || everyone
	}
	if err := n.GoTo(n.origin); err != nil {
		return nil, err
	}
	if gap, found := n.source.History().GapAfter(n.origin); found && gap.End == n.origin && n.end != n.source.End() {
		steps := actions[n.session.Current].Step
		if err := n.pass(gap, earlier(n.source.History().Resumption(gap), n.source.End().Position)); err != nil || steps {
			return n.stop(inferior.Stepped), err
		}
	}
	n.witness = newWitness(n.client.Witness, n.seeker)
	defer n.dismissWitness()
	for s := n.session; ; {
		if err := n.checkIfObserved(); err != nil {
			return nil, err
		}
		next, err := s.due()
		if err != nil {
			return nil, err
		}
		stepping := actions[s.Current].Step && !n.inCall()
		stop := n.hitBeforeRunning(next, stepping)
		switch {
		case stop != nil && n.stops(stop.TID):
		case s.Position() == n.limit:
			return n.stop(inferior.HistoryEnd), nil
		case !s.Position().Before(n.end.Position):
			return n.edgeAhead(), n.arrive()
		case stepping:
			stop, err = n.stepForward()
		default:
			stop, err = n.runForward(next)
		}
		if err == nil {
			err = n.witness.catchUp()
		}
		switch {
		case err != nil:
			return nil, err
		case stop == nil || !n.stops(stop.TID):
		case s.Position() == n.end.Position:
			return stop, n.arrive()
		default:
			return stop, nil
		}
	}
}

// checkIfObserved checks a segment before it is run in, if the user would hear of hits on the way.
func (n *Navigation) checkIfObserved() error {
	if !n.client.Points.Observing() {
		return nil
	}
	return n.checkAhead()
}

// Check must follow a move that has succeeded, before anything is shown. If it fails, the navigation has to Retreat.
func (n *Navigation) Check() error {
	if err := n.checkHere(); err != nil {
		return err
	}
	n.warnBeforeGap()
	return nil
}

// hitBeforeRunning is hitHere for going forwards.
func (n *Navigation) hitBeforeRunning(next eventlog.Record, stepping bool) *inferior.Stop {
	switch {
	case n.session.Position() == n.origin && !n.client.HitsWhereResumed:
		return nil
	case stepping:
		return n.signalHere(true)
	}
	stop := n.hitHere(next, runsInstruction(next))
	if stop != nil && stop.Reason == inferior.HitBreakpoint && n.client.Points.Ignores(n.session.Guest.Regs.PC()) {
		return nil
	}
	return stop
}

// runForward makes one move. It yields before that, where there is no hit for an interruption to drop.
func (n *Navigation) runForward(next eventlog.Record) (*inferior.Stop, error) {
	if err := n.poll(true); err != nil {
		return nil, err
	}
	end := n.end.Position
	if n.session.Position().Before(n.limit) {
		end = earlier(end, n.limit)
	}
	stop, _, err := n.advance(next, end)
	return stop, err
}

func (n *Navigation) stepForward() (*inferior.Stop, error) {
	s, tid := n.session, n.session.Current
	s.Points = &n.client.Points
	stepped, access, err := stepWithUndo(s)
	switch {
	case !s.HasThread(tid):
		return n.stop(inferior.Stepped), err
	case access == nil && stepped:
		return &inferior.Stop{Reason: inferior.Stepped, TID: tid}, err
	}
	return access.Stop(tid), err
}

// arrive checks a session that has caught up.
func (n *Navigation) arrive() error {
	if n.session.Position() != n.end.Position {
		return n.session.diverged("it does not arrive at the present")
	}
	return n.compare()
}

// HitAtEnd returns the stop, or nil, that Forward leaves to a live process to report when it has
// come to the end: a breakpoint there or, with entersCall, the entry to the last system call.
func (n *Navigation) HitAtEnd(entersCall bool) *inferior.Stop {
	s, points := n.session, &n.client.Points
	if n.origin == s.Position() || !n.stops(s.Current) || s.Guest.Repeats != 0 {
		return nil
	}
	pc, number := s.Guest.Regs.PC(), s.Guest.Regs.Rax
	if stop := points.Hit(s.Current, pc, true); stop != nil && !points.Ignores(pc) {
		return stop
	}
	if entersCall && n.client.catches(number) {
		return &inferior.Stop{Reason: inferior.SyscallEntry, TID: s.Current, Syscall: int(number)}
	}
	return nil
}

// Retreat ends a navigation that has failed, at its origin, as if the history ended there; or one
// that was interrupted, at a position that skips no hit and is quick to reach. It returns the stop
// for a failure, which names no thread, and whether the user is to be at the history's end.
func (n *Navigation) Retreat(cause error) (stop *inferior.Stop, atEnd bool) {
	n.job.yield = nil
	goal, checkpoints := n.origin, n.source.History().Checkpoints
	switch i := checkpoints.FirstAfter(n.searched); {
	case !errors.Is(cause, errInterrupted):
		stop = n.failure(cause)
		n.dropSession()
	case n.forwards && n.session.isSound():
		return nil, false
	case n.forwards:
		goal = later(goal, lastSound(n.source.History(), n.session.Position()))
	case i < len(checkpoints) && checkpoints[i].Position().Before(goal) && n.isCheckedSince(checkpoints[i].Position()):
		goal = checkpoints[i].Position()
	}
	if goal == n.source.End().Position {
		return stop, true
	}
	err := n.Seek(goal)
	if err == nil {
		err = n.checkHere()
	}
	if err != nil {
		n.dropSession()
	}
	if err != nil && stop != nil {
		stop.Message = fmt.Sprintf("%v; back at the present", errors.Join(cause, err))
	}
	return stop, err != nil
}

// isCheckedSince reports whether checkSearched would have nothing to do from p to the origin.
func (n *Navigation) isCheckedSince(p recorder.Position) bool {
	return n.source.File() != nil || !n.source.History().Checked.Reach(p).Before(n.origin)
}

func (n *Navigation) failure(cause error) *inferior.Stop {
	stop := &inferior.Stop{Reason: inferior.HistoryBegin, Message: cause.Error()}
	if n.forwards {
		stop.Reason = inferior.HistoryEnd
	}
	if errors.Is(cause, unix.ESRCH) {
		stop.Message += "; a copy of the program may have been killed for lack of memory: try again"
	}
	return stop
}
