package driver

import (
	"fmt"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/ptrace"
)

// Stop is an engine's stop, once the driver has done its part:
//
//   - after Exited or Killed, the process has left the tree;
//   - after Execed, it has no breakpoint or watchpoint;
//   - after Unrecordable, or Execed with a Message, the native engine has it.
type Stop struct {
	inferior.Stop
	Process *Process
	// Adopted is the paused child of a fork or vfork.
	Adopted *Process
}

// Continue resumes every held thread of the stop's process, and delivers the stop's signal.
func (s *Stop) Continue() error { return s.Process.resumeHeld(s.TID, s.Signal) }

// Wake makes the current or the next Advance return. Any goroutine may call it.
func (d *Driver) Wake() {
	d.woken.Store(true)
	d.tracer.Wake()
}

// Woken reports whether Wake has been called since the last time that it said so.
func (d *Driver) Woken() bool { return d.woken.Load() && d.woken.Swap(false) }

// Next is one turn of the wait loop: it returns a stop if there is one, and otherwise advances.
func (d *Driver) Next(deadline time.Time) (*Stop, error) {
	if stop, err := d.Collect(); stop != nil || err != nil {
		return stop, err
	}
	return nil, d.Advance(deadline)
}

// Advance gives the engines one event, or the turn that one of them is due. It waits for that
// until Wake, or until the deadline unless that is zero.
func (d *Driver) Advance(deadline time.Time) error {
	event, err := d.nextEvent(deadline)
	if err != nil || event.Kind == ptrace.Woken {
		return err
	}
	owner := d.Owner(event.TID)
	if event.Gone() {
		delete(d.owners, event.TID)
		d.reapDetached(event)
	}
	if owner == nil {
		return d.handleParked(event)
	}
	return owner.Engine.Handle(event)
}

func (d *Driver) nextEvent(deadline time.Time) (ptrace.Event, error) {
	var first *Process
	for _, p := range d.processes {
		if due := p.Engine.Deadline(); !due.IsZero() && (deadline.IsZero() || due.Before(deadline)) {
			deadline, first = due, p
		}
	}
	if first == nil || time.Now().Before(deadline) {
		return d.tracer.Wait(deadline)
	}
	if err := first.Engine.Handle(ptrace.Event{Kind: ptrace.Woken}); err != nil {
		return ptrace.Event{}, err
	}
	// An engine that is always due must not keep events from the others.
	return d.tracer.Poll()
}

func (d *Driver) reapDetached(event ptrace.Event) {
	p := d.detached[event.TID]
	if p == nil {
		return
	}
	delete(d.detached, event.TID)
	p.End = new(endOf(event))
}

func endOf(event ptrace.Event) inferior.Stop {
	if event.Kind == ptrace.Killed {
		return inferior.Stop{Reason: inferior.Killed, TID: event.TID, Signal: event.Signal}
	}
	return inferior.Stop{Reason: inferior.Exited, TID: event.TID, Code: event.Code}
}

// Collect returns a stop that an engine has already, or nil. It asks the processes in turn, so
// that a busy one does not starve the others.
func (d *Driver) Collect() (*Stop, error) {
	for asked := 0; asked < len(d.processes); asked++ {
		d.turn = (d.turn + 1) % len(d.processes)
		if stop, err := d.CollectFrom(d.processes[d.turn]); stop != nil || err != nil {
			return stop, err
		}
	}
	d.noteJobChanges()
	return nil, nil
}

// CollectFrom is Collect for one process.
func (d *Driver) CollectFrom(p *Process) (*Stop, error) {
	if p.Leaving() && !p.paused {
		d.stepAside(p)
	}
	if err := p.unsuspend(); err != nil {
		return nil, err
	}
	for {
		next, ok := p.Engine.NextStop()
		if !ok {
			return nil, nil
		}
		// It is untrue if another process runs, or if the client has resumed other threads since.
		if next.Reason == inferior.NoneResumed && slices.ContainsFunc(d.processes, (*Process).anyRuns) {
			continue
		}
		if intercepted, err := d.intercept(p, &next); intercepted {
			d.tracer.Wake() // so that any further stop is collected
			return nil, err
		}
		stop := &Stop{Stop: next, Process: p}
		if stop.Child == nil || d.adoptChild(stop) {
			return stop, d.accept(stop)
		}
		if err := p.Engine.Resume(map[ptrace.TID]inferior.Action{stop.TID: p.steps[stop.TID]}); err != nil {
			return nil, err
		}
	}
}

// adoptChild reports whether it could. If not, the child runs on untraced, and the client is not told of the fork.
func (d *Driver) adoptChild(stop *Stop) bool {
	child, err := d.adoptOrDetach(*stop.Child)
	if err != nil {
		d.Warn(stop.Process, fmt.Sprintf("its child %d runs on untraced: %v", stop.Child.PID, err))
		return false
	}
	if stop.Child.SharesMemory {
		child.Points.breakpoints = stop.Process.Points.breakpoints
	}
	child.Engine.(*native.Process).ExpectTraceRequests()
	stop.Adopted = child
	return true
}

// accept brings the process up to date with its stop.
func (d *Driver) accept(stop *Stop) error {
	p := stop.Process
	switch stop.Reason {
	case inferior.Exited, inferior.Killed:
		p.End = &stop.Stop
		if stop.Fault != nil {
			return d.letDie(stop)
		}
		d.remove(p)
	case inferior.Unrecordable:
		return d.RunNatively(p)
	case inferior.NoneResumed:
	case inferior.ThreadExited:
		delete(p.steps, stop.TID)
	case inferior.Execed:
		p.Points.forget()
		clear(p.held)
		clear(p.steps)
		p.Hold(stop.TID)
		if stop.Message != "" {
			return d.RunNatively(p)
		}
	case inferior.Cloned:
		p.Hold(stop.Born)
		p.Hold(stop.TID)
	default:
		p.Hold(stop.TID)
	}
	return nil
}
