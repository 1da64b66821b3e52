// Package driver runs a tree of traced processes. gdb's target, `record` and `trace` are its clients.
//
// It owns the one wait loop and the map of threads to processes, adopts the children of forks,
// follows execs, applies job control, and moves a process from one engine to another. A client
// launches or attaches, resumes threads, and calls Next for each Stop.
//
// A thread is *held* from its stop until the client resumes it. A process is *paused* while the
// client holds all its threads, and *suspended* while they are stopped without the client's
// having asked, which lasts until the next Collect.
//
// The driver *steps aside* from a process that tracing would change: one that is to get another
// tracer, or whose exec should have given it privileges. It runs on untraced, and Warn says why.
//
// Everything but Wake runs on the tracer's thread.
package driver

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/ptrace"
)

// Config is what a client chooses, and how it hears of what is not a stop.
type Config struct {
	// Settings are those that a new process starts with.
	Settings inferior.Settings
	// JobControl lets a stopping signal suspend the program. Without it, as with gdbserver, a resumed thread runs on.
	JobControl bool
	// JobChanged, unless nil, is called under JobControl, by Collect, once every thread of a process has been stopped
	// by a signal and its recording is flushed. It is called with 0 when the process has been continued.
	JobChanged func(p *Process, stoppedBy unix.Signal)
	// Warn tells the user of a failure that the process has survived.
	Warn func(p *Process, text string)
	// Removed, unless nil, is called when a process leaves the tree, before it can run on untraced.
	Removed func(*Process)
	// SteppedAside, unless nil, is called when a launched program becomes Untraced. It has lost its Points.
	SteppedAside func(*Process)
	// KeepsOthers keeps any Untraced process in the tree, not only a launched one, for a client that must hear of each end.
	KeepsOthers bool
}

// Driver is the processes that one tracer controls.
type Driver struct {
	Config
	tracer    *ptrace.Tracer
	processes []*Process
	// owners remembers whose each thread was, since asking an engine can cost a system call.
	owners map[ptrace.TID]*Process
	// detached are the tracer's own children that run on untraced, and must still be reaped.
	detached map[ptrace.TID]*Process
	// parked are engines that no process shows.
	parked []inferior.Process
	turn   int // the process that was last asked for a stop
	woken  atomic.Bool
}

// New returns a driver with no process.
func New(tracer *ptrace.Tracer, config Config) *Driver {
	tracer.JobControl = config.JobControl
	config.Settings.TraceRequests = true
	return &Driver{Config: config, tracer: tracer, owners: map[ptrace.TID]*Process{}, detached: map[ptrace.TID]*Process{}}
}

// Processes lists the processes, children before their parents. That is the order to detach them
// in, since a parent may be waiting for a vfork.
func (d *Driver) Processes() []*Process {
	list := slices.Clone(d.processes)
	slices.Reverse(list)
	return list
}

// Len returns the number of processes.
func (d *Driver) Len() int { return len(d.processes) }

// Owner returns the process that a thread's events belong to, or nil.
func (d *Driver) Owner(tid ptrace.TID) *Process {
	if p := d.owners[tid]; p != nil && p.Engine.Owns(tid) {
		return p
	}
	for _, p := range d.processes {
		if p.Engine.Owns(tid) {
			d.owners[tid] = p
			return p
		}
	}
	return nil
}

// Launch starts a program under the native engine, paused before its first instruction.
func (d *Driver) Launch(command ptrace.Command) (*Process, error) {
	handover, err := native.Launch(d.tracer, command)
	if err != nil {
		return nil, err
	}
	p, err := d.adopt(handover)
	if err != nil {
		return nil, errors.Join(err, d.tracer.Kill(handover.PID))
	}
	p.ownChild = true
	d.checkRights(p)
	return p, nil
}

// Attach pauses a running process under the native engine.
func (d *Driver) Attach(pid ptrace.TID) (*Process, error) {
	handover, err := native.Attach(d.tracer, pid)
	if err != nil {
		return nil, err
	}
	return d.adoptOrDetach(handover)
}

func (d *Driver) adopt(handover inferior.Handover) (*Process, error) {
	engine, err := native.Adopt(d.tracer, handover)
	if err != nil {
		return nil, err
	}
	p := d.Add(engine)
	p.Attached = !handover.Launched
	return p, nil
}

func (d *Driver) adoptOrDetach(handover inferior.Handover) (*Process, error) {
	p, err := d.adopt(handover)
	if err != nil {
		return nil, errors.Join(err, native.Detach(d.tracer, handover))
	}
	return p, nil
}

// Add takes in a paused engine's process, such as the replay of a recording.
func (d *Driver) Add(engine inferior.Process) *Process {
	p := newProcess(engine, d.Settings)
	d.processes = append(d.processes, p)
	return p
}

func (d *Driver) remove(p *Process) {
	i := slices.Index(d.processes, p)
	if i < 0 {
		return
	}
	d.processes = slices.Delete(d.processes, i, i+1)
	maps.DeleteFunc(d.owners, func(_ ptrace.TID, owner *Process) bool { return owner == p })
	if d.Removed != nil {
		d.Removed(p)
	}
}

// Kill ends and reaps a process.
func (d *Driver) Kill(p *Process) error {
	d.remove(p)
	p.End = &inferior.Stop{Reason: inferior.Killed, Signal: unix.SIGKILL}
	return p.Engine.Kill()
}

// Detach lets a process run on, with nothing of ours left in it. A thread gets the signal that it
// is stopped with, unless that is among drop. If the process turns out to have ended, End says how.
func (d *Driver) Detach(p *Process, drop []unix.Signal) error {
	if err := p.Pause(); err != nil {
		return err
	}
	if len(p.Engine.Threads()) == 0 {
		d.collectEnd(p)
		return p.Engine.Kill() // which only reaps
	}
	if p.Leaving() {
		d.stepAside(p)
	}
	if p.Untraced() {
		return d.letGo(p, inferior.Handover{})
	}
	handover, err := d.release(p)
	if errors.Is(err, unix.ESRCH) {
		d.collectEnd(p)
		return nil
	}
	if err != nil {
		return err
	}
	handover.PassReported(drop)
	return d.letGo(p, handover)
}

// collectEnd removes a process that has died before the client could hear of it.
func (d *Driver) collectEnd(p *Process) {
	for stop, ok := p.Engine.NextStop(); ok; stop, ok = p.Engine.NextStop() {
		if stop.Gone() {
			p.End = &stop
			break
		}
		if stop.Child != nil {
			_ = native.Detach(d.tracer, *stop.Child) // fails only if it has died too
		}
	}
	d.remove(p)
}

// release ends an engine's control. One that has let go of the threads is done with, even if it could not tidy up.
func (d *Driver) release(p *Process) (inferior.Handover, error) {
	handover, err := p.Engine.Release()
	if len(handover.Threads) == 0 {
		return handover, err
	}
	if err != nil && !errors.Is(err, unix.ESRCH) { // a death is reported in its turn
		d.Warn(p, fmt.Sprintf("process %d may keep something of backstep's: %v", p.PID, err))
	}
	return handover, nil
}

func (d *Driver) letGo(p *Process, handover inferior.Handover) error {
	d.remove(p)
	if p.ownChild {
		d.detached[p.PID] = p
	}
	return native.Detach(d.tracer, handover)
}

// HasDetachedChildren reports whether a launched program runs on untraced. Advance reaps it, and sets its End.
func (d *Driver) HasDetachedChildren() bool { return len(d.detached) > 0 }
