package native

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// Release ends the engine's control, and removes all that it put in the process. If the
// process has ended instead, the error wraps ESRCH and NextStop says how.
func (p *Process) Release() (inferior.Handover, error) {
	if err := p.Pause(); err != nil {
		return inferior.Handover{}, err
	}
	if !p.group.ended && (p.image.parent == nil || p.image.parent.group.ended) {
		p.image.space.strip()
	}
	if err := p.leaveKernel(); err != nil {
		return inferior.Handover{}, err
	}
	if p.group.ended {
		return inferior.Handover{}, fmt.Errorf("process %d has ended: %w", p.group.pid, unix.ESRCH)
	}
	err := errors.Join(p.protector.removeGuards(), p.keeper.restoreForRelease())
	handover := inferior.Handover{PID: p.group.pid, Launched: p.group.launched, SharesMemory: p.image.vforked}
	if p.image.parent != nil {
		handover.Parent = p.image.parent
	}
	for _, t := range p.group.living {
		err = errors.Join(err, t.tolerateDeath(errors.Join(
			t.flush(), new(hwbp.Slots).Load(t.tid, &t.slots), t.tid.SetOptions(p.group.options()))))
		handover.Threads = append(handover.Threads, p.stops.held(t))
	}
	p.stops.drop(func(pendingStop) bool { return true })
	p.group.sleeps.Close()
	p.image.space.close(p.group.pid)
	p.group.clear()
	p.group.ended = true
	return handover, err
}

// vforkPatience is how long Release waits for the child of a vfork to exec.
const vforkPatience = 2 * time.Second

var errVforking = errors.New("a thread waits for the child of its vfork, which must be resumed or detached first")

// leaveKernel stops every thread outside any system call, but for one that has yet to wait for its vfork.
func (p *Process) leaveKernel() error {
	for giveUp := time.Now().Add(vforkPatience); ; time.Sleep(time.Millisecond) {
		for _, t := range slices.Clone(p.group.living) {
			if t.state == running {
				if err := p.halter.poll(t); err != nil {
					return err
				}
			}
			if t.state == stopped && t.phase != outsideCall && !t.vforking {
				if err := t.tolerateDeath(p.halter.leaveCall(t)); err != nil {
					return err
				}
			}
		}
		if err := p.Pause(); err != nil {
			return err
		}
		if !p.group.any(func(t *thread) bool { return t.state == running || t.phase != outsideCall && !t.vforking }) {
			return nil
		}
		if time.Now().After(giveUp) {
			return errVforking
		}
	}
}

// Kill ends and reaps the process, and any child that the client has not been told of.
func (p *Process) Kill() error {
	for !p.group.ended {
		for _, t := range p.group.living {
			if t.sibling {
				_ = t.tid.Raise(unix.SIGKILL) // fails only if it is gone
			}
		}
		if err := unix.Kill(int(p.group.pid), unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
		for i := range p.stops.pending {
			if child := p.stops.pending[i].Child; child != nil {
				p.stops.pending[i].Child = nil
				_ = p.tracer.Kill(child.PID) // likewise
			}
		}
		p.group.groupExit, p.group.killing = true, true
		if err := p.halter.awaitGroupExit(); err != nil {
			return err
		}
	}
	p.stops.pending = nil
	return nil
}

// Detach lets a process run on untraced, and gives it its Pending signals. A Reported signal
// is dropped, unless the caller has moved it among those.
func Detach(tracer *ptrace.Tracer, handover inferior.Handover) error {
	var err error
	if parent, ok := handover.Parent.(*Process); ok && !parent.group.ended {
		err = parent.lendMemory(handover.PID)
	}
	var killed []ptrace.TID
	for _, held := range handover.Threads {
		if threadErr := detachThread(handover.PID, held); errors.Is(threadErr, unix.ESRCH) {
			killed = append(killed, held.TID)
		} else {
			err = errors.Join(err, threadErr)
		}
	}
	// Its parent cannot reap a process until its tracer has reaped every thread that it still
	// traces. The leader cannot be waited for, since it may outlive the rest or be replaced by an exec.
	for _, tid := range killed {
		if tid != handover.PID && inProcess(handover.PID, tid) {
			_, waitErr := tracer.WaitFor(tid)
			err = errors.Join(err, waitErr)
		}
	}
	return err
}

// lendMemory takes the breakpoints out for a vfork's child that is about to run untraced.
func (p *Process) lendMemory(child ptrace.TID) error {
	if len(p.image.space.sites) > 0 {
		if err := p.halter.halt((*thread).mayRunCode); err != nil {
			return err
		}
	}
	for _, t := range p.group.living {
		if t.vforking && t.lastChild == child {
			p.image.space.uninsertAll()
			p.group.vforkParents = append(p.group.vforkParents, t)
		}
	}
	return nil
}

func detachThread(pid ptrace.TID, held inferior.HeldThread) error {
	if held.Call != nil {
		var signals ptrace.SignalSet
		for _, info := range held.Pending {
			signals = signals.With(info.Signal())
		}
		if err := held.Call.Leave(held.TID, signals); err != nil {
			return err
		}
	}
	pending, signal := held.Pending, unix.Signal(0)
	if len(pending) > 0 {
		if kind, err := held.TID.StopKind(); err == nil && kind == ptrace.Signalled && held.TID.SetSiginfo(&pending[0]) == nil {
			pending, signal = pending[1:], pending[0].Signal()
		}
	}
	for i := range pending {
		if err := held.TID.Requeue(pid, &pending[i]); err != nil {
			return err
		}
	}
	return held.TID.Detach(signal)
}
