package native

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// keptStop is a stop that the client has yet to collect.
type keptStop struct {
	inferior.Stop
	thread  *thread         // nil for a stop of the whole process
	pc      arch.Addr       // of the thread, when it stopped
	info    *ptrace.Siginfo // for Signalled
	claimed bool            // a HitBreakpoint by an int3 that is not ours
}

func (p *Process) keep(t *thread, stop inferior.Stop) *keptStop {
	stop.TID = t.tid
	t.kept++
	t.excusedAt = 0
	p.stops = append(p.stops, keptStop{Stop: stop, thread: t, pc: t.regs.PC()})
	return &p.stops[len(p.stops)-1]
}

func (p *Process) keepSignal(t *thread, info ptrace.Siginfo) {
	p.keep(t, inferior.Stop{Reason: inferior.Signalled, Signal: info.Signal()}).info = &info
}

func (p *Process) keepForProcess(stop inferior.Stop) {
	p.stops = append(p.stops, keptStop{Stop: stop})
}

func (p *Process) collectable(stop keptStop) bool {
	return stop.thread == nil || stop.Reason == inferior.Execed || stop.thread.resumed && !p.doomed
}

// NextStop collects the oldest stop of a resumed thread, or of the process as a whole.
func (p *Process) NextStop() (inferior.Stop, bool) {
	i := slices.IndexFunc(p.stops, p.collectable)
	if i < 0 {
		return inferior.Stop{}, false
	}
	stop := p.stops[i]
	p.stops = slices.Delete(p.stops, i, i+1)
	if t := stop.thread; t != nil {
		t.kept--
		t.resumed, t.reported = false, stop.info
		t.rest()
		if t.phase == outsideCall {
			p.guards.release(t)
		}
		p.ready = slices.DeleteFunc(p.ready, func(other *thread) bool { return other == t })
	}
	return stop.Stop, true
}

// outdated reports whether what the client has done since makes a stop meaningless.
func (p *Process) outdated(stop keptStop) bool {
	t := stop.thread
	if t == nil || !t.resumed {
		return false
	}
	moved := func() bool {
		regs, err := t.registers()
		return err != nil || regs.PC() != stop.pc
	}
	switch stop.Reason {
	case inferior.Stepped:
		return !t.action.Step || t.action.Range.Contains(stop.pc) || moved()
	case inferior.HitBreakpoint:
		if stop.Hardware {
			return p.watch.breakpoint(stop.pc) == nil || moved()
		}
		return p.space.breakpoint(stop.pc) == nil && (!stop.claimed || !holds(p.space.memory, stop.pc, int3)) || moved()
	case inferior.HitWatchpoint:
		return p.watch.find(stop.Watchpoint) < 0
	case inferior.SyscallEntry, inferior.SyscallReturn:
		return !p.catches(stop.Syscall)
	case inferior.ThreadCreated:
		return !p.settings.ThreadEvents
	}
	return false
}

// dropStops forgets stops. A child that nobody will hear of goes free.
func (p *Process) dropStops(unwanted func(keptStop) bool) {
	var children []*inferior.Handover
	p.stops = slices.DeleteFunc(p.stops, func(stop keptStop) bool {
		if !unwanted(stop) {
			return false
		}
		if stop.thread != nil {
			stop.thread.kept--
			p.ready = append(p.ready, stop.thread)
		}
		if stop.Child != nil {
			children = append(children, stop.Child)
		}
		return true
	})
	for _, child := range children {
		_ = Detach(p.tracer, *child) // fails only if it has been killed
	}
}
