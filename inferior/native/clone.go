package native

import (
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// cloneHandler follows the making of threads and processes.
type cloneHandler struct {
	tracer   *ptrace.Tracer
	group    *threadGroup
	image    *image
	stops    *stopQueue
	settings *inferior.Settings
	owner    inferior.Process // only handed on, as the Parent of a vfork's child
}

// cloned follows the making of a thread or a process. The kind of event does not tell which:
// the kernel picks it by the child's exit signal.
func (h *cloneHandler) cloned(t *thread, kind ptrace.EventKind) error {
	tid, err := t.tid.EventTID()
	if err != nil {
		return err
	}
	if now, err := t.tid.StopKind(); err != nil || now != kind { // then tid is an exit status
		return errKilled
	}
	t.lastChild = tid
	if alive, err := h.awaitBirth(tid); !alive {
		return err
	}
	_ = t.giveOwnMask(tid) // fails only if it has been killed
	sharesMemory := h.sharesMemory(t.callRegisters(), kind)
	if sharesMemory && kind != ptrace.Vforked {
		h.threadBorn(t, tid)
		return nil
	}
	t.callsToWatch = likelyCalls
	child := &inferior.Handover{PID: tid, Threads: []inferior.HeldThread{{TID: tid}}, Launched: h.group.launched}
	_ = tid.SetOptions(h.group.options()) // fails only if it has been killed
	if sharesMemory {
		child.SharesMemory, child.Parent = true, h.owner
	} else if t.closedFork != forkingWithoutTraps {
		h.stripChild(tid)
	}
	if kind != ptrace.Vforked {
		h.stops.add(t, inferior.Stop{Reason: inferior.Forked, Child: child})
		return nil
	}
	h.stops.add(t, inferior.Stop{Reason: inferior.Vforked, Child: child})
	t.vforkExtraRegisters, err = t.tid.ExtraRegisters()
	return err
}

func (h *cloneHandler) awaitBirth(tid ptrace.TID) (alive bool, err error) {
	birth, err := h.tracer.WaitForBirth(tid)
	if birth.Kind == ptrace.Exiting {
		_ = tid.Continue(0) // killed at birth
		return false, nil
	}
	return err == nil && !birth.Gone(), err
}

func (h *cloneHandler) stripChild(tid ptrace.TID) {
	switch memory, err := ptrace.OpenMemory(tid); {
	case err == nil:
		h.image.space.stripCopy(memory)
		memory.Close()
	case errors.Is(err, unix.EACCES):
		_ = h.image.space.stripClosedCopy(h.tracer, tid) // there is no other way
	}
}

// freeOrphan lets go of a child whose creator was killed before it could tell of it.
// The call's result, at the creator's exit stop, is all that names the child.
func (h *cloneHandler) freeOrphan(t *thread, regs *arch.Registers) error {
	child := ptrace.TID(regs.SyscallResult())
	if currentCall(regs).Kind != syscalls.Clones || child <= 0 || child == t.lastChild ||
		inProcess(h.group.pid, child) || !procfs.InOurPIDNamespace(t.tid) {
		return nil
	}
	if alive, err := h.awaitBirth(child); !alive {
		return err
	}
	if h.group.killing {
		return h.tracer.Kill(child)
	}
	h.stripChild(child)
	return Detach(h.tracer, inferior.Handover{PID: child, Threads: []inferior.HeldThread{{TID: child}}})
}

func (h *cloneHandler) sharesMemory(regs *arch.Registers, kind ptrace.EventKind) bool {
	call := currentCall(regs)
	if call.Name != "clone" && call.Name != "clone3" {
		return kind == ptrace.Vforked
	}
	return h.image.cloneFlags(call, restart.Args(regs))&unix.CLONE_VM != 0
}

// cloneFlags returns 0 for a call that has none.
func (m *image) cloneFlags(call syscalls.Call, args syscalls.Args) uint64 {
	switch call.Name {
	case "clone":
		return args[0]
	case "clone3":
		var field [8]byte
		_, _ = m.space.memory.Read(arch.Addr(args[0]), field[:]) // or the call fails too
		return binary.LittleEndian.Uint64(field[:])
	}
	return 0
}

func (h *cloneHandler) threadBorn(creator *thread, tid ptrace.TID) {
	t := h.group.add(&thread{tid: tid})
	t.sibling = !inProcess(h.group.pid, tid)
	if stops := h.settings.StopsAtClone; stops != nil && stops(creator.tid) {
		h.stops.add(creator, inferior.Stop{Reason: inferior.Cloned, Born: tid})
		return
	}
	t.resumed = true
	h.group.ready = append(h.group.ready, t)
	if h.settings.ThreadEvents {
		h.stops.add(t, inferior.Stop{Reason: inferior.ThreadCreated})
	}
}

// reclaimMemory follows the end of a thread's vfork.
func (h *cloneHandler) reclaimMemory(t *thread) {
	if i := slices.Index(h.group.vforkParents, t); i >= 0 {
		h.group.vforkParents = slices.Delete(h.group.vforkParents, i, i+1)
		if len(h.group.vforkParents) == 0 {
			h.image.space.reinsertAll()
			h.group.ready = append(h.group.ready, h.group.living...)
		}
	}
}
