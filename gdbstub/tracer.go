package gdbstub

import (
	"errors"
	"iter"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/gdbstub/internal/tracing"
)

// tracer runs a trace experiment on the target.
//
// A tracepoint collects once for each arrival of a thread: from its breakpoint, or when a step ends on it.
// A thread that stops there meets the breakpoint again when it is resumed, which collected allows for.
type tracer struct {
	*backend
	points     *breakpoints
	experiment *tracing.Experiment
	pid        ID // the process that the experiment runs in
	// collected has, for a thread that stands at a tracepoint, the address that it has already collected at.
	collected map[Thread]arch.Addr
	// ownStops has the kind of stop that a thread is about to make for a tracepoint's sake alone.
	ownStops map[Thread]Reason
}

// start begins a run whose frames hold the numbered registers.
// Of the stopped threads, one that stands at a tracepoint got there before the run began.
func (t *tracer) start(pid ID, registers []int, stopped iter.Seq[Thread]) error {
	t.pid = pid
	t.experiment.Start(t.target.Description(pid), registers)
	if err := t.sync(); err != nil {
		t.experiment.Stop(tracing.Failed, err.Error())
		return errors.Join(err, t.sync())
	}
	clear(t.collected)
	for thread := range stopped {
		if pc, traced := t.tracepointAt(thread); traced {
			t.collected[thread] = pc
		}
	}
	return nil
}

// sync gives the experiment the breakpoints that it needs, and no others.
func (t *tracer) sync() error {
	wanted := t.experiment.Addresses()
	var problems []error
	for key, present := range t.points.sites {
		if present.tracer != nil && (!wanted[key.addr] || key.pid != t.pid) {
			problems = append(problems, t.points.setTracer(key, nil))
		}
	}
	for addr := range wanted {
		problems = append(problems, t.points.setTracer(siteKey{pid: t.pid, addr: addr}, t))
	}
	return errors.Join(problems...)
}

func (t *tracer) probe(addr arch.Addr) *agent.Probe { return t.experiment.Probe(addr) }

// tracepointAt returns the thread's pc, if a tracepoint is there.
func (t *tracer) tracepointAt(thread Thread) (arch.Addr, bool) {
	pc, err := threadState{t.target, thread}.pc()
	return pc, err == nil && t.points.sites[siteKey{pid: thread.PID, addr: pc}].tracer != nil
}

// pass collects at a breakpoint, and reports whether the thread is to stop:
// because the client wants that, or to begin stepping, or to have the breakpoints of a finished run removed.
func (t *tracer) pass(thread Thread, addr arch.Addr, wanted bool) bool {
	id := tracing.ThreadID(thread.TID)
	arrived := t.collected[thread] != addr
	delete(t.collected, thread)
	if arrived {
		t.experiment.Hit(id, threadState{t.target, thread}, addr)
	}
	own := !wanted && arrived && (t.experiment.OwesSteps(id) || !t.experiment.Running())
	if own {
		t.ownStops[thread] = HitBreakpoint
	}
	if own || wanted {
		t.collected[thread] = addr
	}
	return own || wanted
}

// sample collects from a sample that a thread has left in passing a tracepoint.
func (t *tracer) sample(thread Thread, replaying bool, sample *agent.Sample) {
	if !replaying {
		t.experiment.Hit(tracing.ThreadID(thread.TID), sampledState{sample, t.target.Description(thread.PID)}, sample.Regs.PC())
	}
}

// noteStop does what the experiment needs at a stop, and reports whether that was the stop's only purpose.
func (t *tracer) noteStop(stop Stop) (own bool, err error) {
	thread := stop.Thread
	reason, expected := t.ownStops[thread]
	delete(t.ownStops, thread)
	if t.pid != thread.PID {
		return expected && reason == stop.Reason, nil
	}
	if stop.Reason == Stepped || stop.Reason == HitWatchpoint {
		id, state := tracing.ThreadID(thread.TID), threadState{t.target, thread}
		t.experiment.Stepped(id, state)
		if pc, traced := t.tracepointAt(thread); traced {
			t.experiment.Hit(id, state, pc)
			t.collected[thread] = pc
		}
	}
	if !t.experiment.Running() {
		err = t.sync()
	}
	return expected && reason == stop.Reason, err
}

// claimSteps changes the actions of threads that a while-stepping has a claim on.
func (t *tracer) claimSteps(actions map[Thread]Action) {
	if !t.experiment.Running() {
		return
	}
	for thread, action := range actions {
		if addr, marked := t.collected[thread]; marked {
			if pc, traced := t.tracepointAt(thread); !traced || pc != addr {
				delete(t.collected, thread)
			}
		}
		if t.experiment.OwesSteps(tracing.ThreadID(thread.TID)) {
			if _, pending := t.ownStops[thread]; !action.Step && !pending {
				t.ownStops[thread] = Stepped
			}
			actions[thread] = Action{Step: true, Signal: action.Signal}
		}
	}
}

// forgetProcess stops the experiment if its process has gone. The frames stay.
func (t *tracer) forgetProcess(pid ID) {
	if pid == t.pid {
		t.experiment.Stop(tracing.Failed, "the process has ended, or run another program")
	}
	deleteThreads(t.ownStops, pid)
}
