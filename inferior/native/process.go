// Package native is the engine that runs a debugged process at full speed, with no history.
//
// Its work has two halves. Dispatching an event updates what is known of a thread and may queue
// a stop for the client, but starts nothing. Scheduling starts the threads that are ready:
// stopped, resumed by the client, and with no stop pending. So the engine can halt every thread
// for a purpose of its own, and a later schedule undoes that.
//
// The state is in a threadGroup, an image and a stopQueue. The other parts act on those: see newProcess.
//
// A site is an address that needs a trap instruction. A thread steps over one by running a
// displaced copy of the instruction, or else with the trap uninserted and the other threads halted.
// An exit is a trap that ends one thread's range step. A guard is the write protection of a page
// that serves a watchpoint for which there is no debug register.
//
// A thread that has been killed fails every request with ESRCH. It then counts as running,
// since its death is an event still to come.
package native

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/ptrace"
)

// Process is a traced process that runs natively. All of it belongs to the tracer thread.
// Its own methods take control of the process and give it up.
type Process struct {
	*scheduler
	*points
	*inspector

	tracer    *ptrace.Tracer
	group     *threadGroup
	image     *image
	stops     *stopQueue
	settings  *inferior.Settings
	halter    *halter
	protector *protector
	keeper    *actionKeeper
}

var _ inferior.Process = (*Process)(nil)

// newProcess builds the parts in order: each uses only those before it.
func newProcess(tracer *ptrace.Tracer, pid ptrace.TID, launched bool) *Process {
	p := &Process{tracer: tracer, image: new(image), settings: new(inferior.Settings)}
	p.group = &threadGroup{pid: pid, launched: launched, threads: map[ptrace.TID]*thread{}}
	p.stops = &stopQueue{tracer: tracer, group: p.group}

	traps := &trapHandler{tracer, p.image, p.stops, p.settings}
	writes := &guardChecker{p.group, p.image, p.stops}
	clones := &cloneHandler{tracer, p.group, p.image, p.stops, p.settings, p}
	exits := &exitHandler{tracer, p.group, p.image, p.stops, p.settings, clones}
	events := &dispatcher{p.group, p.image, p.stops, p.settings, traps, writes, clones, exits}

	p.halter = &halter{tracer, p.group, events}
	p.protector = &protector{tracer: tracer, group: p.group, image: p.image, stops: p.stops, halter: p.halter}
	p.keeper = &actionKeeper{p.group, p.image, p.halter, p.protector}
	passer := &stepOver{p.group, p.image, p.settings, p.halter}
	p.scheduler = &scheduler{tracer, p.group, p.image, p.stops, p.settings, events, p.halter, p.protector, p.keeper, passer, time.Time{}}
	p.points = &points{p.group, p.image, p.halter, p.scheduler}
	p.inspector = &inspector{p.group, p.image, p.protector}
	return p
}

// Adopt takes control of a process. Its threads stay stopped.
func Adopt(tracer *ptrace.Tracer, handover inferior.Handover) (*Process, error) {
	if len(handover.Threads) == 0 {
		return nil, fmt.Errorf("process %d has no threads left: %w", handover.PID, unix.ESRCH)
	}
	p := newProcess(tracer, handover.PID, handover.Launched)
	p.image.vforked = handover.SharesMemory
	if parent, ok := handover.Parent.(*Process); ok && !parent.group.ended {
		p.image.parent, p.image.space = parent, parent.image.space.share(handover.PID)
	} else if err := p.image.openSpace(handover.Threads[0].TID); err != nil {
		if kind, stopErr := handover.Threads[0].TID.StopKind(); stopErr == nil && kind != ptrace.Exiting {
			return nil, err
		}
		p.image.space = newSpace(ptrace.NoMemory(unix.ESRCH), handover.PID) // it has been killed, and its death is still to be reported
	}
	p.group.sleeps = restart.Watch(handover.PID)
	for _, held := range handover.Threads {
		t := p.group.add(&thread{tid: held.TID})
		if err := t.tolerateDeath(p.adoptThread(t, held)); err != nil {
			p.group.sleeps.Close()
			p.image.space.close(handover.PID)
			return nil, err
		}
	}
	return p, nil
}

func (p *Process) adoptThread(t *thread, held inferior.HeldThread) error {
	kind, err := t.tid.StopKind()
	if err != nil {
		return err
	}
	t.arrive(kind)
	hwbp.Measure(t.tid)
	if t.phase == insideCall {
		t.lastChild, _ = t.tid.EventTID() // fails only if it has been killed
	}
	t.sibling = !inProcess(p.group.pid, t.tid)
	t.reported, t.callStart.known = held.Reported, held.CallBegan
	if held.Call != nil {
		regs, err := t.registers()
		if err != nil {
			return err
		}
		held.Call.NoteIn(regs)
		t.noteRegisters(regs)
		t.retry = retry{rest: held.Call, regs: *regs}
	}
	for _, info := range held.Pending {
		p.stops.addSignal(t, info)
	}
	return t.tid.SetOptions(p.group.options() | unix.PTRACE_O_TRACEEXIT)
}

// PID returns the id of the process.
func (p *Process) PID() ptrace.TID { return p.group.pid }

// Threads lists the living threads, oldest first.
func (p *Process) Threads() []ptrace.TID {
	tids := make([]ptrace.TID, len(p.group.living))
	for i, t := range p.group.living {
		tids[i] = t.tid
	}
	for _, stop := range p.stops.pending {
		if stop.Reason == inferior.Cloned {
			tids = slices.DeleteFunc(tids, func(tid ptrace.TID) bool { return tid == stop.Born })
		}
	}
	return tids
}

// Owns reports whether events of the thread belong to this process.
func (p *Process) Owns(tid ptrace.TID) bool { return p.group.owns(tid) }

// Configure chooses which happenings are stops.
func (p *Process) Configure(settings inferior.Settings) {
	if settings.CatchSyscall != nil && p.settings.CatchSyscall == nil {
		for _, t := range p.group.living {
			t.interrupt() // it starts again with its calls traced
		}
	}
	*p.settings = settings
}
