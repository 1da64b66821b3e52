//go:build amd64

package full

import (
	"errors"
	"time"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/record"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
)

var _ recorder.Linked = (*Process)(nil)

// earlierControl runs a live history that an exec or a release has ended, which is all past.
type earlierControl struct {
	ended     *record.Ended
	pid       ptrace.TID
	navigator *navigator
}

// newEarlier returns a process that has no place in its history until the first GoTo.
func newEarlier(ended *record.Ended, config Config) *Process {
	n := newNavigator(&endedSource{ended}, nil, config)
	n.end = earlierEnd{lastRecorded{ended, n.timeline}}
	return newProcess(&earlierControl{ended, ended.History.Clones.PID, n}, n)
}

func (c *earlierControl) PID() ptrace.TID { return c.pid }

func (c *earlierControl) Flush() {}

func (c *earlierControl) Threads() []ptrace.TID { return c.navigator.view.machine().ThreadIDs() }

func (c *earlierControl) Configure(settings inferior.Settings) {
	c.navigator.client.Settings = settings
}

func (c *earlierControl) Resume(actions map[ptrace.TID]inferior.Action) error {
	if !c.navigator.busy() {
		c.navigator.forward(actions)
	}
	return nil
}

func (c *earlierControl) Owns(tid ptrace.TID) bool { return c.navigator.ownsClone(tid) }

func (c *earlierControl) Handle(event ptrace.Event) error {
	c.navigator.handle(event)
	return nil
}

func (c *earlierControl) Deadline() time.Time { return c.navigator.timeline.Deadline() }

func (c *earlierControl) NextStop() (inferior.Stop, bool) { return c.navigator.nextStop() }

func (c *earlierControl) Pause() error {
	c.navigator.interrupt()
	return nil
}

func (c *earlierControl) Release() (inferior.Handover, error) {
	return inferior.Handover{}, errors.New("this history has ended, and has no process to run natively")
}

func (c *earlierControl) Kill() error {
	if h := c.ended.History; h != nil {
		c.navigator.drop()
		h.Close()
		c.ended.History = nil
	}
	return nil
}

func (c *earlierControl) BeginCall(tid ptrace.TID) (end func()) {
	return c.navigator.view.past.BeginCall(tid)
}

// earlierEnd implements historyEnd.
type earlierEnd struct{ lastRecorded }

func (e earlierEnd) pass(nav *replay.Navigation, _ map[ptrace.TID]inferior.Action, _ bool) *inferior.Stop {
	if stop := nav.HitAtEnd(false); stop != nil {
		return stop
	}
	return &inferior.Stop{Reason: inferior.HistoryEnd, TID: e.timeline.View.Machine().Current, Message: "this part ends here: the program " + e.ended.Reason}
}

// KeepAtRelease has Release give the history of a live process to Config.Earlier.
func (p *Process) KeepAtRelease() {
	if live, ok := p.control.(*liveControl); ok {
		live.session.KeepAtRelease()
	}
}

// EventSince implements recorder.Linked.
func (q queries) EventSince(tick recorder.Tick) recorder.Position {
	return replay.EventSince(q.source, tick)
}

// EndAt implements recorder.Linked.
func (n *navigator) EndAt(limit recorder.Position) { n.client.Limit = limit }
