package native

import (
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// passJobSignal delivers a signal of job control's at once, if no handler runs for it, and reports whether it has.
// To wait for the end of a step, or to raise it again, would change the order of stops and continuations.
func (t *thread) passJobSignal(info *ptrace.Siginfo) (bool, error) {
	signal, ok := procfs.JobSignal(t.tid, info)
	if !ok {
		return false, nil
	}
	if err := t.tid.Interrupt(); err != nil {
		return true, err
	}
	return true, t.start(freely, signal)
}

// stayStopped leaves a thread in its process's group stop until SIGCONT. One that has been moved
// since it joined that is only sent back, and comes here again.
func (t *thread) stayStopped() error {
	if t.regsValid && t.retrying() {
		t.retry.rest.GroupStopped()
		t.showRetry()
	}
	if err := t.flush(); err != nil {
		return err
	}
	var err error
	if t.tid.AtGroupStop() {
		err = t.tid.Listen()
	} else {
		err = t.tid.Restop(0)
	}
	t.state, t.mode, t.regsValid = running, freely, false
	return err
}

// survivesFault reports whether the next signal is a fault that cannot end the process while it is traced.
func (g *threadGroup) survivesFault(t *thread) bool {
	if g.mortal || !t.signalDue() || !t.deliver[0].IsFault() {
		return false
	}
	status, err := procfs.ReadStatus(t.tid)
	g.mortal = err == nil && !status.NamespaceInit
	return status.Survives(&t.deliver[0])
}
