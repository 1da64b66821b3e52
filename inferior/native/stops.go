package native

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// pendingStop is a stop that the client has yet to collect.
type pendingStop struct {
	inferior.Stop
	thread  *thread         // nil for a stop of the whole process
	pc      arch.Addr       // of the thread, when it stopped
	info    *ptrace.Siginfo // for Signalled
	claimed bool            // a HitBreakpoint by a trap that is not ours
}

// stopQueue holds the stops that the client has yet to collect. A thread that has one does not run.
type stopQueue struct {
	pending []pendingStop // oldest first
	tracer  *ptrace.Tracer
	group   *threadGroup
}

func (q *stopQueue) add(t *thread, stop inferior.Stop) *pendingStop {
	stop.TID = t.tid
	t.pendingStops++
	t.stepOverAt = 0
	q.pending = append(q.pending, pendingStop{Stop: stop, thread: t, pc: t.regs.PC()})
	return &q.pending[len(q.pending)-1]
}

func (q *stopQueue) addSignal(t *thread, info ptrace.Siginfo) {
	q.add(t, inferior.Stop{Reason: inferior.Signalled, Signal: info.Signal()}).info = &info
}

func (q *stopQueue) addForProcess(stop inferior.Stop) {
	q.pending = append(q.pending, pendingStop{Stop: stop})
}

func (q *stopQueue) collectable(stop pendingStop) bool {
	return stop.thread == nil || stop.Reason == inferior.Execed || stop.thread.resumed && !q.group.groupExit
}

// take removes the oldest stop that is collectable.
func (q *stopQueue) take() (pendingStop, bool) {
	i := slices.IndexFunc(q.pending, q.collectable)
	if i < 0 {
		return pendingStop{}, false
	}
	stop := q.pending[i]
	q.pending = slices.Delete(q.pending, i, i+1)
	if stop.thread != nil {
		stop.thread.pendingStops--
	}
	return stop, true
}

// drop forgets stops. A child that nobody will hear of goes free.
func (q *stopQueue) drop(unwanted func(pendingStop) bool) {
	var children []*inferior.Handover
	q.pending = slices.DeleteFunc(q.pending, func(stop pendingStop) bool {
		if !unwanted(stop) {
			return false
		}
		if stop.thread != nil {
			stop.thread.pendingStops--
			q.group.ready = append(q.group.ready, stop.thread)
		}
		if stop.Child != nil {
			children = append(children, stop.Child)
		}
		return true
	})
	for _, child := range children {
		_ = Detach(q.tracer, *child) // fails only if it has been killed
	}
}

// finishStep follows one instruction of a thread.
func (q *stopQueue) finishStep(t *thread) {
	if !t.action.Step || t.pendingStops > 0 {
		return
	}
	t.midRange = t.action.Range.Contains(t.regs.PC())
	if !t.midRange {
		q.add(t, inferior.Stop{Reason: inferior.Stepped})
	}
}

func (q *stopQueue) held(t *thread) inferior.HeldThread {
	held := inferior.HeldThread{TID: t.tid, Reported: t.reported, Pending: t.deliver, CallBegan: t.callStart.known}
	if _, err := t.registers(); err == nil && t.atRetry() {
		held.Call = t.retry.rest
	}
	for _, stop := range q.pending {
		if stop.thread == t && stop.info != nil {
			held.Pending = append(held.Pending, *stop.info)
		}
	}
	return held
}
