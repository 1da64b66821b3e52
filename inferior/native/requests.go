package native

import (
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/program"
	"github.com/backstep-dev/backstep/linux/restart"
)

// Only system call stops show a trace request in time: a seccomp filter could never be taken out
// again. They cost too much to have always, so a thread makes them where a request is likely:
//
//   - always, in a program that names ptrace or has a leak checker;
//   - for likelyCalls calls after a fork, in the parent and in the child, unless the program is a shell or the like;
//   - for as many at the start of a program that can make any call without naming it.
const likelyCalls = 64

// requestWatch is an image's part in that.
type requestWatch struct{ examined, always, never bool }

// wanted reports whether a thread that is about to run is to stop at its calls.
func (w *requestWatch) wanted(t *thread, settings *inferior.Settings) bool {
	if !settings.TraceRequests {
		return false
	}
	if !w.examined {
		traits := program.TraitsOf(t.tid)
		w.examined, w.always, w.never = true, traits.Traces, traits.NeverTraces
		if traits.RawCalls {
			t.callsToWatch = likelyCalls
		}
	}
	return w.always || t.callsToWatch > 0 && !w.never
}

// ExpectTraceRequests is for the child of a fork.
func (p *Process) ExpectTraceRequests() {
	for _, t := range p.group.living {
		t.callsToWatch = likelyCalls
	}
}

// noteRequest follows a thread's entry to a call, and stops it if that is a trace request.
func (d *dispatcher) noteRequest(t *thread) {
	t.callsToWatch = max(t.callsToWatch-1, 0)
	if !d.settings.TraceRequests || t.action.Step || t.pendingStops > 0 {
		return
	}
	regs := t.callRegisters()
	call := currentCall(regs)
	if request, ok := call.TraceRequest(restart.Args(regs)); ok {
		d.stops.add(t, inferior.Stop{Reason: inferior.TraceRequested, Request: request})
	}
}
