package gdbstub

import (
	"cmp"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/tracing"
)

// runControl resumes threads and takes their stops, with a client or between clients.
// Every resumption and every stop goes through it, so that tracepoints see them all.
type runControl struct {
	*backend
	points *breakpoints
	tracer *tracer
	// stops has the last reported stop of each thread that has not run since.
	stops  map[Thread]Stop
	latest Stop
	// doneSteps are those that the target had made before the client asked: see skipWatchedSteps.
	doneSteps []Stop
	// withheld are the signals that came with a skipped step, for when their threads do run.
	withheld map[Thread]unix.Signal
	// clientSteps has the threads that the client, and not just a tracepoint, is stepping.
	clientSteps map[Thread]bool
	// unclaimed are the threads that go on running if a new client chooses non-stop mode before it hears of a stop.
	unclaimed []Thread
	// lingering is a process that the client has detached from, and that stays traced.
	lingering ID
}

func newRunControl(b *backend) *runControl {
	experiment := tracing.NewExperiment()
	points := &breakpoints{backend: b, variables: experiment, sites: map[siteKey]site{}, watches: map[watchKey]bool{}}
	tracer := &tracer{backend: b, points: points, experiment: experiment, collected: map[Thread]arch.Addr{}, ownStops: map[Thread]Reason{}}
	return &runControl{backend: b, points: points, tracer: tracer, stops: map[Thread]Stop{}, clientSteps: map[Thread]bool{}, withheld: map[Thread]unix.Signal{}}
}

// admitClient prepares for a new client. Unclaimed are the threads that are running, and of a process that no client
// has seen yet, all but the first: gdb 13 aborts if it connects in non-stop mode to several stopped threads.
func (c *runControl) admitClient() {
	c.lingering, c.unclaimed = 0, nil
	nonStop := c.target.Abilities().NonStop
	seen := map[ID]bool{}
	for thread, stop := range c.stops {
		seen[thread.PID] = true
		if stop.Reason == HitWatchpoint { // not of this client's
			c.stops[thread] = trapped(thread)
		}
	}
	var previous Thread
	for _, thread := range c.target.Threads() {
		if nonStop != nil && nonStop.Running(thread) || !seen[thread.PID] && thread.PID == previous.PID {
			c.unclaimed = append(c.unclaimed, thread)
		}
		previous = thread
	}
}

// dismissClient takes out the breakpoints and tracepoints that are not to outlive the client.
func (c *runControl) dismissClient() error {
	experiment := c.tracer.experiment
	if !experiment.Disconnected {
		experiment.Stop(tracing.ClientLeft, "")
	}
	return c.points.dropClient(experiment.Running())
}

func (c *runControl) unattended(pid ID) bool {
	experiment := c.tracer.experiment
	return pid == c.lingering || c.points.persistIn(pid) || pid == c.tracer.pid && experiment.Running() && experiment.Disconnected
}

// onlyLingers reports whether the target runs, though the client believes that it has no process.
func (c *runControl) onlyLingers() bool {
	return c.lingering != 0 && slices.Equal(c.processes(), []ID{c.lingering})
}

// source is Target.Wait or NonStop.Poll.
type source func() (Stop, bool, error)

// resume starts threads on the client's behalf.
func (c *runControl) resume(actions map[Thread]Action) error {
	if c.options.Debug {
		c.debugf("resume %+v", actions)
	}
	for thread, action := range actions {
		delete(c.stops, thread)
		action.Signal = cmp.Or(action.Signal, c.withheld[thread])
		actions[thread] = action
		delete(c.withheld, thread)
		if action.Step {
			c.clientSteps[thread] = true
		} else {
			delete(c.clientSteps, thread)
		}
	}
	c.tracer.claimSteps(actions)
	return c.target.Resume(actions)
}

// skipWatchedSteps takes from gdb's actions the step that it makes after a watchpoint's hit on ARM, since a
// target has always done the access by then. It reports whether there was one.
func (c *runControl) skipWatchedSteps(actions map[Thread]Action) bool {
	for thread, action := range actions {
		if c.stops[thread].Reason == HitWatchpoint && action == (Action{Step: true}) && c.target.Description(thread.PID).StepsAfterWatchpoint {
			delete(actions, thread)
			delete(c.stops, thread)
			c.doneSteps = append(c.doneSteps, Stop{Reason: Stepped, Thread: thread})
		}
	}
	return len(c.doneSteps) > 0
}

// skipStep reports the step among the actions as done, if there is one, and lets no thread run.
func (c *runControl) skipStep(actions map[Thread]Action) bool {
	for thread, action := range actions {
		if action.Step {
			c.doneSteps = append(c.doneSteps, Stop{Reason: Stepped, Thread: thread})
		}
	}
	if len(c.doneSteps) == 0 {
		return false
	}
	for thread, action := range actions {
		c.withheld[thread] = cmp.Or(action.Signal, c.withheld[thread])
	}
	return true
}

// resumeProcess lets every thread of a process run, with no signal.
func (c *runControl) resumeProcess(pid ID) error {
	actions := map[Thread]Action{}
	for _, thread := range c.target.Threads() {
		if thread.PID == pid {
			actions[thread] = Action{}
		}
	}
	return c.resume(actions)
}

// next returns the next stop that is not just the server's own business.
func (c *runControl) next(wait source) (Stop, bool, error) {
	if done := c.doneSteps; len(done) > 0 {
		c.doneSteps = done[1:]
		return done[0], true, nil
	}
	for {
		stop, ok, err := wait()
		if err != nil || !ok {
			return stop, false, err
		}
		if c.options.Debug {
			c.debugf("stop %+v", stop)
		}
		switch stop.Reason {
		case Remark:
			return stop, true, nil
		case Exited, Killed, Execed:
			c.forgetProcess(stop.Thread.PID)
		}
		if own, err := c.tracer.noteStop(stop); err != nil || !own {
			return stop, err == nil, err
		}
		if err := c.carryOn(Stop{Thread: stop.Thread}); err != nil {
			return stop, false, err
		}
	}
}

// carryOn resumes a thread whose stop no client is told of, as if it had not been traced.
func (c *runControl) carryOn(stop Stop) error {
	if stop.Reason == Forked || stop.Reason == Vforked {
		if err := c.target.Abilities().Processes.Detach(stop.Child.PID); err != nil {
			return err
		}
	}
	if !stop.hasLivingThread() {
		return nil
	}
	actions := map[Thread]Action{stop.Thread: {Step: c.clientSteps[stop.Thread]}}
	switch stop.Reason {
	case Signalled:
		actions[stop.Thread] = Action{Signal: stop.Signal}
	case Cloned:
		actions[stop.Child] = Action{}
	}
	return c.resume(actions)
}

// standing says why a thread is stopped. Events that a client acts on are not told twice.
func (c *runControl) standing(thread Thread) Stop {
	stop, known := c.stops[thread]
	switch {
	case !known:
		return Stop{Reason: Signalled, Thread: thread}
	case stop.Reason == Signalled, stop.Reason == Stepped, c.mayStillExplain(stop):
		return stop
	}
	return trapped(thread)
}

// mayStillExplain reports whether the stop is for a breakpoint or a watchpoint of this client's.
func (c *runControl) mayStillExplain(stop Stop) bool {
	return stop.Reason == HitBreakpoint && len(c.points.sites) > 0 || stop.Reason == HitWatchpoint && len(c.points.watches) > 0
}

func (c *runControl) reverse(thread Thread, step, alone bool) error {
	clear(c.stops)
	clear(c.withheld)
	clear(c.tracer.collected)
	c.clientSteps[thread] = true
	return c.target.Abilities().Reverser.Reverse(thread, step, alone)
}

// remember keeps a stop for when a client asks why the target is stopped.
func (c *runControl) remember(stop Stop) {
	c.latest, c.unclaimed = stop, nil
	if stop.hasLivingThread() {
		c.stops[stop.Thread] = stop
	}
}

func (c *runControl) detach(pid ID) error {
	err := c.target.Abilities().Processes.Detach(pid)
	if err == nil {
		c.forgetProcess(pid)
	}
	return err
}

// forgetProcess drops what was known of a process that is gone, or has been replaced.
func (c *runControl) forgetProcess(pid ID) {
	deleteThreads(c.stops, pid)
	deleteThreads(c.withheld, pid)
	deleteThreads(c.clientSteps, pid)
	c.points.forgetProcess(pid)
	c.tracer.forgetProcess(pid)
}

func deleteThreads[V any](byThread map[Thread]V, pid ID) {
	maps.DeleteFunc(byThread, func(thread Thread, _ V) bool { return thread.PID == pid })
}
