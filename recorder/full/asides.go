package full

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// aside is a function call that the debugger made at the present. It is in the history,
// since its effects last, but it is no part of its thread's own course: steps pass over it,
// and its breakpoints and signals are not reported again.
type aside struct {
	tid      ptrace.TID
	from, to recorder.Position
	regs     arch.Registers // at both ends
}

// asides recognises calls by the debugger's restoring the registers that it once changed.
type asides struct {
	open, closed []aside
	lastEdit     recorder.Position
}

// maxOpenAsides is the depth of calls, made while stopped inside others, that is recognised.
const maxOpenAsides = 64

// noteEdit follows a change of a thread's registers, which led from one position to the next.
func (a *asides) noteEdit(edit aside, after arch.Registers, begin recorder.Position) {
	followsEdit := edit.from == a.lastEdit
	a.lastEdit = edit.to
	for i, call := range slices.Backward(a.open) {
		if call.tid == edit.tid && call.regs == after {
			call.to, a.open = edit.to, a.open[:i]
			a.closed = slices.DeleteFunc(a.closed, func(old aside) bool { return old.to.Before(begin) || !old.from.Before(call.from) })
			a.closed, a.lastEdit = append(a.closed, call), recorder.Position{}
			return
		}
	}
	if !followsEdit {
		a.open = append(a.open[max(0, len(a.open)+1-maxOpenAsides):], edit)
	}
}

// around returns the call of a thread's that p lies inside.
func (a *asides) around(tid ptrace.TID, p recorder.Position) (aside, bool) {
	return a.find(func(call aside) bool { return call.tid == tid && call.from.Before(p) && p.Before(call.to) })
}

// startingAt returns the call of a thread's whose first edit is the event of that tick.
func (a *asides) startingAt(tid ptrace.TID, tick recorder.Tick) (aside, bool) {
	return a.find(func(call aside) bool { return call.tid == tid && call.from.Tick == tick && call.to.Tick > tick })
}

func (a *asides) find(wanted func(aside) bool) (aside, bool) {
	i := slices.IndexFunc(a.closed, wanted)
	if i < 0 {
		return aside{}, false
	}
	return a.closed[i], true
}
