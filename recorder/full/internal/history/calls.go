//go:build amd64

package history

import (
	"slices"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// InferiorCall is a function call that the debugger made at the present. It is in the history,
// since its effects last, but it is no part of its thread's own course: steps pass over it,
// and its breakpoints and signals are not reported again.
type InferiorCall struct {
	TID      ptrace.TID
	From, To recorder.Position
}

// InferiorCalls are the calls that have ended, oldest first.
type InferiorCalls []InferiorCall

// Add notes a call that has ended. It forgets those made inside it, and those before begin, where the history starts.
func (cs *InferiorCalls) Add(call InferiorCall, begin recorder.Position) {
	*cs = slices.DeleteFunc(*cs, func(old InferiorCall) bool { return old.To.Before(begin) || !old.From.Before(call.From) })
	*cs = append(*cs, call)
}

// Around returns the call of a thread's that p lies inside.
func (cs InferiorCalls) Around(tid ptrace.TID, p recorder.Position) (InferiorCall, bool) {
	return cs.find(func(call InferiorCall) bool { return call.TID == tid && call.From.Before(p) && p.Before(call.To) })
}

// StartingAt returns the call of a thread's whose first edit is the event of that tick.
func (cs InferiorCalls) StartingAt(tid ptrace.TID, tick recorder.Tick) (InferiorCall, bool) {
	return cs.find(func(call InferiorCall) bool { return call.TID == tid && call.From.Tick == tick && call.To.Tick > tick })
}

func (cs InferiorCalls) find(wanted func(InferiorCall) bool) (InferiorCall, bool) {
	i := slices.IndexFunc(cs, wanted)
	if i < 0 {
		return InferiorCall{}, false
	}
	return cs[i], true
}
