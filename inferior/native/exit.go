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

// exiting follows a thread's exit stop.
func (p *Process) exiting(t *thread) error {
	regs, regsErr := t.tid.Registers()
	status, statusErr := t.tid.ExitStatus()
	// A seccomp filter can kill one thread, by SIGSYS. Whatever else ends a thread ends them all.
	alone := t.guest || status.Signal == unix.SIGSYS || currentCall(&regs).Kind == syscalls.ExitsThread && status.Kind == ptrace.Exited
	if errors.Join(regsErr, statusErr) == nil && !alone {
		p.doomed = true
	}
	err := p.freeOrphan(t, &regs)
	// A leader that has exited cannot be detached from, and must not take the rest with it when we go.
	_ = errors.Join(t.tid.SetOptions(ptrace.Options), t.tid.Continue(0)) // fails only if it has been killed meanwhile
	p.bury(t, status)
	return err
}

// bury takes a thread from among the living.
func (p *Process) bury(t *thread, status ptrace.Event) {
	if t.state == dying {
		return
	}
	t.state = dying
	p.living = slices.DeleteFunc(p.living, func(other *thread) bool { return other == t })
	p.clearWay(t)
	p.guards.release(t)
	p.reclaimMemory(t)
	p.dropStops(func(stop keptStop) bool { return stop.thread == t })
	if !p.anyThread(func(other *thread) bool { return !other.guest }) {
		p.doomed = true
	}
	if p.doomed {
		return
	}
	if p.settings.ThreadEvents {
		p.keepForProcess(inferior.Stop{Reason: inferior.ThreadExited, TID: t.tid, Code: status.Code})
	}
	if t.resumed && !p.anyThread(func(other *thread) bool { return other.resumed }) {
		p.keepForProcess(inferior.Stop{Reason: inferior.NoneResumed, TID: t.tid})
	}
}

// reaped follows a thread's death. The leader's is reported last, and ends the process.
func (p *Process) reaped(t *thread, event ptrace.Event) error {
	if event.TID != p.pid {
		if t == nil {
			return nil
		}
		p.bury(t, event)
		delete(p.threads, t.tid)
		for _, other := range p.threads {
			if !other.guest {
				return nil
			}
		}
		// The leader had exited before we came, and may be no tracee of ours.
		if leader, err := p.tracer.PollFor(p.pid); err == nil && leader.Gone() {
			event = leader
		}
	}
	err := p.abandonSpace()
	p.over = true
	stop := inferior.Stop{Reason: inferior.Exited, TID: p.pid, Code: event.Code, Signal: event.Signal}
	if event.Kind == ptrace.Killed {
		stop.Reason = inferior.Killed
	}
	p.keepForProcess(stop)
	return err
}

// execed follows an exec, whose thread has taken the leader's id.
func (p *Process) execed(t *thread) error {
	if t != nil && t.guest {
		p.bury(t, ptrace.Event{})
		delete(p.threads, t.tid)
		return t.tolerateDeath(t.tid.Detach(0))
	}
	var deliver []ptrace.Siginfo
	if former, err := p.pid.EventTID(); err == nil && p.threads[former] != nil {
		deliver = p.threads[former].deliver
	}
	if err := p.abandonSpace(); err != nil {
		return err
	}
	t = p.addThread(p.pid)
	t.arrive(ptrace.Execed)
	t.deliver = deliver
	if err := p.openSpace(p.pid); err != nil {
		return t.tolerateDeath(err)
	}
	path, _ := procfs.Executable(p.pid) // fails only if it has been killed
	p.keep(t, inferior.Stop{Reason: inferior.Execed, Path: path})
	return nil
}

// abandonSpace forgets the threads and the memory, at an exit or an exec. Guests live on, untraced.
func (p *Process) abandonSpace() error {
	guests := newProcess(p.tracer, 0, p.launched)
	guests.space, guests.guards = p.space, p.guards
	for _, t := range p.living {
		if t.guest {
			guests.pid, guests.threads[t.tid], guests.living = t.tid, t, append(guests.living, t)
		} else {
			p.clearWay(t)
			t.state = dying
		}
	}
	p.dropStops(func(stop keptStop) bool { return stop.Reason != inferior.ThreadExited })
	p.threads, p.living, p.ready, p.lenders, p.solo, p.parent = map[ptrace.TID]*thread{}, nil, nil, nil, nil, nil
	p.vforked = false
	p.watch, p.guards, p.doomed = watchSet{}, guardSet{}, false
	if len(guests.living) == 0 {
		p.space.close()
		return nil
	}
	handover, err := guests.Release()
	if err == nil {
		err = Detach(p.tracer, handover)
	}
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

// Kill ends and reaps the process, and any child that the client has not been told of.
func (p *Process) Kill() error {
	for !p.over {
		for _, t := range p.living {
			if t.guest {
				_ = t.tid.Raise(unix.SIGKILL) // fails only if it is gone
			}
		}
		if err := unix.Kill(int(p.pid), unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
		for i := range p.stops {
			if child := p.stops[i].Child; child != nil {
				p.stops[i].Child = nil
				_ = p.tracer.Kill(child.PID) // likewise
			}
		}
		p.doomed, p.killing = true, true
		if err := p.awaitDoom(); err != nil {
			return err
		}
	}
	p.stops = nil
	return nil
}
