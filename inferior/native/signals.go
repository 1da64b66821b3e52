package native

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

// acceptSignal takes the client's verdict on the signal that it was told of.
func (t *thread) acceptSignal(signal unix.Signal) {
	switch {
	case signal == 0:
	case t.reported != nil && t.reported.Signal() == signal:
		t.deliver = append(t.deliver, *t.reported)
	default:
		t.deliver = append(t.deliver, ptrace.NewSiginfo(signal))
	}
	t.reported = nil
}

// signalDue reports whether the thread is to be given a signal when it next starts. One that is
// passing a breakpoint does that first, or it would hit it again on return from the handler.
func (t *thread) signalDue() bool {
	return len(t.deliver) > 0 && t.stepOverAt == 0 && t.displaced == nil
}

// nextSignal returns the signal to resume the thread with. A stop delivers one at most, and
// some stops none, so the rest are raised again and put right when they come back.
func (t *thread) nextSignal() (signal unix.Signal, err error) {
	if !t.signalDue() {
		return 0, nil
	}
	due := t.deliver
	t.deliver = nil
	if t.atSignal {
		signal, err = due[0].Signal(), t.tid.SetSiginfo(&due[0])
		due = due[1:]
	}
	for _, info := range due {
		if err == nil {
			err = t.tid.Raise(info.Signal())
			t.raised = append(t.raised, info)
		}
	}
	return signal, err
}

// recognizeRaised recognises a signal that nextSignal raised, and puts the original first in line.
func (t *thread) recognizeRaised(info *ptrace.Siginfo) bool {
	i := slices.IndexFunc(t.raised, func(original ptrace.Siginfo) bool { return original.Signal() == info.Signal() })
	if i < 0 || info.Code() != ptrace.CodeThreadKill || int(info.Sender()) != os.Getpid() {
		return false
	}
	t.deliver = slices.Insert(t.deliver, 0, t.raised[i])
	t.raised = slices.Delete(t.raised, i, i+1)
	return true
}
