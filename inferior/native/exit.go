package native

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// exitHandler follows the end of threads, of the process, and of its image.
type exitHandler struct {
	tracer   *ptrace.Tracer
	group    *threadGroup
	image    *image
	stops    *stopQueue
	settings *inferior.Settings
	clones   *cloneHandler
}

// exiting follows a thread's exit stop.
func (h *exitHandler) exiting(t *thread) error {
	regs, regsErr := t.tid.Registers()
	regs = *t.tid.CallRegisters(&regs)
	status, statusErr := t.tid.ExitStatus()
	// A seccomp filter can kill one thread, by SIGSYS. Whatever else ends a thread ends them all.
	alone := t.sibling || status.Signal == unix.SIGSYS || currentCall(&regs).Kind == syscalls.ExitsThread && status.Kind == ptrace.Exited
	if errors.Join(regsErr, statusErr) == nil && !alone {
		h.group.groupExit = true
	}
	err := h.clones.freeOrphan(t, &regs)
	// A leader that has exited cannot be detached from, and must not take the rest with it when we go.
	_ = errors.Join(t.tid.SetOptions(ptrace.Options), t.tid.Continue(0)) // fails only if it has been killed meanwhile
	h.markExited(t, status)
	return err
}

// markExited takes a thread from among the living.
func (h *exitHandler) markExited(t *thread, status ptrace.Event) {
	if t.state == dying {
		return
	}
	t.state = dying
	h.group.living = slices.DeleteFunc(h.group.living, func(other *thread) bool { return other == t })
	h.group.endExclusive(t)
	h.image.space.endRun(t)
	h.image.guards.release(t)
	h.clones.reclaimMemory(t)
	h.stops.drop(func(stop pendingStop) bool { return stop.thread == t })
	if !h.group.any(func(other *thread) bool { return !other.sibling }) {
		h.group.groupExit = true
	}
	if h.group.groupExit {
		return
	}
	if h.settings.ThreadEvents {
		h.stops.addForProcess(inferior.Stop{Reason: inferior.ThreadExited, TID: t.tid, Code: status.Code})
	}
	if t.resumed && !h.group.any(func(other *thread) bool { return other.resumed }) {
		h.stops.addForProcess(inferior.Stop{Reason: inferior.NoneResumed, TID: t.tid})
	}
}

// reaped follows a thread's death. The leader's is reported last, and ends the process.
func (h *exitHandler) reaped(t *thread, event ptrace.Event) error {
	if event.TID != h.group.pid {
		if t == nil {
			return nil
		}
		h.markExited(t, event)
		delete(h.group.threads, t.tid)
		for _, other := range h.group.threads {
			if !other.sibling {
				return nil
			}
		}
		// The leader had exited before we came, and may be no tracee of ours.
		if leader, err := h.tracer.PollFor(h.group.pid); err == nil && leader.Gone() {
			event = leader
		}
	}
	err := h.abandonSpace()
	h.group.ended = true
	stop := inferior.Stop{Reason: inferior.Exited, TID: h.group.pid, Code: event.Code, Signal: event.Signal}
	if event.Kind == ptrace.Killed {
		stop.Reason = inferior.Killed
	}
	h.stops.addForProcess(stop)
	return err
}

// execed follows an exec, whose thread has taken the leader's id.
func (h *exitHandler) execed(t *thread) error {
	if t != nil && t.sibling {
		h.markExited(t, ptrace.Event{})
		delete(h.group.threads, t.tid)
		return t.tolerateDeath(t.tid.Detach(0))
	}
	var deliver []ptrace.Siginfo
	if former, err := h.group.pid.EventTID(); err == nil && h.group.threads[former] != nil {
		deliver = h.group.threads[former].deliver
	}
	if err := h.abandonSpace(); err != nil {
		return err
	}
	t = h.group.add(&thread{tid: h.group.pid})
	t.arrive(ptrace.Execed)
	t.deliver = deliver
	if err := h.image.openSpace(h.group.pid); err != nil {
		return t.tolerateDeath(err)
	}
	path, _ := procfs.Executable(h.group.pid) // fails only if it has been killed
	h.stops.add(t, inferior.Stop{Reason: inferior.Execed, Path: path})
	return nil
}

// abandonSpace forgets the threads and the memory, at an exit or an exec. Siblings live on, untraced.
func (h *exitHandler) abandonSpace() error {
	siblings := newProcess(h.tracer, 0, h.group.launched)
	siblings.image.space, siblings.image.guards = h.image.space, h.image.guards
	for _, t := range h.group.living {
		if t.sibling {
			siblings.group.pid = t.tid
			siblings.group.add(t)
			h.image.space.memory.Share(t.tid)
		} else {
			h.image.space.endRun(t)
			t.state = dying
		}
	}
	h.stops.drop(func(stop pendingStop) bool { return stop.Reason != inferior.ThreadExited })
	*h.image = image{space: h.image.space}
	h.group.clear()
	if len(siblings.group.living) == 0 {
		h.image.space.close(h.group.pid)
		return nil
	}
	h.image.space.memory.Unshare(h.group.pid)
	handover, err := siblings.Release()
	if err == nil {
		err = Detach(h.tracer, handover)
	}
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}
