package full

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// check says why a stopped process cannot be recorded, or returns nil. It changes nothing.
func check(process inferior.Handover) error {
	if process.SharesMemory {
		return recorder.ErrInVfork
	}
	for _, held := range process.Threads {
		regs, err := held.TID.Registers()
		if err != nil {
			return err
		}
		kind, err := held.TID.StopKind()
		switch {
		case err != nil:
			return err
		case regs.Is32Bit():
			return unrecordable("is 32-bit")
		case held.TID.HasShadowStack():
			return unrecordable("has a shadow stack")
		case kind == ptrace.Vforked:
			return recorder.ErrInVfork
		case kind == ptrace.Exiting:
			return unrecordable("is exiting")
		}
	}
	dir := fmt.Sprintf("/proc/%d/", process.Threads[0].TID)
	if filters(dir) > filters("/proc/self/") {
		return unrecordable("restricts its own system calls (seccomp)")
	}
	own, _ := os.Readlink(dir + "ns/pid") // both are empty without namespaces
	if children, _ := os.Readlink(dir + "ns/pid_for_children"); own != children {
		return unrecordable("has changed the namespace of its children")
	}
	return nil
}

func filters(dir string) uint64 {
	status, _ := os.ReadFile(dir + "status") // counts as none
	return max(pages.Number(string(status), "Seccomp_filters:"), min(pages.Number(string(status), "Seccomp:"), 1))
}

// adopt takes control of a process, without changing it yet.
func adopt(tracer *ptrace.Tracer, process inferior.Handover, config Config, points *cpu.Points) (*live, error) {
	l := &live{
		config: config, tracer: tracer, pid: process.PID, launched: process.Launched, halted: true,
		tasks: map[ptrace.TID]*liveThread{}, lane: codecache.NoSlot,
	}
	if l.Points, l.Space = points, new(space.Space); config.Chaos {
		l.chaos = rand.New(rand.NewPCG(config.ChaosSeed, 0))
	}
	var err error
	if l.Memory, err = ptrace.OpenMemory(process.Threads[0].TID); err != nil {
		return nil, err
	}
	for _, held := range process.Threads {
		if err := l.adoptThread(held); err != nil {
			l.Memory.Close()
			return nil, err
		}
	}
	first, err := l.MakeCurrent(l.order[0].TID, nil)
	l.Task = &l.tasks[first.ID].Task
	return l, err
}

func (l *live) adoptThread(held inferior.HeldThread) error {
	task := cpu.Task{Tracer: l.tracer, TID: held.TID}
	kind, err := held.TID.StopKind()
	for err == nil && kind >= ptrace.Forked { // it is inside a call that has done its work
		var stop cpu.Stop
		if err = held.TID.ContinueToSyscall(0); err == nil {
			stop, err = task.Wait()
		}
		kind = stop.Event.Kind
	}
	regs, regsErr := held.TID.Registers()
	if err := errors.Join(err, regsErr, held.TID.SetOptions(recordedOptions)); err != nil {
		return err
	}
	ptrace.RetryInterrupted(&regs)
	interrupted, result := ptrace.WillRestart(&regs), regs.Rax
	if interrupted {
		regs.Rip, regs.Rax = regs.Rip-ptrace.SyscallLen, regs.OrigRax
	}
	t := l.addTask(held.TID, regs)
	t.Signals, t.reported, t.Injectable = slices.Clone(held.Pending), held.Reported, kind == ptrace.Signalled
	if interrupted {
		regs, _ = l.ThreadRegisters(t.TID)
		t.call, t.passed = l.newCall(regs, eventlog.Syscall, 0), true
		t.call.interrupted = syscalls.Errno(result)
	}
	return nil
}

// recordedOptions end even an attached program with the stub. Left alone in translated code, its
// threads would share one scratch area, and could compute anything before they crashed.
const recordedOptions = ptrace.Options | unix.PTRACE_O_EXITKILL

// begin puts the recorder into the process, and starts the history.
func (l *live) begin() error {
	maps, err := procfs.Maps(l.Current)
	if err != nil {
		return err
	}
	gate, err := procfs.FindSyscall(maps, l.Memory, false)
	if err := errors.Join(err, l.readTrapAction()); err != nil {
		return err
	}
	if pages.OwnRoom() < history.ArenaAddresses {
		return fmt.Errorf("backstep has less than %d MiB of address space left; raise ulimit -v", history.ArenaAddresses>>20)
	}
	vdso := findVDSO(maps, l.Memory)
	arena, err := history.CreateArena(l.Task, l.Memory, gate, history.PlaceArena(maps), vdso)
	if err != nil {
		return err
	}
	l.Cache = arena.Cache
	l.vdsoReturn, l.lane = vdso.Return, l.Cache.Slots.Take()
	l.history = history.New(l.tracer, l.pid, arena, l.config.History)
	l.history.Files.Room = l.config.History / 4
	l.configure(l.settings)
	for _, t := range l.order {
		if err := l.unregisterRseq(t); err != nil {
			return err
		}
	}
	if err := l.beginHistory(); err != nil {
		return err
	}
	for _, t := range l.order {
		l.continueInterrupted(t)
	}
	return nil
}

// continueInterrupted readies a call that was under way before recording. It begins afresh
// unless the kernel's note of it, which has the time left, can be used as it is.
func (l *live) continueInterrupted(t *liveThread) {
	c := t.call
	if c == nil {
		return
	}
	if c.Kind != syscalls.Plain || !c.Blocks {
		t.call = nil
		return
	}
	if len(l.order) > 1 {
		l.accompany(c)
	}
	if c.moved != nil && c.interrupted == syscalls.RestartFromBlock {
		c.interrupted = syscalls.RestartUnlessHandled
	}
}

// unregisterRseq stops the kernel from writing the CPU number, and from moving the pc, behind our back.
func (l *live) unregisterRseq(t *liveThread) error {
	rseq, err := t.TID.Rseq()
	if err != nil || rseq.Area == 0 {
		return nil // a kernel that cannot tell is older than the libraries that register
	}
	const unregister, criticalSectionAt = 1, 8
	if section := arch.Addr(l.Word(rseq.Area + criticalSectionAt)); section != 0 {
		regs, _ := l.ThreadRegisters(t.TID)
		if arch.Span(arch.Addr(l.Word(section+8)), l.Word(section+16)).Contains(regs.PC()) {
			regs.Rip = l.Word(section + 24) // its abort handler, as on any preemption
			l.SetThreadRegisters(t.TID, regs)
		}
	}
	if _, err := t.Syscall(l.Cache.SyscallAddr(), unix.SYS_RSEQ, uint64(rseq.Area), uint64(rseq.Size), unregister, uint64(rseq.Signature)); err != nil {
		return fmt.Errorf("suspend restartable sequences: %w", err)
	}
	t.rseq, l.keepsRseq = rseq, true
	return nil
}

func (t *liveThread) registerRseq(gate arch.Addr) error {
	if t.rseq.Area == 0 {
		return nil
	}
	_, err := t.Syscall(gate, unix.SYS_RSEQ, uint64(t.rseq.Area), uint64(t.rseq.Size), 0, uint64(t.rseq.Signature))
	return err
}

// release takes the recorder out of the process, none of whose threads runs.
func (l *live) release() (inferior.Handover, error) {
	handover := inferior.Handover{PID: l.pid, Launched: l.launched}
	var err error
	for _, t := range slices.Clone(l.order) {
		if t.freeChildren(); t.phase == parked && t.call != nil && t.call.done && l.mayHaveCrowdedOut(t.call) != "" {
			t.call = nil
		} else if t.phase == parked && t.call != nil && t.call.done {
			l.finishUnlogged(t)
		} else if t.phase == parked && t.call != nil && t.call.unsettled {
			l.deliverOutputs(t.call, syscalls.Written(t.call.buffers, syscalls.Failure(t.call.interrupted)))
		}
	}
	if l.history != nil {
		l.history.Clones.KillAll()
		err = errors.Join(err, l.removeTraces())
	}
	for _, t := range l.order {
		held, threadErr := l.releaseThread(t)
		handover.Threads, err = append(handover.Threads, held), errors.Join(err, threadErr)
	}
	return handover, err
}

// finishUnlogged gives a thread the outcome of a call that history will never have.
func (l *live) finishUnlogged(t *liveThread) {
	c := t.call
	event := eventlog.Header{Kind: c.kind, Result: c.result, Extra: codecache.CallExtra(c.kind, &c.regs, l.vdsoReturn)}
	if !l.deliverOutputs(c, syscalls.Written(c.buffers, c.result)) {
		event.Result = syscalls.Failure(unix.EFAULT)
	}
	regs := c.regs
	codecache.FinishCall(&regs, &event)
	l.SetThreadRegisters(t.TID, c.actual(regs))
	if t.call = nil; c.birth.child != 0 && c.birth.has(unix.CLONE_THREAD) {
		if regs, err := c.birth.child.Registers(); err == nil {
			l.addTask(c.birth.child, regs)
		}
	}
}

// removeTraces undoes begin. A thread inside vfork can make no call, so a process with no
// other keeps the cache's memory, unused.
func (l *live) removeTraces() error {
	var err error
	var worker *liveThread
	for _, t := range l.order {
		if t.phase == parked {
			worker, err = t, errors.Join(err, t.registerRseq(l.Cache.SyscallAddr()))
		}
	}
	if worker == nil {
		return nil
	}
	if requests := l.history.Clones.Reaping(); len(requests) > 0 {
		_, reapErr := worker.Inject(l.Cache, requests)
		err = errors.Join(err, reapErr)
	}
	if l.trapIgnored {
		err = errors.Join(err, l.ignoreTrap(&worker.Task))
	}
	maps, mapsErr := procfs.Maps(worker.TID)
	maps = slices.DeleteFunc(maps, func(m procfs.Mapping) bool { return m.Overlaps(l.Cache.Range()) })
	gate, gateErr := procfs.FindSyscall(maps, l.Memory, false)
	if err := errors.Join(mapsErr, gateErr); err != nil {
		return err
	}
	l.gate = gate
	return errors.Join(err, history.UnmapArena(&worker.Task, gate, l.Cache.Range().Start))
}

func (l *live) releaseThread(t *liveThread) (inferior.HeldThread, error) {
	held := inferior.HeldThread{TID: t.TID, Reported: t.reported, Pending: t.Signals}
	if t.phase == inVfork {
		return held, l.awaitVforkDone(t)
	}
	if t.phase != parked {
		return held, t.ClearDebugRegisters()
	}
	if slices.ContainsFunc(t.stops, func(stop inferior.Stop) bool { return stop.Reason == inferior.Signalled }) {
		held.Reported, held.Pending = nil, append(held.Pending, *t.reported)
	}
	if c := t.call; c != nil && c.moved != nil && c.interrupted == syscalls.RestartFromBlock {
		c.interrupted = syscalls.RestartUnlessHandled
	}
	regs, err := l.ThreadRegisters(t.TID)
	regs = l.kernelView(t, regs)
	// The kernel restarts a call only from within its signal handling.
	err = errors.Join(err, t.ClearDebugRegisters(), t.RestoreMask(), t.TID.SetRegisters(&regs))
	if err == nil && !t.Injectable {
		err = t.StopInKernel(0)
	}
	for _, info := range []*ptrace.Siginfo{t.deliver, t.blockedTrap} {
		if info != nil {
			held.Pending = append(held.Pending, *info)
		}
	}
	if err == nil && !t.Injectable && (held.Reported != nil || len(held.Pending) > 0) && l.gate != 0 {
		_, err = l.tracer.Syscall(t.TID, l.gate, unix.SYS_GETPID) // for the stop that it ends in
		t.Injectable = true
	}
	if err == nil && t.Injectable && held.Reported != nil {
		err = t.TID.SetSiginfo(held.Reported)
	}
	return held, err
}

// awaitVforkDone stops a thread whose vfork child still has its memory, which takes until the child lets go.
func (l *live) awaitVforkDone(t *liveThread) error {
	_, err := t.Wait()
	return errors.Join(err, t.ClearDebugRegisters())
}

// close frees what the stub holds for the process.
func (l *live) close() {
	if l.history != nil {
		l.history.Close()
		l.history = nil
	}
	l.Memory.Close()
}
