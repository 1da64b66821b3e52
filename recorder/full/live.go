//go:build amd64

package full

import (
	"errors"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/record"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// liveControl runs a process that is being recorded, at the present or in its past.
type liveControl struct {
	session   *record.Session
	present   *present
	navigator *navigator
}

// Start records a stopped process from here on. Its error is an *inferior.Refusal.
func Start(tracer *ptrace.Tracer, process inferior.Handover, config Config) (*Process, error) {
	source, end := new(liveSource), new(present)
	n := newNavigator(source, end, config)
	var ended func(*record.Ended)
	if config.Ended != nil {
		ended = func(kept *record.Ended) { config.Ended(newEnded(kept, config)) }
	}
	var earlier func(*record.Ended)
	if config.Earlier != nil {
		earlier = func(kept *record.Ended) { config.Earlier(newEarlier(kept, config), kept.Reason) }
	}
	session, err := record.Start(tracer, process, record.Config{
		History: config.History, StopAtExit: config.StopAtExit, Chaos: config.Chaos, ChaosSeed: config.ChaosSeed, Paranoid: config.Paranoid,
		Notify: config.Notify, Resuming: config.Resuming, Saver: config.Saver, Ring: config.Ring, Pool: config.Pool,
		Library: config.Library, Admit: config.Admit,
		Points: &n.client.Points, Past: n.timeline, Follower: n.timeline.Follower, FollowPolicy: config.followPolicy,
		DropReplay: n.timeline.Drop, Ended: ended, Earlier: earlier,
	})
	if err != nil {
		return nil, err
	}
	source.Session, end.session, end.view = session, session, n.view
	end.show()
	return newProcess(&liveControl{session, end, n}, n), nil
}

func (c *liveControl) PID() ptrace.TID { return c.session.PID() }

func (c *liveControl) Flush() { c.session.Flush() }

func (c *liveControl) Threads() []ptrace.TID {
	if c.session.Status() == record.Gone {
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
	case record.Gone:
		c.dropPast()
		c.session.Close()
	case record.Execed:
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
	if c.navigator.view.inPast() || c.session.Status() == record.Gone {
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
		if c.session.Status() == record.Recording && c.session.History() == h { // else another engine or program has the process by now
			h.Calls.Add(history.InferiorCall{TID: tid, From: from, To: c.session.Machine().Position()}, h.Begin())
		}
	}
}

// liveSource is a live process's history as a replay.Source.
type liveSource struct{ *record.Session }

func (s liveSource) Records(cursor eventlog.Cursor) ([]byte, error) {
	return s.History().Log.From(cursor), nil
}

func (s liveSource) End() tracefile.Mark {
	m := s.Machine()
	return tracefile.Mark{Position: m.Position(), Check: eventlog.Checksum(&m.Guest.Regs)}
}

func (s liveSource) Clock() replay.Clock { return s.Session.Clock() }

func (s liveSource) File() *replay.File { return nil }

// present is the end of a live history. It implements historyEnd.
type present struct {
	session *record.Session
	view    *view
	// resumed says that the client has run in the past, and so has forgotten the present's signals.
	resumed bool
}

func (p *present) show() { p.view.showPresent(p.session.State(), p.session.Machine()) }

func (p *present) leave(resumed bool) {
	if !p.view.inPast() {
		p.session.LeavePresent()
	}
	p.resumed = p.resumed || resumed
	p.view.showPast()
}

func (p *present) enter(stop *inferior.Stop) error {
	if p.resumed {
		p.session.ReofferSignals(stop)
	}
	p.resumed = false
	p.show()
	return nil
}

// pass turns actions for the past into those for the present. Signals named there were the past's.
func (p *present) pass(_ *replay.Navigation, actions map[ptrace.TID]inferior.Action, everyone bool) *inferior.Stop {
	_ = p.enter(nil) // cannot fail
	threads := p.view.present.ThreadIDs()
	anyNamed := slices.ContainsFunc(threads, func(tid ptrace.TID) bool {
		_, named := actions[tid]
		return named
	})
	carried := map[ptrace.TID]inferior.Action{}
	for _, tid := range threads {
		if action, named := actions[tid]; named || everyone || !anyNamed {
			action.Signal = 0
			carried[tid] = action
		}
	}
	p.session.Resume(carried)
	return nil
}

// LogWrites implements inferior.WriteLogger.
func (p *Process) LogWrites(ranges []arch.Range) {
	if live, ok := p.control.(*liveControl); ok {
		live.session.LogWrites(ranges)
	}
}
