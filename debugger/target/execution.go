package target

import (
	"errors"
	"fmt"
	"log"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/tty"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// execution resumes and stops threads, forwards and backwards, and reports their stops in the client's terms.
type execution struct {
	table     *processTable
	recording *recording
	edges     edges
	writers   *writers
	freezer   *freezer
	journal   *kernel.Journal
	terminal  *tty.Shared
	output    *programOutput
	log       *log.Logger
}

// Resume starts the stopped threads that actions name.
func (e *execution) Resume(actions map[gdbstub.Thread]gdbstub.Action) error {
	for _, p := range slices.Clone(e.table.processes) {
		own := map[ptrace.TID]inferior.Action{}
		for thread, action := range actions {
			if thread.PID == gdbstub.ID(p.PID) && !e.Running(thread) {
				own[p.tid(thread)] = inferior.Action(action)
			}
		}
		if len(own) == 0 {
			continue
		}
		if err := e.resume(p, own); err != nil {
			return err
		}
	}
	return nil
}

func (e *execution) resume(p *process, actions map[ptrace.TID]inferior.Action) error {
	if e.recording.events.policy.NonStop {
		e.edges.goHome(p)
	}
	if e.edges.beforeMove(p, forwards(p, actions)) {
		return nil
	}
	if err := e.recording.beforeResume(p); err != nil {
		return err
	}
	if err := e.freezer.arm(p); err != nil {
		return fmt.Errorf("--freeze-on: %w", err)
	}
	for tid, action := range actions {
		// The program has had a signal from its history already.
		if action.Signal != 0 && action.Signal == p.pastSignals[tid] {
			action.Signal = 0
			actions[tid] = action
		}
		delete(p.pastSignals, tid)
		p.steps.beforeResume(tid)
		p.calls.beforeResume(tid)
	}
	e.output.beforeResume(p)
	return p.Resume(actions)
}

// Reverse starts going backwards. A process with no history is already at the beginning, and its threads go on as they were.
func (e *execution) Reverse(thread gdbstub.Thread, step, alone bool) error {
	return e.table.with(thread.PID, func(p *process) error {
		refusal := p.recording.whyNoHistory()
		if p.history() != nil {
			if err := p.Pause(); err != nil {
				return err
			}
			if e.edges.beforeMove(p, motion{backwards: true, step: step, alone: alone}) {
				return nil
			}
			clear(p.calls.past)
			refusal = p.Reverse(p.tid(thread), step, alone)
		}
		if refusal != nil {
			e.table.queued = append(e.table.queued, gdbstub.Stop{Reason: gdbstub.HistoryBegin, Thread: thread, Message: refusal.Error()})
		}
		return nil
	})
}

// Pause stops every thread.
func (e *execution) Pause() (err error) {
	defer e.terminal.Reclaim()
	e.writers.drop()
	e.table.queued = slices.DeleteFunc(e.table.queued, func(stop gdbstub.Stop) bool { return stop.Reason != gdbstub.Remark })
	for _, p := range e.table.processes {
		err = errors.Join(err, p.Pause())
	}
	return errors.Join(err, e.freezer.check())
}

// Running reports whether a thread has been resumed, and its next stop not yet collected.
func (e *execution) Running(thread gdbstub.Thread) bool {
	if p, err := e.table.find(thread.PID); err == nil && p.Runs(p.tid(thread)) || e.writers.searches(thread.PID) {
		return true
	}
	return slices.ContainsFunc(e.table.queued, func(stop gdbstub.Stop) bool { return stop.Thread == thread && stop.Reason != gdbstub.Remark })
}

// Halt makes each of the threads that is running report a stop with no signal.
func (e *execution) Halt(threads []gdbstub.Thread) error {
	for _, thread := range threads {
		p, err := e.table.find(thread.PID)
		if err != nil {
			return err
		}
		tid := p.tid(thread)
		if !p.Runs(tid) {
			continue
		}
		if err := p.Suspend(); err != nil {
			return err
		}
		if slices.Contains(p.Engine.Threads(), tid) {
			e.stopWith(p, tid, 0)
		}
	}
	return nil
}

// Interrupt makes a running thread of the newest process that has one report SIGINT. No signal
// is sent, so the program can neither block it nor notice it.
func (e *execution) Interrupt() error {
	if e.writers.search != nil {
		e.writers.interrupt()
		return nil
	}
	for _, p := range slices.Backward(e.table.processes) {
		if p.Untraced() && !p.Attached { // it cannot be stopped, so it gets what the terminal would give it
			return unix.Kill(int(p.PID), unix.SIGINT)
		}
		if err := p.Suspend(); err != nil {
			return err
		}
		threads := p.Engine.Threads()
		if history := p.history(); history != nil && slices.Contains(threads, history.Current()) {
			threads = append([]ptrace.TID{history.Current()}, threads...)
		}
		if i := slices.IndexFunc(threads, p.Runs); i >= 0 {
			e.stopWith(p, threads[i], unix.SIGINT)
			break
		}
	}
	return nil
}

// stopWith reports a thread of a suspended process as stopped by a signal that it never got.
func (e *execution) stopWith(p *process, tid ptrace.TID, signal unix.Signal) {
	p.Hold(tid)
	p.stoppedAt = clock.Now()
	e.table.queued = append(e.table.queued, gdbstub.Stop{Reason: gdbstub.Signalled, Thread: p.thread(tid), Signal: signal})
}
