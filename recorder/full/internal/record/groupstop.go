//go:build amd64

package record

import (
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
)

// A group stop is no event: to the history it is only time that passes. cpu.Task delivers its
// signal on arrival, and then no task runs until every one has heard of SIGCONT.

// keepStopped reports whether the process is in a group stop, and if so has each task that could run join it.
func (a *addressSpace) keepStopped() (bool, error) {
	if a.tracer.AnyStopped() && slices.ContainsFunc(a.tasks, a.inGroupStop) {
		if len(a.sharers) > 0 {
			return true, unrecordable("shares its memory with a child, and only one of the two has been stopped")
		}
		for _, t := range a.tasks {
			if err := a.joinGroupStop(t); err != nil {
				return true, err
			}
		}
	}
	return a.index.find(isListening, func(*task) bool { return true }) != nil, nil
}

func (a *addressSpace) inGroupStop(t *task) bool { return a.tracer.StoppedBy(t.TID) != 0 }

func (a *addressSpace) joinGroupStop(t *task) error {
	if !t.isRunnable() {
		return nil
	}
	if !t.TID.AtGroupStop() {
		if err := t.StopInKernel(0); err != nil || !t.TID.AtGroupStop() {
			return err
		}
	}
	t.phase = groupStopped
	t.call.groupStopped()
	return t.listen()
}

// leaveAfterGroupStop takes a task out of the translated code in which it was stopped, and ends the call that the stop cut short.
func (l *runLoop) leaveAfterGroupStop(t *task, stop cpu.Stop) error {
	host, err := t.TID.Registers()
	if err := errors.Join(err, l.executor.leave(t, stop)); err != nil {
		return err
	}
	if host.SyscallNumber() >= 0 {
		t.call.groupStopped()
	}
	return nil
}

// listen leaves a task that is at a group stop there. Its next event follows SIGCONT, or an interrupt.
func (t *task) listen() error {
	t.listening = true
	t.reindex()
	return t.TID.Listen()
}
