//go:build amd64

package record

import (
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
)

// client is what the debugger has asked to be told, and what it has yet to be.
type client struct {
	settings   inferior.Settings
	stopAtExit bool
	notify     func(string)

	halted       bool // nothing is to run until the next Resume
	endAnnounced bool
	// processStops are those that no task has to be resumed for.
	processStops []inferior.Stop
}

func (c *client) catches(number uint64) bool {
	return c.settings.CatchSyscall != nil && c.settings.CatchSyscall(int(int32(number)))
}

// report queues a stop of t. If the client is waiting for t, nothing more runs.
func (c *client) report(t *task, stop inferior.Stop) {
	stop.TID = t.TID
	t.stops = append(t.stops, stop)
	t.reindex()
	c.halted = c.halted || t.resumed
}

// halt queues a stop of the process, and lets nothing more run.
func (c *client) halt(stop inferior.Stop) {
	c.processStops = append(c.processStops, stop)
	c.halted = true
}

// finishStep reports a watchpoint, or the end of a step, after t has moved to pc.
func (c *client) finishStep(t *task, pc arch.Addr, access *cpu.Access) {
	t.stepped++
	switch {
	case access != nil:
		c.report(t, *access.Stop(t.TID))
	case t.action.Step && !t.action.Range.Contains(pc):
		c.report(t, inferior.Stop{Reason: inferior.Stepped})
	}
}

// announceEnd stops the program before it ends, once, if the user wants that. It reports whether it has.
func (c *client) announceEnd(t *task, how string) bool {
	if !c.stopAtExit || c.endAnnounced {
		return false
	}
	c.endAnnounced = true
	c.report(t, inferior.Stop{
		Reason:  inferior.HistoryEnd,
		Message: fmt.Sprintf("the program is about to %s; go back from here, or continue to let it end", how),
	})
	return true
}

// offerSignal asks what is to become of a signal, unless the settings say.
func (c *client) offerSignal(t *task, info ptrace.Siginfo) {
	if c.settings.PassSignals.Has(info.Signal()) && !t.action.Step {
		t.deliver, t.reported = &info, nil
		return
	}
	t.reported = &info
	c.report(t, inferior.Stop{Reason: inferior.Signalled, Signal: info.Signal()})
}

// resume takes the client's action for a task. If a stop was waiting for that, nothing runs.
func (c *client) resume(t *task, action inferior.Action, points *cpu.Points) {
	t.resumed, t.action, t.stepped = true, action, 0
	t.stops = slices.DeleteFunc(t.stops, func(stop inferior.Stop) bool { return !c.stillWants(t, stop, points) })
	c.halted = c.halted || len(t.stops) > 0

	var answered *ptrace.Siginfo // the signal that the action is about
	if !t.hasSignalStop() {
		answered, t.reported = t.reported, nil
	}
	switch {
	case answered != nil && answered.Signal() == action.Signal:
		t.deliver = answered
	case action.Signal != 0:
		t.deliver = new(ptrace.NewSiginfo(action.Signal))
	}
	t.clientChose = t.clientChose || action.Signal != 0
}

// stillWants reports whether a stop that waited for its task to be resumed is to be reported.
func (c *client) stillWants(t *task, stop inferior.Stop, points *cpu.Points) bool {
	switch stop.Reason {
	case inferior.Stepped:
		return t.action.Step
	case inferior.HitWatchpoint:
		return points.HasWatchpoint(stop.Watchpoint)
	case inferior.SyscallEntry, inferior.SyscallReturn:
		return c.catches(uint64(stop.Syscall))
	}
	return true
}

func (c *client) nextStop(tasks *taskIndex) (inferior.Stop, bool) {
	for t := range tasks.with(hasStops) {
		if !t.resumed {
			continue
		}
		stop := t.stops[0]
		t.stops, t.resumed = t.stops[1:], false
		if stop.Reason == inferior.SyscallReturn && len(t.stops) > 0 && t.stops[0].Reason == inferior.Stepped {
			t.stops = t.stops[1:] // the return ends the step too
		}
		return stop, true
	}
	if len(c.processStops) == 0 {
		return inferior.Stop{}, false
	}
	stop := c.processStops[0]
	c.processStops = c.processStops[1:]
	return stop, true
}
