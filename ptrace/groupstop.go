package ptrace

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Stopping are the signals whose default action is a group stop.
var Stopping = SignalSet(0).With(unix.SIGSTOP).With(unix.SIGTSTP).With(unix.SIGTTIN).With(unix.SIGTTOU)

// groupStops remembers what each thread's latest PTRACE_EVENT_STOP said of its process, whoever
// waited for it. A tracer can run a thread in spite of a group stop, and the kernel does not tell again.
// It does tell of SIGCONT, by a stop of each thread when that is next resumed.
type groupStops map[TID]unix.Signal

func (g groupStops) note(event Event) {
	switch {
	case event.Kind == GroupStop:
		g[event.TID] = event.Signal
	case event.Kind == Interrupted || event.Gone():
		delete(g, event.TID)
	}
}

// StoppedBy returns the signal of the group stop that a thread was last seen to be in, or 0. It is 0 without JobControl.
func (t *Tracer) StoppedBy(tid TID) unix.Signal {
	if !t.JobControl {
		return 0
	}
	return t.groupStops[tid]
}

// AnyStopped is a quick test of whether StoppedBy may have something to say.
func (t *Tracer) AnyStopped() bool { return t.JobControl && len(t.groupStops) > 0 }

// AtGroupStop reports whether the thread's present ptrace stop is of kind GroupStop, as Listen requires.
func (t TID) AtGroupStop() bool {
	info, err := t.Siginfo()
	return err == nil && info.StopKind() == Interrupted && Stopping.Has(info.Signal())
}

// Restop resumes a thread, delivering signal unless that is 0, and has it stop before it runs any
// instruction. That stop is a GroupStop if its process is in one.
//
// A stopping signal must be delivered from the very stop that took it. Until the thread's next
// signal-delivery-stop, and no longer, the kernel remembers whether a SIGCONT has cancelled it.
func (t TID) Restop(signal unix.Signal) error { return errors.Join(t.Interrupt(), t.Continue(signal)) }
