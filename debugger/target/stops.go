package target

import (
	"maps"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/linux/clock"
)

// Wake makes the current or the next Wait return. Any goroutine may call it.
func (e *execution) Wake() { e.table.driver.Wake() }

// Wait returns the next stop, or false after Wake.
func (e *execution) Wait() (gdbstub.Stop, bool, error) {
	for !e.table.driver.Woken() {
		if stop, ok, err := e.Poll(); ok || err != nil {
			return stop, ok, err
		}
		if e.writers.search != nil {
			continue
		}
		if err := e.table.driver.Advance(e.freezer.deadline()); err != nil {
			return gdbstub.Stop{}, false, err
		}
	}
	return gdbstub.Stop{}, false, nil
}

// Poll returns a stop that there is already.
func (e *execution) Poll() (gdbstub.Stop, bool, error) {
	if err := e.freezer.check(); err != nil {
		return gdbstub.Stop{}, false, err
	}
	if queued := e.table.queued; len(queued) > 0 {
		e.table.queued = queued[1:]
		return queued[0], true, nil
	}
	if e.writers.search != nil {
		stop, ok := e.writers.advance()
		return stop, ok, nil
	}
	stop, err := e.table.driver.Collect()
	if stop == nil || err != nil {
		return gdbstub.Stop{}, false, err
	}
	report, err := e.accept(stop)
	return report, err == nil, err
}

var reasons = map[inferior.Reason]gdbstub.Reason{
	inferior.Stepped: gdbstub.Stepped, inferior.HitBreakpoint: gdbstub.HitBreakpoint,
	inferior.HitWatchpoint: gdbstub.HitWatchpoint, inferior.Signalled: gdbstub.Signalled,
	inferior.SyscallEntry: gdbstub.SyscallEntry, inferior.SyscallReturn: gdbstub.SyscallReturn,
	inferior.Forked: gdbstub.Forked, inferior.Vforked: gdbstub.Vforked, inferior.VforkDone: gdbstub.VforkDone,
	inferior.Cloned: gdbstub.Cloned, inferior.Execed: gdbstub.Execed,
	inferior.ThreadCreated: gdbstub.ThreadCreated, inferior.ThreadExited: gdbstub.ThreadExited,
	inferior.NoneResumed: gdbstub.NoneResumed, inferior.Exited: gdbstub.Exited, inferior.Killed: gdbstub.Killed,
	inferior.HistoryBegin: gdbstub.HistoryBegin, inferior.HistoryEnd: gdbstub.HistoryEnd,
	inferior.Unrecordable: gdbstub.Remark,
}

// accept brings the target up to date with a stop, and returns it in the client's terms.
func (e *execution) accept(stop *driver.Stop) (gdbstub.Stop, error) {
	report := gdbstub.Stop{
		Reason: reasons[stop.Reason], Thread: thread(stop.Process, stop.TID), Signal: stop.Signal, Code: stop.Code,
		Syscall: stop.Syscall, Hardware: stop.Hardware, Access: gdbstub.Access(stop.Watchpoint.Access), Addr: stop.Addr,
		Path: stop.Path, Message: stop.Message,
	}
	if stop.Gone() {
		e.announceEnd(stop)
		return report, nil
	}
	p, err := e.table.find(report.Thread.PID)
	if err != nil {
		return report, err
	}
	p.stoppedAt, report.Thread = clock.Now(), p.thread(stop.TID)
	switch stop.Reason {
	case inferior.NoneResumed, inferior.ThreadExited:
	case inferior.Unrecordable:
		e.recording.afterGivingUp(p, stop.Message)
	case inferior.Execed:
		e.table.afterExec(p)
		p.setProgram(readProgram(p.Process))
		report.Thread = p.thread(stop.TID)
		e.recording.afterExec(p, stop.Message)
	case inferior.Forked, inferior.Vforked:
		report.Child = e.addChild(p, stop)
	case inferior.Cloned:
		report.Child = p.thread(stop.Born)
	default:
		delete(p.pastSignals, stop.TID)
		history := p.history() // one of control flow has no signals, and its positions take time
		if stop.Reason == inferior.Signalled && history != nil && p.controlFlow() == nil && history.Position() != history.Extent().Present {
			p.pastSignals[stop.TID] = stop.Signal
		}
		if ended, err := p.calls.endOrphan(stop.Stop); ended {
			return gdbstub.Stop{Reason: gdbstub.Stepped, Thread: report.Thread, Message: orphanEnded}, err
		}
		e.table.trimEarlier(p)
		if stop.Reason == inferior.HitWatchpoint {
			report = e.writers.afterHit(p, stop.Stop, report)
		}
		return e.edges.afterStop(p, report)
	}
	return report, nil
}

func (e *execution) announceEnd(stop *driver.Stop) {
	e.terminal.Reclaim()
	switch {
	case stop.Reason == inferior.Exited:
		e.log.Printf("\nChild exited with status %d", stop.Code)
	case stop.Signal == inferior.UnknownSignal:
		e.log.Print(stop.Message)
	default:
		e.log.Printf("\nChild terminated with signal = %#x (%s)", int(stop.Signal), unix.SignalName(stop.Signal))
	}
}

// addChild gives the child of a fork what the client has set up in its parent, and returns its thread.
func (e *execution) addChild(parent *process, fork *driver.Stop) gdbstub.Thread {
	child := e.table.add(readProgram(fork.Adopted))
	child.birth = birthHere(parent, fork.Reason == inferior.Vforked)
	child.symbols = maps.Clone(parent.symbols)
	child.recording = parent.recording.inherited()
	child.Points.Configure(func(s *inferior.Settings) { s.CatchSyscall = parent.Points.Settings().CatchSyscall })
	if e.journal != nil {
		e.journal.AddChild(child.PID)
	}
	return child.thread(child.PID)
}
