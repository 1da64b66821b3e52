// Package native is the engine that runs a debugged process at full speed, with no history.
//
// Its work has two halves. Absorbing an event updates what is known of a thread and may keep
// a stop for the client, but starts nothing. Scheduling starts the threads that are ready:
// stopped, resumed by the client, and with no stop kept. So the engine can halt every thread
// for a purpose of its own, and a later schedule undoes that.
//
// A thread that has been killed fails every request with ESRCH. It then counts as running,
// since its death is an event still to come.
package native

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// Process is a traced process that runs natively. All of it belongs to the tracer thread.
type Process struct {
	tracer   *ptrace.Tracer
	pid      ptrace.TID
	launched bool
	settings inferior.Settings
	parent   *Process // whose memory this child of a vfork runs in
	// vforked is set until such a child execs, even if another engine has the parent.
	vforked bool

	threads map[ptrace.TID]*thread // until they are reaped
	living  []*thread              // oldest first
	ready   []*thread              // those that schedule is to look at
	solo    *thread                // the only one that may run, while a breakpoint is lifted
	lenders []*thread              // those whose vfork children run untraced in the memory
	stops   []keptStop
	doomed  bool // the kernel is ending every thread, for an exit or an exec
	killing bool // that is Kill's doing
	over    bool // it has ended, or been released

	space  *space
	watch  watchSet
	guards guardSet
}

var _ inferior.Process = (*Process)(nil)

// Adopt takes control of a process. Its threads stay stopped.
func Adopt(tracer *ptrace.Tracer, handover inferior.Handover) (*Process, error) {
	if len(handover.Threads) == 0 {
		return nil, fmt.Errorf("process %d has no threads left: %w", handover.PID, unix.ESRCH)
	}
	p := newProcess(tracer, handover.PID, handover.Launched)
	p.vforked = handover.SharesMemory
	if parent, ok := handover.Parent.(*Process); ok && !parent.over {
		p.parent, p.space = parent, parent.space.share()
	} else if err := p.openSpace(handover.Threads[0].TID); err != nil {
		if kind, stopErr := handover.Threads[0].TID.StopKind(); stopErr == nil && kind != ptrace.Exiting {
			return nil, err
		}
		p.space = newSpace(ptrace.NoMemory(unix.ESRCH)) // it has been killed, and its death is still to be reported
	}
	for _, held := range handover.Threads {
		t := p.addThread(held.TID)
		if err := t.tolerateDeath(p.adoptThread(t, held)); err != nil {
			p.space.close()
			return nil, err
		}
	}
	return p, nil
}

func newProcess(tracer *ptrace.Tracer, pid ptrace.TID, launched bool) *Process {
	return &Process{tracer: tracer, pid: pid, launched: launched, threads: map[ptrace.TID]*thread{}}
}

func (p *Process) adoptThread(t *thread, held inferior.HeldThread) error {
	kind, err := t.tid.StopKind()
	if err != nil {
		return err
	}
	if t.arrive(kind); t.phase == insideCall {
		t.lastChild, _ = t.tid.EventTID() // fails only if it has been killed
	}
	t.guest = !inProcess(p.pid, t.tid)
	t.reported = held.Reported
	for _, info := range held.Pending {
		p.keepSignal(t, info)
	}
	return t.tid.SetOptions(p.options() | unix.PTRACE_O_TRACEEXIT)
}

// options are those of a Handover. The engine adds exit stops: nothing else tells it that a
// leader has gone before its threads.
func (p *Process) options() int {
	if p.launched {
		return ptrace.Options | unix.PTRACE_O_EXITKILL
	}
	return ptrace.Options
}

func inProcess(pid, tid ptrace.TID) bool {
	return !errors.Is(unix.Tgkill(int(pid), int(tid), 0), unix.ESRCH)
}

func (p *Process) addThread(tid ptrace.TID) *thread {
	t := &thread{tid: tid}
	p.threads[tid] = t
	p.living = append(p.living, t)
	return t
}

// PID returns the id of the process.
func (p *Process) PID() ptrace.TID { return p.pid }

// Threads lists the living threads, oldest first.
func (p *Process) Threads() []ptrace.TID {
	tids := make([]ptrace.TID, len(p.living))
	for i, t := range p.living {
		tids[i] = t.tid
	}
	for _, stop := range p.stops {
		if stop.Reason == inferior.Cloned {
			tids = slices.DeleteFunc(tids, func(tid ptrace.TID) bool { return tid == stop.Born })
		}
	}
	return tids
}

// Owns reports whether events of the thread belong to this process.
func (p *Process) Owns(tid ptrace.TID) bool {
	return !p.over && (tid == p.pid || p.threads[tid] != nil || inProcess(p.pid, tid))
}

// Configure chooses which happenings are stops.
func (p *Process) Configure(settings inferior.Settings) {
	if settings.CatchSyscall != nil && p.settings.CatchSyscall == nil {
		for _, t := range p.living {
			t.interrupt() // it starts again with its calls traced
		}
	}
	p.settings = settings
}

func (p *Process) anyThread(wanted func(*thread) bool) bool {
	return slices.ContainsFunc(p.living, wanted)
}
