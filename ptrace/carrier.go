package ptrace

import (
	"errors"

	"golang.org/x/sys/unix"
)

// carrier is sent to a thread only to bring it to a signal-delivery-stop. Unlike a trap it
// changes no action. Linux itself never raises it.
const carrier = unix.SIGSTKFLT

// StopAtSignal moves a thread to a signal-delivery-stop, without running an instruction or taking any
// of its signals but SIGSTOP, which is delivered. The thread must not be inside a system call.
func (t *Tracer) StopAtSignal(tid TID) error { return t.carry(tid, 0) }

// PutBack makes a signal pending again for a thread, with its siginfo, which no other process could
// forge. The thread must be at a signal-delivery-stop, and is left at another.
func (t *Tracer) PutBack(tid TID, info *Siginfo) error {
	if err := tid.SetSiginfo(info); err != nil {
		return err
	}
	return t.carry(tid, info.Signal())
}

// carry resumes a thread with a signal, which the kernel finds blocked and queues again, and waits for the carrier.
func (t *Tracer) carry(tid TID, signal unix.Signal) error {
	mask, err := tid.SignalMask()
	if err == nil {
		err = tid.Raise(carrier)
	}
	if err == nil {
		err = tid.SetSignalMask(^SignalSet(0).With(carrier))
	}
	in := injector{tracer: t, tid: tid, requeue: signal}
	for err == nil {
		var event Event
		event, err = in.nextStop(tid.Continue)
		if event.Kind != Signalled {
			continue
		}
		if event.Signal == carrier {
			return errors.Join(err, tid.SetSignalMask(mask))
		}
		in.requeue = event.Signal
	}
	return err
}
