package target

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
)

// Wake makes the current or the next Wait return. Any goroutine may call it.
func (t *Target) Wake() {
	t.woken.Store(true)
	t.tracer.Wake()
}

// Wait returns the next stop, or false after Wake.
func (t *Target) Wait() (gdbstub.Stop, bool, error) {
	for {
		if t.woken.Load() && t.woken.Swap(false) {
			return gdbstub.Stop{}, false, nil
		}
		if stop, ok, err := t.collect(); ok || err != nil {
			return stop, ok, err
		}
		if err := t.advance(); err != nil {
			return gdbstub.Stop{}, false, err
		}
	}
}

// Poll returns a stop that an engine already has.
func (t *Target) Poll() (gdbstub.Stop, bool, error) { return t.collect() }

// advance gives the engines one event, or the turn that one of them is due.
func (t *Target) advance() error {
	deadline := t.freezerDeadline()
	var next *process
	for _, p := range t.processes {
		if d := p.engine.Deadline(); !d.IsZero() && (deadline.IsZero() || d.Before(deadline)) {
			deadline, next = d, p
		}
	}
	var event ptrace.Event
	var err error
	if next != nil && !time.Now().Before(deadline) {
		if err = next.engine.Handle(ptrace.Event{Kind: ptrace.Woken}); err == nil {
			event, err = t.tracer.Poll()
		}
	} else {
		event, err = t.tracer.Wait(deadline)
	}
	if err != nil || event.Kind == ptrace.Woken {
		return err
	}
	for _, p := range t.processes {
		if p.engine.Owns(event.TID) {
			return p.engine.Handle(event)
		}
	}
	if event.Gone() {
		delete(t.released, event.TID)
	}
	return nil
}

// collect asks the processes in turn, so that a busy one does not starve the others.
func (t *Target) collect() (gdbstub.Stop, bool, error) {
	if err := t.checkFreezer(); err != nil {
		return gdbstub.Stop{}, false, err
	}
	if len(t.queued) > 0 {
		stop := t.queued[0]
		t.queued = t.queued[1:]
		return stop, true, nil
	}
	for range t.processes {
		t.turn = (t.turn + 1) % len(t.processes)
		p := t.processes[t.turn]
		if err := p.unsuspend(); err != nil {
			return gdbstub.Stop{}, false, err
		}
		stop, ok := p.engine.NextStop()
		// It is untrue if another process runs, or if the client has resumed others since.
		for ok && stop.Reason == inferior.NoneResumed && slices.ContainsFunc(t.Threads(), t.Running) {
			stop, ok = p.engine.NextStop()
		}
		if ok {
			report, err := t.accept(p, stop)
			return report, err == nil, err
		}
	}
	return gdbstub.Stop{}, false, nil
}

var reasons = map[inferior.Reason]gdbstub.Reason{
	inferior.Stepped: gdbstub.Stepped, inferior.HitBreakpoint: gdbstub.HitBreakpoint,
	inferior.HitWatchpoint: gdbstub.HitWatchpoint, inferior.Signalled: gdbstub.Signalled,
	inferior.SyscallEntry: gdbstub.SyscallEntry, inferior.SyscallReturn: gdbstub.SyscallReturn,
	inferior.Forked: gdbstub.Forked, inferior.Vforked: gdbstub.Vforked, inferior.VforkDone: gdbstub.VforkDone,
	inferior.Cloned: gdbstub.Cloned,
	inferior.Execed: gdbstub.Execed, inferior.ThreadCreated: gdbstub.ThreadCreated, inferior.ThreadExited: gdbstub.ThreadExited,
	inferior.NoneResumed: gdbstub.NoneResumed, inferior.Exited: gdbstub.Exited, inferior.Killed: gdbstub.Killed,
	inferior.HistoryBegin: gdbstub.HistoryBegin, inferior.HistoryEnd: gdbstub.HistoryEnd,
	inferior.Unrecordable: gdbstub.Remark,
}

// accept brings the target up to date with an engine's stop, and returns it in the client's terms.
func (t *Target) accept(p *process, stop inferior.Stop) (report gdbstub.Stop, err error) {
	report = gdbstub.Stop{
		Reason: reasons[stop.Reason], Thread: p.thread(stop.TID), Signal: stop.Signal, Code: stop.Code,
		Syscall: stop.Syscall, Hardware: stop.Hardware, Access: gdbstub.Access(stop.Watchpoint.Access), Addr: stop.Addr,
		Path: stop.Path, Message: stop.Message,
	}
	p.stoppedAt = clock.Now()
	switch stop.Reason {
	case inferior.Exited:
		t.config.Terminal.Reclaim()
		t.logf("\nChild exited with status %d", stop.Code)
		t.remove(p)
	case inferior.Killed:
		t.config.Terminal.Reclaim()
		t.logf("\nChild terminated with signal = %#x (%s)", int(stop.Signal), unix.SignalName(stop.Signal))
		t.remove(p)
	case inferior.Unrecordable:
		p.history.refusal = stop.Message
		err = t.runNatively(p, stop.Message)
	case inferior.NoneResumed:
	case inferior.ThreadExited:
		delete(p.actions, stop.TID)
	case inferior.Execed:
		p.loadImage()
		clear(p.held)
		clear(p.actions)
		p.hold(stop.TID)
		err = t.afterExec(p, stop)
	case inferior.Forked, inferior.Vforked:
		report.Child, err = t.adoptChild(p, *stop.Child)
		p.hold(stop.TID)
	case inferior.Cloned:
		report.Child = p.thread(stop.Born)
		p.hold(stop.Born)
		p.hold(stop.TID)
	default:
		p.hold(stop.TID)
		p.notePastSignal(stop)
		if ended, callErr := p.endOrphanedCall(stop); ended {
			report, err = gdbstub.Stop{Reason: gdbstub.Stepped, Thread: report.Thread, Message: orphanEnded}, callErr
		}
	}
	return report, err
}

func (t *Target) adoptChild(parent *process, handover inferior.Handover) (gdbstub.Thread, error) {
	child, err := t.adopt(handover)
	if err != nil {
		return gdbstub.Thread{}, err
	}
	if t.journal != nil {
		t.journal.AddChild(handover.PID)
	}
	child.image.symbols = maps.Clone(parent.image.symbols)
	if handover.SharesMemory {
		child.breakpoints = parent.breakpoints
	}
	child.settings.CatchSyscall, child.history = parent.settings.CatchSyscall, history{wanted: parent.history.wanted, light: parent.history.light}
	child.engine.Configure(child.settings)
	return child.thread(handover.PID), nil
}
