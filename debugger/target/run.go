package target

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
)

// Resume starts the stopped threads that actions name.
func (t *Target) Resume(actions map[gdbstub.Thread]gdbstub.Action) error {
	for _, p := range slices.Clone(t.processes) {
		own := map[ptrace.TID]inferior.Action{}
		for thread, action := range actions {
			if thread.PID == p.pid && !t.Running(thread) {
				own[ptrace.TID(thread.TID)] = inferior.Action(action)
			}
		}
		if len(own) == 0 {
			continue
		}
		p.dropPastSignals(own)
		if err := t.beforeResume(p); err != nil {
			return err
		}
		if err := p.resume(own); err != nil {
			return err
		}
	}
	return nil
}

func (p *process) resume(actions map[ptrace.TID]inferior.Action) error {
	if p.paused {
		p.paused = false
		for _, tid := range p.engine.Threads() {
			if _, resumed := actions[tid]; !resumed {
				p.held[tid] = true
			}
		}
	}
	for tid, action := range actions {
		p.resumeDisplacement(tid)
		p.resumeCall(tid)
		delete(p.held, tid)
		if action.Step {
			p.actions[tid] = inferior.Action{Step: true, Range: action.Range}
		}
	}
	return p.engine.Resume(actions)
}

// hold gives a stopped thread to the client.
func (p *process) hold(tid ptrace.TID) {
	p.held[tid] = true
	delete(p.actions, tid)
}

// suspend stops the threads that run, without the client's knowledge.
func (p *process) suspend() error {
	if p.paused || p.suspended {
		return nil
	}
	p.suspended = true
	return p.engine.Pause()
}

func (p *process) unsuspend() error {
	if !p.suspended {
		return nil
	}
	p.suspended = false
	actions := map[ptrace.TID]inferior.Action{}
	for _, tid := range p.engine.Threads() {
		if !p.held[tid] {
			actions[tid] = p.actions[tid]
		}
	}
	if len(actions) == 0 {
		return nil
	}
	return p.engine.Resume(actions)
}

func (p *process) pause() error {
	if p.paused {
		return nil
	}
	p.paused, p.suspended = true, false
	clear(p.held)
	clear(p.actions)
	return p.engine.Pause()
}

// Pause stops every thread.
func (t *Target) Pause() (err error) {
	defer t.config.Terminal.Reclaim()
	t.queued = slices.DeleteFunc(t.queued, func(stop gdbstub.Stop) bool { return stop.Reason != gdbstub.Remark })
	for _, p := range t.processes {
		err = errors.Join(err, p.pause())
	}
	return errors.Join(err, t.checkFreezer())
}

func (p *process) runs(tid ptrace.TID) bool { return !p.paused && !p.held[tid] }

// Running reports whether a thread has been resumed, and its next stop not yet collected.
func (t *Target) Running(thread gdbstub.Thread) bool {
	p, err := t.process(thread.PID)
	return err == nil && p.runs(ptrace.TID(thread.TID)) ||
		slices.ContainsFunc(t.queued, func(stop gdbstub.Stop) bool { return stop.Thread == thread && stop.Reason != gdbstub.Remark })
}

// Halt makes each of the threads that is running report a stop with no signal.
func (t *Target) Halt(threads []gdbstub.Thread) error {
	for _, thread := range threads {
		p, err := t.process(thread.PID)
		if tid := ptrace.TID(thread.TID); err == nil && p.runs(tid) {
			if err = p.suspend(); err == nil && slices.Contains(p.engine.Threads(), tid) {
				t.stopWith(p, tid, 0)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Interrupt makes a running thread of the newest process that has one report SIGINT. No signal
// is sent, so the program can neither block it nor notice it.
func (t *Target) Interrupt() error {
	for _, p := range slices.Backward(t.processes) {
		if err := p.suspend(); err != nil {
			return err
		}
		threads := p.engine.Threads()
		if recorded, ok := p.engine.(inferior.Recorded); ok && slices.Contains(threads, recorded.Current()) {
			threads = append([]ptrace.TID{recorded.Current()}, threads...)
		}
		if i := slices.IndexFunc(threads, p.runs); i >= 0 {
			t.stopWith(p, threads[i], unix.SIGINT)
			break
		}
	}
	return nil
}

// stopWith reports a thread of a suspended process as stopped by a signal that it never got.
func (t *Target) stopWith(p *process, tid ptrace.TID, signal unix.Signal) {
	p.hold(tid)
	p.stoppedAt = clock.Now()
	t.queued = append(t.queued, gdbstub.Stop{Reason: gdbstub.Signalled, Thread: p.thread(tid), Signal: signal})
}
