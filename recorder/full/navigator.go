//go:build amd64

package full

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
)

// historyEnd is what a move meets at the end of the history: the live process, or a recording's last position.
type historyEnd interface {
	// leave precedes every move. With resumed, the client takes the program to be running.
	leave(resumed bool)
	// enter shows the end. The client is about to be told of stop, unless that is nil.
	enter(stop *inferior.Stop) error
	// pass follows a move forwards that has come to the end. It returns a stop, or lets the program run on.
	pass(nav *replay.Navigation, actions map[ptrace.TID]inferior.Action, everyone bool) *inferior.Stop
}

// navigator moves the user through the history. A move that may be long goes on in turns, between
// which the event loop runs, and its result is a stop.
type navigator struct {
	source   replay.Source
	end      historyEnd
	client   *replay.Client
	timeline *replay.Timeline
	view     *view
	stops    []inferior.Stop
}

func newNavigator(source replay.Source, end historyEnd, config Config) *navigator {
	client := &replay.Client{Notify: config.Notify, HitsWhereResumed: config.HitsWhereResumed}
	timeline := replay.NewTimeline(source, client)
	return &navigator{source: source, end: end, client: client, timeline: timeline, view: &view{state: timeline.View, past: timeline.View}}
}

// Position returns where the user is.
func (n *navigator) Position() recorder.Position {
	if n.view.inPast() {
		return n.timeline.Position()
	}
	return n.view.present.Position()
}

// begin readies a move from where the user is. It fails if the past cannot be entered.
func (n *navigator) begin() (*replay.Navigation, error) {
	n.timeline.View.EndDiversion()
	origin := n.Position()
	if err := n.timeline.Prepare(); err != nil {
		return nil, err
	}
	if h := n.source.History(); n.view.inPast() && !origin.Before(h.Begin()) && !h.InGap(origin) {
		return n.timeline.Navigate(origin), nil
	}
	err := n.end.enter(nil) // the history may have started afresh
	return n.timeline.Navigate(n.Position()), err
}

// checked returns the failure of a move, or else that of checking where it has ended.
func checked(nav *replay.Navigation, failure error) error {
	if failure != nil {
		return failure
	}
	return nav.Check()
}

// conclude shows where a move has ended, and returns the stop to report, or nil.
func (n *navigator) conclude(nav *replay.Navigation, stop *inferior.Stop, failure error) (*inferior.Stop, error) {
	atEnd := false
	if failure != nil {
		stop, atEnd = nav.Retreat(failure)
	}
	if atEnd || n.Position() == n.source.End().Position {
		if err := n.end.enter(stop); err != nil {
			return nil, err
		}
	}
	if stop != nil && !n.view.machine().HasThread(stop.TID) {
		stop.TID = n.view.Current()
	}
	return stop, nil
}

// GoTo moves to the first position at or after goal. The process must be paused.
func (n *navigator) GoTo(goal recorder.Position) error {
	err := n.timeline.Contain(func() error { return n.goTo(goal) })
	if errors.As(err, new(replay.Breakdown)) {
		n.recoverFrom(err)
		n.stops = nil
	}
	return err
}

func (n *navigator) goTo(goal recorder.Position) error {
	present := n.source.End().Position
	nav, err := n.begin()
	if err != nil {
		return err
	}
	switch begin := n.source.History().Begin(); {
	case goal.Tick < begin.Tick || present.Tick < goal.Tick:
		return fmt.Errorf("%v is outside the history, which runs from %v to %v", goal, begin, present)
	case goal.Before(present):
	case n.source.File() == nil: // the live process is there already
		return n.end.enter(nil)
	default:
		goal = present
	}
	n.end.leave(false)
	failure := checked(nav, nav.GoTo(goal))
	_, err = n.conclude(nav, nil, failure)
	return cmp.Or(err, failure)
}

// Reverse implements inferior.Recorded.
func (n *navigator) Reverse(tid ptrace.TID, step, alone bool) error {
	inCall := n.view.inPast() && n.timeline.View.Calling()
	nav, err := n.begin()
	if err != nil {
		return err
	}
	if inCall {
		n.report(&inferior.Stop{Reason: inferior.HistoryBegin, TID: tid, Message: "a function that you call in the past has no history: back at where you called it"})
		return nil
	}
	from := n.view.machine().Snapshot()
	if !from.HasThread(tid) {
		tid = from.Current
	}
	if !step {
		nav.MergeLoads(n.view.machine().Space)
	}
	n.end.leave(true)
	n.start(func() (*inferior.Stop, error) {
		stop, failure := nav.Reverse(from, tid, step, alone)
		return n.conclude(nav, stop, checked(nav, failure))
	})
	return nil
}

// forward is Resume in the past.
func (n *navigator) forward(actions map[ptrace.TID]inferior.Action) {
	past := n.timeline.View
	if past.Calling() {
		n.start(func() (*inferior.Stop, error) { return past.RunCall(n.client, actions), nil })
		return
	}
	if past.Diverted() {
		n.client.Notify("the past is read-only: your changes to it are dropped")
	}
	// A thread that is yet to be born runs unless the client has picked out some to run.
	everyone := len(actions) >= len(past.Machine().Threads)
	nav, err := n.begin()
	if err != nil {
		n.report(&inferior.Stop{Reason: inferior.HistoryEnd, TID: n.view.Current(), Message: err.Error()})
		return
	}
	if !n.view.inPast() {
		n.report(n.end.pass(nav, actions, everyone))
		return
	}
	n.end.leave(true)
	n.start(func() (*inferior.Stop, error) {
		stop, failure := nav.Forward(actions, everyone)
		if stop == nil && failure == nil {
			return n.end.pass(nav, actions, everyone), nil
		}
		return n.conclude(nav, stop, checked(nav, failure))
	})
}

// start begins a move that may be long.
func (n *navigator) start(move func() (*inferior.Stop, error)) {
	n.recoverFrom(n.timeline.Start(func() error {
		stop, err := move()
		n.report(stop)
		return err
	}))
}

func (n *navigator) busy() bool { return !n.timeline.Deadline().IsZero() }

// handle takes an event if it is a clone's, or one that a move has been waiting for.
func (n *navigator) handle(event ptrace.Event) bool {
	switch {
	case n.ownsClone(event.TID):
		n.source.History().Clones.Hear(event)
		n.timeline.Follower.Attend()
	case event.Kind == ptrace.Woken && n.busy():
		n.recoverFrom(n.timeline.Continue())
	default:
		return false
	}
	return true
}

func (n *navigator) ownsClone(tid ptrace.TID) bool {
	h := n.source.History()
	return h != nil && h.Clones.Owns(tid)
}

// interrupt ends the move that is under way, if any, with no stop.
func (n *navigator) interrupt() { n.recoverFrom(n.timeline.Interrupt()) }

// drop forgets the user's place, before the history goes.
func (n *navigator) drop() {
	n.interrupt()
	n.timeline.Drop()
	n.stops = nil
}

// recoverFrom follows the breakdown of a recording's replay, unless that is nil: it goes to the
// beginning, or else ends the process.
func (n *navigator) recoverFrom(breakdown error) {
	if breakdown == nil {
		return
	}
	n.timeline.Drop()
	h := n.source.History()
	if err := n.timeline.Restore(h.Begin()); err != nil {
		n.timeline.Drop()
		n.report(&inferior.Stop{Reason: inferior.Killed, TID: h.Clones.PID, Signal: unix.SIGKILL, Message: errors.Join(breakdown, err).Error()})
		return
	}
	n.report(&inferior.Stop{Reason: inferior.HistoryBegin, TID: n.view.Current(), Message: fmt.Sprintf("%v; back at the beginning", breakdown)})
}

func (n *navigator) report(stop *inferior.Stop) {
	if stop != nil {
		n.stops = append(n.stops, *stop)
	}
}

func (n *navigator) nextStop() (inferior.Stop, bool) {
	if len(n.stops) == 0 {
		return inferior.Stop{}, false
	}
	stop := n.stops[0]
	n.stops = n.stops[1:]
	return stop, true
}
