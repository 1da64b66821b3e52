package full

import (
	"slices"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// aside is a function call that the debugger made at the present. It is in the history,
// since its effects last, but it is no part of its thread's own course: steps pass over it,
// and its breakpoints and signals are not reported again.
type aside struct {
	tid      ptrace.TID
	from, to recorder.Position
}

// asides are the calls that have ended, oldest first.
type asides []aside

// add notes a call that has ended. It forgets those made inside it, and those before begin, where the history starts.
func (a *asides) add(call aside, begin recorder.Position) {
	*a = slices.DeleteFunc(*a, func(old aside) bool { return old.to.Before(begin) || !old.from.Before(call.from) })
	*a = append(*a, call)
}

// around returns the call of a thread's that p lies inside.
func (a asides) around(tid ptrace.TID, p recorder.Position) (aside, bool) {
	return a.find(func(call aside) bool { return call.tid == tid && call.from.Before(p) && p.Before(call.to) })
}

// startingAt returns the call of a thread's whose first edit is the event of that tick.
func (a asides) startingAt(tid ptrace.TID, tick recorder.Tick) (aside, bool) {
	return a.find(func(call aside) bool { return call.tid == tid && call.from.Tick == tick && call.to.Tick > tick })
}

func (a asides) find(wanted func(aside) bool) (aside, bool) {
	i := slices.IndexFunc(a, wanted)
	if i < 0 {
		return aside{}, false
	}
	return a[i], true
}
