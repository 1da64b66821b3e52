package native

import (
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// cloned follows the making of a thread or a process. The kind of event does not tell which:
// the kernel picks it by the child's exit signal.
func (p *Process) cloned(t *thread, kind ptrace.EventKind) error {
	tid, err := t.tid.EventTID()
	if err != nil {
		return err
	}
	if now, err := t.tid.StopKind(); err != nil || now != kind { // then tid is an exit status
		return errKilled
	}
	t.lastChild = tid
	if alive, err := p.awaitBirth(tid); !alive {
		return err
	}
	sharesMemory := p.sharesMemory(&t.regs, kind)
	if sharesMemory && kind != ptrace.Vforked {
		p.threadBorn(t, tid)
		return nil
	}
	child := &inferior.Handover{PID: tid, Threads: []inferior.HeldThread{{TID: tid}}, Launched: p.launched}
	_ = tid.SetOptions(p.options()) // fails only if it has been killed
	if sharesMemory {
		child.SharesMemory, child.Parent = true, p
	} else {
		p.stripChild(tid)
	}
	if kind != ptrace.Vforked {
		p.keep(t, inferior.Stop{Reason: inferior.Forked, Child: child})
		return nil
	}
	p.keep(t, inferior.Stop{Reason: inferior.Vforked, Child: child})
	t.vforkXState, err = t.tid.XState()
	return err
}

func (p *Process) awaitBirth(tid ptrace.TID) (alive bool, err error) {
	birth, err := p.tracer.WaitForBirth(tid)
	if birth.Kind == ptrace.Exiting {
		_ = tid.Continue(0) // killed at birth
		return false, nil
	}
	return err == nil && !birth.Gone(), err
}

func (p *Process) stripChild(tid ptrace.TID) {
	if memory, err := ptrace.OpenMemory(tid); err == nil { // or it has been killed, or is closed to us
		p.space.stripCopy(memory)
		memory.Close()
	}
}

// freeOrphan lets go of a child whose creator was killed before it could tell of it.
// The call's result, at the creator's exit stop, is all that names the child.
func (p *Process) freeOrphan(t *thread, regs *arch.Registers) error {
	child := ptrace.TID(int32(regs.Rax))
	if currentCall(regs).Kind != syscalls.Clones || child <= 0 || child == t.lastChild ||
		inProcess(p.pid, child) || !procfs.InOurPIDNamespace(t.tid) {
		return nil
	}
	if alive, err := p.awaitBirth(child); !alive {
		return err
	}
	if p.killing {
		return p.tracer.Kill(child)
	}
	p.stripChild(child)
	return Detach(p.tracer, inferior.Handover{PID: child, Threads: []inferior.HeldThread{{TID: child}}})
}

func (p *Process) sharesMemory(regs *arch.Registers, kind ptrace.EventKind) bool {
	flags := *regs.SyscallArg(0)
	switch currentCall(regs).Name {
	case "clone":
	case "clone3":
		var field [8]byte
		_, _ = p.space.memory.Read(arch.Addr(flags), field[:]) // the kernel has just read it
		flags = binary.LittleEndian.Uint64(field[:])
	default:
		return kind == ptrace.Vforked
	}
	return flags&unix.CLONE_VM != 0
}

func (p *Process) threadBorn(creator *thread, tid ptrace.TID) {
	t := p.addThread(tid)
	t.guest = !inProcess(p.pid, tid)
	if stops := p.settings.StopsAtClone; stops != nil && stops(creator.tid) {
		p.keep(creator, inferior.Stop{Reason: inferior.Cloned, Born: tid})
		return
	}
	t.resumed = true
	p.ready = append(p.ready, t)
	if p.settings.ThreadEvents {
		p.keep(t, inferior.Stop{Reason: inferior.ThreadCreated})
	}
}

// lendMemory takes the breakpoints out for a vfork's child that is about to run untraced.
func (p *Process) lendMemory(child ptrace.TID) error {
	if len(p.space.sites) > 0 {
		if err := p.halt((*thread).mayRunCode); err != nil {
			return err
		}
	}
	for _, t := range p.living {
		if t.vforking && t.lastChild == child {
			p.space.vacate()
			p.lenders = append(p.lenders, t)
		}
	}
	return nil
}

// wouldMissBreakpoints reports whether a thread must wait for the memory to be given back.
func (p *Process) wouldMissBreakpoints(t *thread) bool {
	return len(p.lenders) > 0 && len(p.space.sites) > 0 && !t.vforking
}

// reclaimMemory follows the end of a thread's vfork.
func (p *Process) reclaimMemory(t *thread) {
	if i := slices.Index(p.lenders, t); i >= 0 {
		if p.lenders = slices.Delete(p.lenders, i, i+1); len(p.lenders) == 0 {
			p.space.occupy()
			p.ready = append(p.ready, p.living...)
		}
	}
}

var errVforking = errors.New("a thread waits for the child of its vfork, which must be resumed or detached first")
