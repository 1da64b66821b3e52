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

// vforkPatience is how long Release waits for the child of a vfork to exec.
const vforkPatience = 2 * time.Second

// Release ends the engine's control, and removes all that it put in the process. If the
// process has ended instead, the error wraps ESRCH and NextStop says how.
func (p *Process) Release() (inferior.Handover, error) {
	if err := p.Pause(); err != nil {
		return inferior.Handover{}, err
	}
	if !p.over && (p.parent == nil || p.parent.over) {
		p.space.strip()
	}
	if err := p.leaveKernel(); err != nil {
		return inferior.Handover{}, err
	}
	if p.over {
		return inferior.Handover{}, fmt.Errorf("process %d has ended: %w", p.pid, unix.ESRCH)
	}
	err := p.removeGuards()
	handover := inferior.Handover{PID: p.pid, Launched: p.launched, SharesMemory: p.vforked}
	if p.parent != nil {
		handover.Parent = p.parent
	}
	for _, t := range p.living {
		err = errors.Join(err, t.tolerateDeath(errors.Join(
			t.flush(), new(hwbp.Slots).Load(t.tid, &t.slots), t.tid.SetOptions(p.options()))))
		handover.Threads = append(handover.Threads, p.held(t))
	}
	p.dropStops(func(keptStop) bool { return true })
	p.space.close()
	p.over, p.threads, p.living, p.ready = true, nil, nil, nil
	return handover, err
}

// leaveKernel stops every thread outside any system call, but for one that has yet to wait for its vfork.
func (p *Process) leaveKernel() error {
	for giveUp := time.Now().Add(vforkPatience); ; time.Sleep(time.Millisecond) {
		for _, t := range slices.Clone(p.living) {
			if t.state == running {
				if event, err := p.tracer.PollFor(t.tid); err == nil && event.Kind != ptrace.Woken {
					if err := p.absorb(event); err != nil {
						return err
					}
				}
			}
			if t.state == stopped && t.phase != outsideCall && !t.vforking {
				if err := t.tolerateDeath(p.leaveCall(t)); err != nil {
					return err
				}
			}
		}
		if err := p.Pause(); err != nil {
			return err
		}
		if !p.anyThread(func(t *thread) bool { return t.state == running || t.phase != outsideCall && !t.vforking }) {
			return nil
		}
		if time.Now().After(giveUp) {
			return errVforking
		}
	}
}

func (p *Process) removeGuards() error {
	if !p.guards.anyClosed(everywhere) {
		return nil
	}
	helper, err := p.helperThread()
	if err != nil {
		return err
	}
	p.guards.watch(nil)
	return helper.tolerateDeath(p.settleGuards(helper))
}

func (p *Process) held(t *thread) inferior.HeldThread {
	held := inferior.HeldThread{TID: t.tid, Reported: t.reported, Pending: t.deliver}
	for _, stop := range p.stops {
		if stop.thread == t && stop.info != nil {
			held.Pending = append(held.Pending, *stop.info)
		}
	}
	return held
}

// Detach lets a process run on untraced, and gives it its Pending signals. A Reported signal
// is dropped, unless the caller has moved it among those.
func Detach(tracer *ptrace.Tracer, handover inferior.Handover) error {
	var err error
	if parent, ok := handover.Parent.(*Process); ok && !parent.over {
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

func detachThread(pid ptrace.TID, held inferior.HeldThread) error {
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
