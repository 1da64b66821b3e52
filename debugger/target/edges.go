package target

import (
	"fmt"
	"path"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// motion is what the client last asked of a process.
type motion struct {
	backwards, step, alone bool
}

// forwards returns the motion of a resumption.
func forwards(p *process, actions map[ptrace.TID]inferior.Action) (m motion) {
	for _, action := range actions {
		m.step = m.step || action.Step
	}
	m.alone = len(actions) == 1 && len(p.tree.parts) > 1 && len(p.Engine.Threads()) > 1
	return m
}

// arrival is what a move does first in a part that has just been entered.
type arrival uint8

const (
	noArrival arrival = iota
	stayHere          // the move is over, though the client has gone on after an exec
	checkHere         // a breakpoint where the part was entered is hit
)

// edges carries moves over the forks, execs and gaps that join the parts of a tree.
type edges struct{ switcher }

// beforeMove reports whether a move is answered without the engine.
func (e edges) beforeMove(p *process, m motion) bool {
	t := p.tree
	p.motion = m
	arrival := t.arrival
	t.arrival = noArrival
	switch {
	case t.execDue:
		e.queue(e.reportExec(p, stayHere))
		return true
	case arrival == stayHere:
		e.queue(gdbstub.Stop{Reason: gdbstub.Signalled, Thread: p.thread(p.history().Current())})
		return true
	case arrival == checkHere && !m.step:
		if hit, found := hitHere(p); found {
			e.queue(hit)
			return true
		}
	}
	e.limitForwards(p)
	return false
}

func (e edges) queue(stop gdbstub.Stop) { e.table.queued = append(e.table.queued, stop) }

func (e edges) reportExec(p *process, then arrival) gdbstub.Stop {
	p.tree.execDue, p.tree.arrival, p.alias = false, then, threadAlias{}
	return gdbstub.Stop{Reason: gdbstub.Execed, Thread: p.thread(p.history().Current()), Path: p.executable}
}

// limitForwards has the history end at the fork that the user has come back through.
func (e edges) limitForwards(p *process) {
	linked, ok := p.Engine.(recorder.Linked)
	if !ok || p.motion.backwards {
		return
	}
	var limit recorder.Position
	if next := p.tree.next[p.tree.shown]; next != nil {
		limit = next.leaves(linked)
	}
	linked.EndAt(limit)
}

// hitHere returns the stop for a breakpoint at the current thread's pc.
func hitHere(p *process) (gdbstub.Stop, bool) {
	tid := p.history().Current()
	regs, err := p.Engine.Registers(tid)
	for _, hardware := range []bool{false, true} {
		if b, set := p.Points.Breakpoint(regs.PC(), hardware); set && err == nil && (b.Hit == nil || b.Hit(tid, true)) {
			return gdbstub.Stop{Reason: gdbstub.HitBreakpoint, Thread: p.thread(tid), Hardware: hardware}, true
		}
	}
	return gdbstub.Stop{}, false
}

// afterStop returns what to report for a stop, which is a Remark if the move goes on in another part.
func (e edges) afterStop(p *process, stop gdbstub.Stop) (gdbstub.Stop, error) {
	t, warned := p.tree, p.tree.warned
	t.warned = nil
	to := e.beyond(p, stop)
	if to == nil || to.image != t.shown.image && !e.events.policy.Execs {
		return stop, nil
	}
	here := recorder.Moment{Part: p.part, Position: p.history().Position()}
	if why := e.reasonToStop(p, to); why != "" && (warned == nil || *warned != here) {
		t.warned, stop.Message = &here, why
		return stop, nil
	}
	from := t.shown
	err := e.show(p, to, func(h recorder.History) error {
		if linked, ok := h.(recorder.Linked); ok && p.motion.backwards {
			return h.GoTo(from.leaves(linked))
		}
		return h.GoTo(h.Extent().Begin)
	})
	if err != nil {
		stop.Message = printable.Escape(fmt.Sprintf("cannot go on into the next part: %v", err))
		return stop, nil
	}
	if p.motion.backwards {
		t.next[to] = from
	}
	return e.goOn(p, "backstep: now in "+describePart(to))
}

// beyond returns the part on the other side of the edge that a stop is at, or nil.
func (e edges) beyond(p *process, stop gdbstub.Stop) *part {
	t := p.tree
	linked, ok := p.Engine.(recorder.Linked)
	if len(t.parts) < 2 || !ok || stop.Reason != gdbstub.HistoryBegin && stop.Reason != gdbstub.HistoryEnd {
		return nil
	}
	here, extent, next := linked.Position(), linked.Extent(), t.next[t.shown]
	switch {
	case stop.Reason == gdbstub.HistoryBegin:
		if p.motion.backwards && here == extent.Begin && stop.Message == "" { // a trimmed history says so
			return t.origin(t.shown)
		}
	case p.motion.backwards:
	case next != nil && here == next.leaves(linked):
		return next
	case here == extent.Present && t.shown != t.present:
		return t.successor(t.shown)
	}
	return nil
}

// reasonToStop is for an edge that a move should not pass unasked.
func (e edges) reasonToStop(p *process, to *part) string {
	from, later, again := p.tree.shown, to, "go on again to enter"
	if p.motion.backwards {
		later, again = from, "go back again to enter"
	}
	switch {
	case later.Origin.Kind == recorder.Continued:
		return fmt.Sprintf("the history has a gap here, in which no hit is seen; %s %s", again, describePart(to))
	case to.image == from.image:
	case p.motion.step, p.Points.Watching(), to.System && !from.System && p.motion.backwards:
		return fmt.Sprintf("another program is beyond this exec; %s %s", again, describePart(to))
	}
	return ""
}

// goOn continues the client's move in the part that has just been entered.
func (e edges) goOn(p *process, message string) (stop gdbstub.Stop, err error) {
	m, tid := p.motion, p.history().Current()
	hit, found := hitHere(p)
	switch {
	case p.tree.execDue && m.step:
		stop = e.reportExec(p, stayHere)
	case p.tree.execDue:
		stop = e.reportExec(p, checkHere)
	case m.step:
		stop = gdbstub.Stop{Reason: gdbstub.Stepped, Thread: p.thread(tid)}
	case found:
		stop = hit
	default:
		stop = gdbstub.Stop{Reason: gdbstub.Remark, Thread: p.thread(tid)}
		err = e.restart(p, tid)
	}
	stop.Message = message
	return stop, err
}

func (e edges) restart(p *process, tid ptrace.TID) error {
	e.limitForwards(p)
	switch m := p.motion; {
	case m.backwards:
		return p.Reverse(tid, false, m.alone)
	case m.alone:
		return p.Resume(map[ptrace.TID]inferior.Action{tid: {}})
	}
	return p.ResumeAll()
}

func describePart(p *part) string {
	return printable.Escape(fmt.Sprintf("part %d, %s (process %d)", p.number(), path.Base(p.Executable), p.PID))
}
