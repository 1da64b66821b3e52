package driver

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// Process is one process of the tree, and which of its threads the client lets run.
type Process struct {
	PID ptrace.TID
	// Engine shows the threads, registers and memory. Do not keep it: the driver may put another in its place.
	Engine inferior.Process
	Points Points
	// Attached processes, and their children, outlive the tracer.
	Attached bool
	// End is the Exited or Killed stop, once there has been one.
	End *inferior.Stop

	ownChild          bool // the tracer is its parent
	paused, suspended bool
	stoppedBy         unix.Signal
	departure         *departure // or nil
	// Unless the process is paused, the threads that are not held run: as steps says, or else freely.
	held  map[ptrace.TID]bool
	steps map[ptrace.TID]inferior.Action
}

func newProcess(engine inferior.Process, settings inferior.Settings) *Process {
	p := &Process{
		PID: engine.PID(), Engine: engine, Points: Points{engine: engine, settings: settings},
		paused: true, held: map[ptrace.TID]bool{}, steps: map[ptrace.TID]inferior.Action{},
	}
	p.Points.forget()
	engine.Configure(settings)
	return p
}

// AnyThread returns a living thread if there is one, since /proc says little of a leader that has exited.
func (p *Process) AnyThread() ptrace.TID {
	if threads := p.Engine.Threads(); len(threads) > 0 {
		return threads[0]
	}
	return p.PID
}

// Paused reports whether the client holds every thread.
func (p *Process) Paused() bool { return p.paused }

// Runs reports whether a thread has been resumed, and its next stop not yet collected.
func (p *Process) Runs(tid ptrace.TID) bool { return !p.paused && !p.held[tid] }

func (p *Process) anyRuns() bool { return slices.ContainsFunc(p.Engine.Threads(), p.Runs) }

// Hold gives the client a thread that is stopped, as all are in a suspended process.
func (p *Process) Hold(tid ptrace.TID) {
	p.held[tid] = true
	delete(p.steps, tid)
}

// Resume starts the threads that actions name, which must be held.
func (p *Process) Resume(actions map[ptrace.TID]inferior.Action) error {
	if p.paused {
		p.paused = false
		for _, tid := range p.Engine.Threads() {
			p.held[tid] = true
		}
	}
	for tid, action := range actions {
		delete(p.held, tid)
		if action.Step {
			p.steps[tid] = inferior.Action{Step: true, Range: action.Range}
		}
	}
	if p.Leaving() { // Collect sees to it
		p.suspended = true
		return nil
	}
	return p.Engine.Resume(actions)
}

// ResumeAll lets every held thread run freely.
func (p *Process) ResumeAll() error { return p.resumeHeld(0, 0) }

func (p *Process) resumeHeld(receiver ptrace.TID, signal unix.Signal) error {
	held := maps.Keys(p.held)
	if p.paused {
		held = slices.Values(p.Engine.Threads())
	}
	actions := map[ptrace.TID]inferior.Action{}
	for tid := range held {
		actions[tid] = inferior.Action{}
		if tid == receiver {
			actions[tid] = inferior.Action{Signal: signal}
		}
	}
	if len(actions) == 0 {
		return nil
	}
	return p.Resume(actions)
}

// Reverse starts a paused process going backwards. Its engine must be an inferior.Recorded.
func (p *Process) Reverse(tid ptrace.TID, step, alone bool) error {
	err := p.Engine.(inferior.Recorded).Reverse(tid, step, alone)
	p.paused = err != nil
	return err
}

// Pause stops every thread. What they run into meanwhile is reported once they are resumed.
func (p *Process) Pause() error {
	if p.paused {
		return nil
	}
	p.paused, p.suspended = true, false
	clear(p.held)
	clear(p.steps)
	return p.Engine.Pause()
}

// Suspend stops the threads that run, until the next Collect.
func (p *Process) Suspend() error {
	if p.paused || p.suspended {
		return nil
	}
	p.suspended = true
	return p.Engine.Pause()
}

func (p *Process) unsuspend() error {
	if !p.suspended {
		return nil
	}
	p.suspended = false
	actions := map[ptrace.TID]inferior.Action{}
	for _, tid := range p.Engine.Threads() {
		if !p.held[tid] {
			actions[tid] = p.steps[tid]
		}
	}
	if len(actions) == 0 {
		return nil
	}
	return p.Engine.Resume(actions)
}
