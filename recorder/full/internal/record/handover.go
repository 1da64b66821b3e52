//go:build amd64

package record

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/library"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// recordedOptions end even an attached program with the stub. Left alone in translated code, its
// threads would share one scratch area, and could compute anything before they crashed.
const recordedOptions = cpu.Options

// adoptProcess takes control of a stopped process, without changing it yet.
func adoptProcess(tracer *ptrace.Tracer, process inferior.Handover, points *cpu.Points) (*addressSpace, error) {
	memory, err := ptrace.OpenMemory(process.Threads[0].TID)
	if errors.Is(err, unix.EACCES) { // install refuses it, and it can be released
		memory, err = ptrace.NoMemory(err), nil
	}
	if err != nil {
		return nil, err
	}
	a := &addressSpace{tracer: tracer, pid: process.PID, launched: process.Launched, byID: map[ptrace.TID]*task{}, nameFiles: map[int32]bool{}}
	a.epoch, a.filtered = clock.ReadPair(), map[uint64]bool{}
	a.Memory, a.Points, a.Space = memory, points, new(space.Space)
	for _, held := range process.Threads {
		if err := adoptThread(a, held); err != nil {
			memory.Close()
			return nil, err
		}
	}
	return a, a.makeCurrent(a.tasks[0])
}

func adoptThread(a *addressSpace, held inferior.HeldThread) error {
	waiter := cpu.Task{Tracer: a.tracer, TID: held.TID}
	kind, err := held.TID.StopKind()
	for err == nil && kind >= ptrace.Forked { // it is inside a call that has done its work
		if err := held.TID.ContinueToSyscall(0); err != nil {
			return err
		}
		var stop cpu.Stop
		stop, err = waiter.Wait()
		kind = stop.Event.Kind
	}
	regs, regsErr := held.TID.Registers()
	if err := errors.Join(err, regsErr, held.TID.SetOptions(recordedOptions)); err != nil {
		return err
	}
	followed := held.Call != nil && !held.Call.Finished()
	interrupted, result := followed || ptrace.WillRestart(&regs), regs.Rax
	if interrupted {
		regs.Rip, regs.Rax = regs.Rip-arch.SyscallLen, regs.OrigRax
	}
	t := a.addTask(held.TID, regs)
	t.Signals, t.reported = slices.Clone(held.Pending), held.Reported
	t.Injectable = kind == ptrace.Signalled
	if interrupted && string(a.ReadSome(arch.Span(regs.PC(), arch.SyscallLen))) == int80 { // it begins afresh
		return nil
	}
	if interrupted {
		t.call, t.passed = newCall(a, t, withoutKernelState(regs), eventlog.Syscall, 0), true
		t.call.interrupted, t.call.began = syscalls.Errno(result), held.CallBegan
	}
	if followed {
		t.call.takeOver(held.Call)
	}
	return nil
}

// handover puts the recorder into a process, and takes it out again. No task may be running.
type handover struct {
	*addressSpace
	client      *client
	checkpoints *checkpointer
	signals     *signalRecorder
	rseq        *rseqEmulator
	library     *library.Library // or nil
}

// install gives the process a code cache, and starts a history of at most bound bytes. After an error it can be released.
func (h *handover) install(bound uint64) error {
	maps, err := procfs.Maps(h.Current)
	if err != nil {
		return err
	}
	gate, err := procfs.FindSyscall(maps, h.Memory, false)
	if err := errors.Join(err, h.signals.readActions()); err != nil {
		return err
	}
	sandbox := sandboxTracker{h.addressSpace}
	for _, t := range h.tasks {
		if err := sandbox.adopt(t); err != nil {
			return err
		}
	}
	if pages.OwnRoom() < history.ArenaAddresses {
		return fmt.Errorf("backstep has less than %d MiB of address space left; raise ulimit -v", history.ArenaAddresses>>20)
	}
	h.vdso, h.hasVsyscalls = findVDSO(maps, h.Memory), mappingAt(maps, vsyscallPage.Start).Len() > 0
	arena, err := history.CreateArena(h.Task, h.Memory, gate, history.PlaceArena(maps), h.vdso)
	if err != nil {
		return err
	}
	h.Cache = arena.Cache
	h.Cache.Calls.LoadRules(h.client.catches)
	sandbox.restrictCalls()
	h.reads.inspectAll(h.addressSpace)
	h.history = history.New(h.tracer, h.pid, arena, bound)
	h.history.Files.Room = bound / 4
	h.checkpoints.budget.pool.join(h.history, h.checkpoints.dropReplay)
	h.program = h.describeProgram()
	if h.library != nil {
		finish := h.Cache.UseShelf(h.library.Shelf(h.libraryKey()))
		defer finish()
	}
	if err := checkUnmappedRings(h.addressSpace); err != nil {
		return err
	}
	for _, t := range h.tasks {
		h.noteAttributes(t)
		if err := h.rseq.suspend(h.addressSpace, t); err != nil {
			return err
		}
	}
	if err := h.checkpoints.beginHistory(false); err != nil {
		return err
	}
	for _, t := range h.tasks {
		h.continueInterrupted(t)
	}
	return nil
}

func (h *handover) libraryKey() library.Program {
	const atBase, atEntry = 7, 9
	auxv := procfs.ParseAuxv(h.program.auxv, false)
	return library.Program{
		Executable: h.program.Executable, Entry: arch.Addr(auxv[atEntry]), Loader: arch.Addr(auxv[atBase]), Arena: h.Cache.Range().Start,
		Randomized: procfs.IsRandomized(h.Current),
	}
}

// continueInterrupted readies a call that was under way before recording. It begins afresh
// unless the kernel's note of it, which has the time left, can be used as it is.
func (h *handover) continueInterrupted(t *task) {
	c := t.call
	if c == nil || c.Kind != syscalls.Plain || !c.Blocks && c.moved() == 0 {
		t.call = nil
		return
	}
	c.exclusive = !c.Blocks
	if c.Blocks && h.holdsBackOutput() {
		redirectToScratch(h.addressSpace, t, c)
	}
	if c.scratch != nil && !c.divertSleep(h.addressSpace, t) {
		c.dropRestartBlock(h.addressSpace, t)
	}
}

// release leaves the process as it would be had it run natively to the present.
func (h *handover) release() (inferior.Handover, error) {
	for _, t := range slices.Clone(h.tasks) {
		detachChildren(t)
		if t.phase == departed {
			h.removeTask(t)
		}
		if t.isStopped() && t.call != nil {
			t.call.restoreSleep(h.addressSpace, t)
		}
		if t.isStopped() && t.hasCallToSettle() {
			h.settleUnlogged(t)
		}
	}
	var err error
	if h.history != nil {
		if !h.historyParted {
			h.history.Clones.KillAll()
		}
		err = h.uninstall()
	}
	process := inferior.Handover{PID: h.pid, Launched: h.launched}
	for _, t := range slices.Clone(h.tasks) {
		held, threadErr := h.releaseTask(t)
		if t.sharer != nil {
			err = errors.Join(err, h.detachSharer(t, held, threadErr))
			continue
		}
		process.Threads = append(process.Threads, held)
		err = errors.Join(err, threadErr)
	}
	return process, err
}

// detachChildren lets those of a task's children go that the client will now never hear of.
func detachChildren(t *task) {
	stops := slices.Clone(t.stops)
	if t.call != nil && t.call.birth.stop != nil {
		stops = append(stops, *t.call.birth.stop)
	}
	for _, stop := range stops {
		if child := stop.Child; child != nil { // these fail only if it has been killed
			for _, info := range child.Threads[0].Pending {
				_ = child.PID.Requeue(child.PID, &info)
			}
			_ = child.PID.Detach(0)
		}
	}
}

// settleUnlogged gives a task the outcome of a call that history will never have.
func (h *handover) settleUnlogged(t *task) {
	c := t.call
	if !c.done {
		copyOutputs(h.addressSpace, c, c.resultSoFar())
		return
	}
	t.call = nil
	if crowdedOut(h.addressSpace, c) != "" {
		return // it is made again
	}
	result := c.result
	if !copyOutputs(h.addressSpace, c, result) {
		result = syscalls.Failure(unix.EFAULT)
	}
	_, regs := c.finish(&eventlog.Header{Kind: c.kind}, result, h.vdso.Return)
	h.SetThreadRegisters(t.TID, regs)
	if c.birth.madeThread() {
		if regs, err := c.birth.child.Registers(); err == nil {
			child := h.addTask(c.birth.child, regs)
			if c.birth.makesSharer() {
				h.addSharer(child, c)
			}
		}
	}
}

// uninstall undoes install. A task inside vfork can make no call, so a process with no
// other keeps the code cache's memory, unused.
func (h *handover) uninstall() error {
	var err error
	var worker *task
	for _, t := range h.tasks {
		if t.isStopped() && (t.sharer == nil || worker == nil && !t.isKilled()) {
			worker = t
			err = errors.Join(err, registerRseq(&t.Task, t.rseq, h.Cache.SyscallAddr()))
		}
	}
	if worker == nil {
		return nil
	}
	if requests := h.history.Clones.Reaping(); len(requests) > 0 {
		_, reapErr := worker.Inject(h.Cache, requests)
		err = errors.Join(err, reapErr)
	}
	err = errors.Join(err, h.signals.restoreTrapAction(worker))
	maps, mapsErr := procfs.Maps(worker.TID)
	maps = slices.DeleteFunc(maps, func(m procfs.Mapping) bool { return m.Overlaps(h.Cache.Range()) })
	gate, gateErr := procfs.FindSyscall(maps, h.Memory, false)
	if err := errors.Join(mapsErr, gateErr); err != nil {
		return err
	}
	return errors.Join(err, history.UnmapArena(&worker.Task, gate, h.Cache.Range().Start))
}

// releaseTask gives the kernel a task's own registers and mask, and the caller its signals.
func (h *handover) releaseTask(t *task) (inferior.HeldThread, error) {
	held := inferior.HeldThread{TID: t.TID, Reported: t.reported, Pending: t.Signals}
	var err error
	if t.phase == inVfork { // it stops only once its child lets go of the memory
		_, err = t.Wait()
	}
	if !t.isStopped() {
		return held, errors.Join(err, t.ClearDebugRegisters())
	}
	if t.hasSignalStop() {
		held.Reported, held.Pending = nil, append(held.Pending, *t.reported)
	}
	if t.call != nil && t.call.scratch != nil {
		t.call.dropRestartBlock(h.addressSpace, t)
	}
	if c := t.call; c != nil && c.kind == eventlog.Syscall && c.i386 == nil {
		c.avoidRestartCall(h.addressSpace, t)
		held.Call = c.rest
	}
	regs, err := h.ThreadRegisters(t.TID)
	regs = kernelView(t.call, regs)
	err = errors.Join(err, t.ClearDebugRegisters(), t.RestoreMask(), t.TID.SetRegisters(&regs))
	if err == nil && !t.Injectable { // the kernel restarts a call only from within its signal handling
		err = t.StopInKernel(0)
	}
	for _, info := range []*ptrace.Siginfo{t.deliver, t.blockedTrap} {
		if info != nil {
			held.Pending = append(held.Pending, *info)
		}
	}
	hasSignals := held.Reported != nil || len(held.Pending) > 0
	if err == nil && !t.Injectable && hasSignals {
		err = h.tracer.StopAtSignal(t.TID)
		t.Injectable = true
	}
	if err == nil && t.Injectable && held.Reported != nil {
		err = t.TID.SetSiginfo(held.Reported)
	}
	return held, err
}
