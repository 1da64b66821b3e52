//go:build amd64

package full

import (
	"cmp"
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
)

// Explorable is the ability of a history to be searched by an analysis.
type Explorable interface {
	// Explore needs a process that is paused, and that has no other use until the Explorer is closed.
	Explore() (*Explorer, error)
}

// Explorer moves through a history with breakpoints of its own. It sees only replays, and never
// runs the live process. Its moves return when they are done.
type Explorer struct {
	*view
	breakpoints
	queries
	// Poll, unless nil, is called often during a move. An error ends the move, which returns that.
	Poll func() error

	navigator *navigator
	// These two are the user's, whose place is to be restored if wasInPast.
	client    replay.Client
	place     recorder.Position
	wasInPast bool
}

// Explore implements Explorable.
func (p *Process) Explore() (*Explorer, error) { return explore(p.navigator) }

// Explore implements Explorable.
func (e *Ended) Explore() (*Explorer, error) {
	if !e.inPast {
		return nil, errors.New("the program has run on unrecorded: go back into its history first")
	}
	return explore(e.past)
}

func explore(user *navigator) (*Explorer, error) {
	past := user.timeline.View
	if past.Calling() {
		return nil, errors.New("a function that the debugger has called is under way: let it return first")
	}
	past.EndDiversion()
	n := &navigator{source: user.source, client: user.client, timeline: user.timeline, view: &view{state: past, past: past}}
	n.end = replayedEnd{n.source, n.timeline}
	e := &Explorer{
		view: n.view, breakpoints: breakpoints{&n.client.Points, n.view}, queries: queries{n.source, n.view},
		navigator: n, client: *n.client, place: user.Position(), wasInPast: user.view.inPast(),
	}
	*n.client = replay.Client{Notify: func(string) {}}
	e.StopAtSignals(0)
	if err := n.GoTo(e.place); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Close gives the user back their breakpoints and their place.
func (e *Explorer) Close() (err error) {
	if e.wasInPast {
		err = e.navigator.GoTo(e.place)
	}
	*e.navigator.client = e.client
	return err
}

// StopAtSignals makes these signals, and no others, end a move.
func (e *Explorer) StopAtSignals(signals ptrace.SignalSet) {
	e.navigator.client.Settings.PassSignals = ^signals
}

// Position returns where the explorer is.
func (e *Explorer) Position() recorder.Position { return e.navigator.Position() }

// Threads lists those that live there.
func (e *Explorer) Threads() []ptrace.TID { return e.machine().ThreadIDs() }

// Seek moves to the first position at or after goal.
func (e *Explorer) Seek(goal recorder.Position) error {
	n := e.navigator
	nav, err := n.begin()
	if err != nil {
		return err
	}
	if extent := e.Extent(); goal.Before(extent.Begin) || !goal.Before(extent.Present) {
		return n.GoTo(goal)
	}
	var failure error
	n.start(func() (*inferior.Stop, error) {
		failure = checked(nav, nav.GoTo(goal))
		return n.conclude(nav, &inferior.Stop{Reason: inferior.Stepped}, failure)
	})
	_, err = e.await()
	return cmp.Or(err, failure)
}

// Back is inferior.Recorded's Reverse.
func (e *Explorer) Back(tid ptrace.TID, step, alone bool) (inferior.Stop, error) {
	if err := e.navigator.Reverse(tid, step, alone); err != nil {
		return inferior.Stop{}, err
	}
	return e.await()
}

// Forward goes on by one instruction of tid if step is set, else to its next stop; or with tid 0 to any thread's.
func (e *Explorer) Forward(tid ptrace.TID, step bool) (inferior.Stop, error) {
	actions := map[ptrace.TID]inferior.Action{}
	for _, other := range e.Threads() {
		if other == tid || tid == 0 {
			actions[other] = inferior.Action{Step: step}
		}
	}
	e.navigator.forward(actions)
	return e.await()
}

func (e *Explorer) await() (inferior.Stop, error) {
	for n := e.navigator; ; n.recoverFrom(n.timeline.Continue()) {
		if e.Poll != nil {
			if err := e.Poll(); err != nil {
				n.interrupt()
				n.stops = nil
				return inferior.Stop{}, err
			}
		}
		if stop, stopped := n.nextStop(); stopped {
			return stop, nil
		}
		if !n.busy() {
			return inferior.Stop{}, errors.New("the replay has failed")
		}
	}
}

// Read implements arch.Memory.
func (e *Explorer) Read(addr arch.Addr, buffer []byte) error {
	_, err := e.ReadMemory(addr, buffer)
	return err
}

// replayedEnd shows the end of a history as the rest is shown. It implements historyEnd.
type replayedEnd struct {
	source   replay.Source
	timeline *replay.Timeline
}

func (replayedEnd) leave(bool) {}

func (r replayedEnd) enter(*inferior.Stop) error { return r.timeline.Restore(r.source.End().Position) }

func (r replayedEnd) pass(nav *replay.Navigation, _ map[ptrace.TID]inferior.Action, _ bool) *inferior.Stop {
	return cmp.Or(nav.HitAtEnd(true), &inferior.Stop{Reason: inferior.HistoryEnd, TID: r.timeline.View.Machine().Current, Message: "the history ends here"})
}
