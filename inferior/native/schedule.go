package native

import (
	"slices"
	"time"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// Resume starts the stopped threads that actions name.
func (p *Process) Resume(actions map[ptrace.TID]inferior.Action) error {
	for tid, action := range actions {
		t := p.threads[tid]
		if t == nil || t.state == dying || t.resumed {
			continue
		}
		t.resumed, t.action, t.midRange = true, action, false
		t.acceptSignal(action.Signal)
		p.ready = append(p.ready, t)
	}
	p.dropStops(p.outdated)
	if slices.ContainsFunc(p.stops, p.collectable) {
		return nil // an all-stop client would only pause them again; Deadline serves the others
	}
	return p.schedule()
}

// Deadline is now if threads wait to be started, and otherwise never.
func (p *Process) Deadline() time.Time {
	if len(p.ready) > 0 && p.solo == nil {
		return time.Unix(1, 0)
	}
	return time.Time{}
}

// Handle takes an event of one of the process's threads, or a Woken event.
func (p *Process) Handle(event ptrace.Event) error {
	if event.Kind != ptrace.Woken {
		if err := p.absorb(event); err != nil {
			return err
		}
	}
	return p.schedule()
}

// Pause returns once every thread is stopped.
func (p *Process) Pause() error {
	if err := p.halt((*thread).stoppable); err != nil {
		return err
	}
	p.ready = p.ready[:0]
	for _, t := range p.living {
		t.resumed = false
		t.rest()
		if t.excusedAt != 0 && p.space.breakpoint(t.excusedAt) == nil {
			t.excusedAt = 0
		}
		if t.phase == outsideCall {
			p.guards.release(t)
		}
	}
	p.dropStops(func(stop keptStop) bool { return stop.Reason == inferior.NoneResumed })
	p.space.tidy()
	return nil
}

// halt stops the threads that are still chosen, leaving them resumed. If the process is
// ending or execing, it waits for that.
func (p *Process) halt(chosen func(*thread) bool) error {
	var awaited []*thread
	for _, t := range p.living {
		if chosen(t) {
			t.interrupt()
			awaited = append(awaited, t)
		}
	}
	for _, t := range awaited {
		for chosen(t) {
			event, err := p.tracer.PollFor(t.tid)
			if err != nil || event.Kind == ptrace.Woken { // its stop may hang on another's
				event, err = p.tracer.WaitAmong(p.Owns)
			}
			if err == nil {
				err = p.absorb(event)
			}
			if err != nil {
				return err
			}
		}
	}
	return p.awaitDoom()
}

func (p *Process) awaitDoom() error {
	for p.doomed {
		event, err := p.tracer.WaitAmong(p.Owns)
		if err == nil {
			err = p.absorb(event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Process) schedule() error {
	for len(p.ready) > 0 {
		i := len(p.ready) - 1
		if p.solo != nil {
			if i = slices.Index(p.ready, p.solo); i < 0 {
				return nil
			}
		}
		t := p.ready[i]
		p.ready = slices.Delete(p.ready, i, i+1)
		if p.startable(t) {
			if err := t.tolerateDeath(p.run(t)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Process) startable(t *thread) bool {
	return t.state == stopped && t.resumed && t.kept == 0 && !p.doomed && !p.wouldMissBreakpoints(t)
}

// run starts a thread on its action, or on the next part of it. Making way for it can
// halt other threads, and meanwhile it may die.
func (p *Process) run(t *thread) error {
	if err := p.adjustGuards(t); err != nil || !p.startable(t) {
		return err
	}
	how, err := p.chooseMotion(t)
	if err != nil || !p.startable(t) {
		return err
	}
	if err := p.watch.slots.Load(t.tid, &t.slots); err != nil {
		return err
	}
	if p.guards.active() {
		if err := t.unblockTraps(); err != nil {
			return err
		}
	}
	signal, err := t.nextSignal()
	if err != nil {
		return err
	}
	return t.start(how, signal)
}

func (p *Process) chooseMotion(t *thread) (motion, error) {
	how := freely
	switch guarded := p.guards.active(); {
	case guarded && t.phase != outsideCall:
		return toSyscall, nil
	case t.action.Step || p.guards.mustStep(t):
		how = oneStep
	case guarded || p.settings.CatchSyscall != nil || t.retry.active:
		how = toSyscall
	}
	if t.phase != outsideCall {
		return how, nil
	}
	if t.midRange && p.plantExits(t) {
		if p.guards.active() {
			return toSyscall, nil
		}
		return freely, nil
	}
	if how == oneStep && p.guards.active() {
		var err error
		if how, err = p.guardedStep(t); err != nil {
			return how, err
		}
	}
	if t.excusedAt != 0 {
		return p.passBreakpoint(t, how)
	}
	return how, nil
}
