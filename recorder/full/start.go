package full

import (
	"errors"
	"time"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// liveControl runs a process that is being recorded, at the present or in its past.
type liveControl struct {
	session   *live
	present   *present
	navigator *navigator
}

// Start records a stopped process from here on. Its error is an *inferior.Refusal.
func Start(tracer *ptrace.Tracer, process inferior.Handover, config Config) (*Process, error) {
	source, end := new(liveSource), new(present)
	n := newNavigator(source, end, config)
	config.History = max(config.History, MinHistory)
	session, err := startLive(tracer, process, config, &n.client.Points, n.timeline.Drop, n.timeline.StateBefore)
	if err != nil {
		return nil, err
	}
	source.live, end.session, end.view = session, session, n.view
	end.show()
	return newProcess(&liveControl{session, end, n}, n), nil
}

func (c *liveControl) PID() ptrace.TID { return c.session.PID() }

func (c *liveControl) Flush() { c.session.Flush() }

func (c *liveControl) Threads() []ptrace.TID {
	if c.session.Status() == gone {
		return nil
	}
	return c.navigator.view.machine().ThreadIDs()
}

func (c *liveControl) Configure(settings inferior.Settings) {
	c.navigator.client.Settings = settings
	c.session.Configure(settings)
}

func (c *liveControl) Resume(actions map[ptrace.TID]inferior.Action) error {
	switch {
	case c.navigator.busy():
	case c.navigator.view.inPast():
		c.navigator.forward(actions)
	default:
		c.session.Resume(actions)
	}
	return nil
}

func (c *liveControl) Owns(tid ptrace.TID) bool {
	return c.session.Owns(tid) || c.navigator.ownsClone(tid)
}

func (c *liveControl) Handle(event ptrace.Event) error {
	if !c.navigator.handle(event) {
		c.session.Handle(event)
	}
	return c.followEnd()
}

// followEnd deals with an exit or an exec.
func (c *liveControl) followEnd() (err error) {
	switch c.session.Status() {
	case gone:
		c.dropPast()
		c.session.Close()
	case replaced:
		c.dropPast()
		err = c.session.FollowExec()
		c.present.show()
	}
	return err
}

// dropPast brings the user to the present, before the history goes.
func (c *liveControl) dropPast() {
	c.navigator.drop()
	_ = c.present.enter(nil) // cannot fail
}

func (c *liveControl) Deadline() time.Time {
	if c.navigator.busy() {
		return c.navigator.timeline.Deadline()
	}
	return c.session.Deadline()
}

func (c *liveControl) NextStop() (inferior.Stop, bool) {
	if stop, ok := c.navigator.nextStop(); ok {
		return stop, true
	}
	return c.session.NextStop()
}

func (c *liveControl) Pause() error {
	c.navigator.interrupt()
	if c.navigator.view.inPast() || c.session.Status() == gone {
		return nil
	}
	err := c.session.Pause()
	return errors.Join(err, c.followEnd())
}

// Release hands over the process as it is at the present, wherever the user was.
func (c *liveControl) Release() (inferior.Handover, error) {
	c.dropPast()
	return c.session.Release()
}

func (c *liveControl) Kill() error {
	c.dropPast()
	return c.session.Kill()
}

// BeginCall at the present notes the call in the history, so that steps pass over it.
func (c *liveControl) BeginCall(tid ptrace.TID) (end func()) {
	if c.navigator.view.inPast() {
		return c.navigator.view.past.BeginCall(tid)
	}
	h, from := c.session.History(), c.navigator.Position()
	return func() {
		if c.session.Status() == recording && c.session.History() == h { // else another engine or program has the process by now
			h.Calls.Add(history.InferiorCall{TID: tid, From: from, To: c.session.Machine0().Position()}, h.Begin())
		}
	}
}
