//go:build amd64

package record

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// syscallRecorder runs the calls that translated code does not log by itself. A call is begun,
// issued to the kernel (again after each interruption), and settled, which logs it.
type syscallRecorder struct {
	*addressSpace
	log         *eventWriter
	client      *client
	scheduler   *scheduler
	files       *fileTracker
	writes      *writeRecorder
	audits      *auditor
	mappings    *mappingTracker
	checkpoints *checkpointer
	signals     *signalRecorder
	threads     *threadRecorder
	rseq        *rseqEmulator
	fallbacks   *fallbacks
	sandbox     sandboxTracker
}

// begin starts the system call or vDSO function at the pc of the current task.
func (r *syscallRecorder) begin(t *task, c *call) error {
	if c.kind == eventlog.Syscall && !t.announced && r.client.catches(c.number) {
		t.announced = true
		r.client.report(t, inferior.Stop{Reason: inferior.SyscallEntry, Syscall: int(int32(c.number))})
		return nil
	}
	if request, ok := c.TraceRequest(c.args); ok && r.client.settings.TraceRequests && !t.announced && !t.action.Step {
		t.announced = true
		r.client.report(t, inferior.Stop{Reason: inferior.TraceRequested, Request: request})
		return nil
	}
	if r.member.groupInTurns() && r.endsTurns(c) {
		r.member.group.endTurns()
	}
	if err := r.lookAround(c); err != nil {
		return err
	}
	if err := r.sandbox.judge(t, c); err != nil {
		return err
	}
	if hidesProgram(c) {
		return r.stopBefore("changes its user or stops being dumpable, which needs backstep to have CAP_SYS_PTRACE")
	}
	switch c.Kind {
	case syscalls.Unsupported:
		return r.stopBefore(c.Why)
	case syscalls.Refused:
		if emulated := c.number == unix.SYS_RSEQ && r.rseq.inUse; !emulated && !r.fallbacks.exists(c) {
			return r.stopBefore(c.Why)
		}
		c.done, c.result = true, syscalls.Failure(unix.ENOSYS)
		if c.number == unix.SYS_RSEQ && r.rseq.emulate(t, c.args) {
			c.result = 0
		}
		t.call = c
		return nil
	case syscalls.ExitsThread, syscalls.ExitsProcess:
		return r.threads.exit(t, c)
	}
	if c.Kind == syscalls.Execs {
		r.noteExec()
	}
	if c.mayEndProgram() || c.Kind == syscalls.Opaque {
		r.log.sink.writeDigest()
	}
	if err := r.prepare(t, c); err != nil {
		return err
	}
	t.call = c
	return r.issue(t)
}

// audit first rules out the mapped files as the cause of what it may find.
func (r *syscallRecorder) audit() error {
	if !r.audits.begins() {
		return nil
	}
	if err := r.checkpoints.checkFiles(allFiles); err != nil {
		return err
	}
	return r.checkpoints.restartOnBreak(r.audits.audit())
}

// lookAround finds what other processes have written, before a call puts it out of sight.
func (r *syscallRecorder) lookAround(c *call) error {
	ends := c.Kind == syscalls.ExitsProcess || c.Kind == syscalls.Execs || c.Kind == syscalls.ExitsThread && len(r.tasks) == 1
	r.audits.listen()
	if c.Kind == syscalls.Opens || c.Name == "truncate" {
		space.AwaitCopies()
	}
	if ends || c.Blocks {
		if err := r.audit(); err != nil {
			return err
		}
	}
	if ends {
		return errors.Join(r.checkpoints.checkFiles(everyByte), r.writes.prepare(c), r.log.logExternalWrites())
	}
	for _, lost := range r.mappings.unmaps(c) {
		if err := errors.Join(r.checkpoints.restartOnBreak(r.files.changes.checkWithin(lost)), r.log.sweep(lost)); err != nil {
			return err
		}
	}
	return errors.Join(r.checkpoints.checkFiles(dataFiles), r.writes.prepare(c))
}

// prepare readies a call for the kernel, or gives a reason why it cannot be recorded.
func (r *syscallRecorder) prepare(t *task, c *call) (err error) {
	switch {
	case c.locksAll():
		c.done = true
		c.result, err = r.mappings.lockAll(t, c.args[0])
	case c.Name == "vmsplice" && !c.sandbox.denied:
		err = r.mappings.prepareVmsplice(t, c)
	default:
		err = r.sandbox.prepare(t, c)
	}
	if err != nil {
		return err
	}
	c.exclusive, c.watched = !c.Blocks, r.Remember(cpu.Everything)
	c.readInputs(r.addressSpace, false)
	if c.Blocks && r.holdsBackOutput() {
		redirectToScratch(r.addressSpace, t, c)
	}
	if len(r.overstaying) > 0 && (c.Kind == syscalls.Compared || c.Kind == syscalls.Clones) {
		r.runs++ // a fork hides which pages a sleeper that wakes meanwhile has written
	}
	switch c.Kind {
	case syscalls.Compared:
		c.reference, err = newReference(r.addressSpace)
	case syscalls.Clones:
		err = r.threads.prepareClone(t, c)
	case syscalls.Maps:
		err = r.mappings.prepare(c)
	}
	r.files.locked = r.files.locked || c.locksFile()
	r.files.watching = r.files.watching || c.watchesOpens()
	return err
}

// issue hands a task's call to the kernel. The task stays stopped if a signal comes first, or has just stopped the process.
func (r *syscallRecorder) issue(t *task) error {
	if err := r.signals.showTrap(t); err != nil {
		return err
	}
	regs := t.call.kernelRegisters(r.addressSpace, t)
	if t.call.done || r.inGroupStop(t) {
		return nil
	}
	if err := r.sandbox.exempt(t, &regs); err != nil {
		return err
	}
	installs := t.call.sandbox.installs.Restricts()
	if installs {
		r.sandbox.protectCalls(t.call.sandbox.installs)
	}
	if started, err := t.startCall(regs); err != nil || !started {
		return errors.Join(err, r.sandbox.enforce(t))
	}
	t.phase = inKernel
	if installs { // no other call may be issued until it is known which policy judges it
		stop, err := t.Wait()
		if err != nil {
			return err
		}
		return r.kernelStop(t, stop)
	}
	if t.call.exclusive {
		r.scheduler.setRunning(t)
		r.tracer.Expect(t.TID)
	}
	return nil
}

// reissue is issue for a call since whose preparation other tasks, or the user, may have acted.
func (r *syscallRecorder) reissue(t *task) (err error) {
	c := t.call
	c.watched = r.Remember(cpu.Everything)
	if c.reference != nil || c.Kind == syscalls.Compared {
		c.reference.discard()
		c.reference, err = newReference(r.addressSpace)
	}
	if err != nil {
		return err
	}
	return r.issue(t)
}

// kernelStop takes a stop of a task that is in a call that the stub has issued.
func (r *syscallRecorder) kernelStop(t *task, stop cpu.Stop) error {
	switch stop.Event.Kind {
	case ptrace.Cloned, ptrace.Forked, ptrace.Vforked:
		return r.threads.born(t, stop.Event.Kind)
	case ptrace.SyscallStop:
	default:
		return t.TID.ContinueToSyscall(0)
	}
	t.phase = stopped
	if r.scheduler.running == t {
		r.scheduler.running = nil
	}
	regs, err := t.TID.Registers()
	if err != nil {
		return err
	}
	if t.call.triesFirst && t.throttle.maskedUntil == 0 {
		if err := t.RestoreMask(); err != nil {
			return err
		}
	}
	t.call.after = regs
	t.call.returned(r.addressSpace, t, regs.Rax, r.client.halted)
	if r.client.halted {
		r.endOverstay(t)
	}
	switch uint32(t.call.number) { // these matter before anything is next forked or mapped
	case unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_PERSONALITY:
		r.noteAttributes(t)
	}
	return errors.Join(t.vectors.fill(t.TID), r.sandbox.returned(t))
}

// slotStop takes the stop of a task whose call, in a syscall slot, outlasted its turn.
func (r *syscallRecorder) slotStop(t *task, stop cpu.Stop) error {
	t.phase = stopped
	host, err := t.HostRegisters(stop)
	_, t.open.Performed = r.Cache.Slots.InGate(host.PC())
	t.open.Result = host.Rax
	err = errors.Join(err, t.FixFPU(r.Cache), t.vectors.fill(t.TID))
	r.adopt(t, t.open)
	r.Cache.Slots.Release(t.slot)
	t.recalled = false
	return err
}

// adopt takes over a call that translated code began. One that has not reached the kernel will begin again.
func (r *syscallRecorder) adopt(t *task, open codecache.OpenCall) {
	t.passed, t.needsStub = true, true
	if !open.Performed {
		return
	}
	c := newCall(r.addressSpace, t, open.Guest.Regs, open.Kind, open.Number)
	t.call = c
	c.readInputs(r.addressSpace, true)
	c.redirected, c.exclusive = open.Buffer != 0 || len(c.buffers) == 0, !c.Blocks
	if c.Blocks {
		c.entered = open.Entered
	}
	c.returned(r.addressSpace, t, open.Result, r.client.halted || t.recalled)
	if open.Buffer == 0 || len(c.buffers) == 0 {
		return
	}
	result := c.result
	if !c.done {
		result = c.resultSoFar()
	}
	if syscalls.Errno(result) == 0 || c.buffers[0].Fill == syscalls.Revents {
		c.slotOutput = slices.Clone(r.Cache.Bytes(arch.Span(open.Buffer, c.written(result)[0].Len())))
	}
	if c.done {
		return
	}
	redirectToScratch(r.addressSpace, t, c) // it goes on without the slot's buffer
	c.dropRestartBlock(r.addressSpace, t)
	if c.scratch != nil {
		c.scratch.takeOutput(r.addressSpace, c.buffers[0], c.slotOutput)
		c.slotOutput = nil
	}
}

// settle logs the end of the current task's call, or what it wrote before it was interrupted.
func (r *syscallRecorder) settle(t *task) error {
	c := t.call
	if c.done {
		return r.complete(t)
	}
	c.unsettled = false
	record, _, err := r.withOutputs(r.log.edit(), c, c.resultSoFar())
	c.stored = c.moved()
	if errors.As(err, new(historyBreak)) {
		return nil // the break is found again when the call ends
	}
	return errors.Join(err, r.log.commitEdit(record))
}

// withOutputs makes what a call wrote visible, and adds it to a record. It returns the
// call's result, which is EFAULT if the program's buffer has gone.
func (r *syscallRecorder) withOutputs(record eventlog.Record, c *call, result uint64) (eventlog.Record, uint64, error) {
	written := c.written(result)
	if !copyOutputs(r.addressSpace, c, result) && c.done {
		result = syscalls.Failure(unix.EFAULT)
	}
	record = r.log.withMemory(record, r.pastReadOnlyEdges(written)...)
	if c.reference == nil {
		return record, result, nil
	}
	record, err := r.mappings.withLayout(record, c.reference)
	if err == nil {
		record, err = r.mappings.withDiscards(record, c.reference)
	}
	if err != nil {
		return record, result, err
	}
	changed, err := c.reference.changes(r.addressSpace, c)
	for _, page := range changed {
		if r.writable(page) {
			record = r.log.withMemory(record, page)
		} else { // it was writable for a while
			record = r.log.withForcedWrite(record, page)
		}
	}
	return record, result, err
}

// complete logs the current task's call, which has ended, and moves the task past it.
func (r *syscallRecorder) complete(t *task) error {
	c := t.call
	if lack := crowdedOut(r.addressSpace, c); lack != "" {
		r.dropCall(t) // it is made again, natively
		return crowded{unrecordable(fmt.Sprintf("has reached its limit on %s, of which recording takes a part", lack))}
	}
	r.writes.learn(c)
	if err := r.checkpoints.checkFiles(dataFiles); err != nil {
		return err
	}
	sound := r.soundUntil()
	if c.redirected { // what other tasks wrote meanwhile has been reported
		c.watched = r.Remember(cpu.Everything)
	}
	record, result, err := r.withOutputs(r.log.event(c.kind, eventlog.Simple|eventlog.AtExit), c, c.result)
	derived, actual := c.finish(record.Header(), result, r.vdso.Return)
	record = r.withSurroundings(c.withNotes(r.addressSpace, record), t, c)
	if err == nil {
		record, err = r.withConsequences(record, t, c)
	}
	if err == nil {
		record = r.writes.withWrites(record, c)
	}
	r.Guest.Regs = derived
	if actual != derived {
		record = r.log.withRegisters(record, t.TID, actual)
	}
	r.dropCall(t)
	t.moved()
	switch {
	case err != nil:
	case c.breaksHistory():
		err = errOverstayed
	default:
		err = r.log.commit(record)
	}
	if err := r.checkpoints.restartOnBreak(brokenSince(sound, err)); err != nil {
		return err
	}
	r.reportReturn(t, c)
	return r.followUp(t, c)
}

// withConsequences adds what a call did beyond writing to its buffers.
func (r *syscallRecorder) withConsequences(record eventlog.Record, t *task, c *call) (eventlog.Record, error) {
	switch {
	case c.Kind == syscalls.SetsState:
		return r.log.withXState(record, t)
	case c.Kind == syscalls.Maps:
		r.keyed.follow(c)
		r.noteGuardPages(c)
		return r.mappings.withChanges(record, c)
	case len(r.sharers) > 0 && slices.Contains(killCalls, c.number):
		return r.threads.withKilled(record)
	case c.birth.madeThread():
		return r.threads.withThread(record, t, c.birth.child)
	case c.Kind == syscalls.Opaque && syscalls.Errno(c.result) == 0:
		return record, historyBreak(c.Why)
	}
	return record, nil
}

func (r *syscallRecorder) reportReturn(t *task, c *call) {
	access := r.Changed(c.watched)
	caught := c.kind == eventlog.Syscall && r.client.catches(c.number)
	if c.birth.stop != nil {
		r.client.report(t, *c.birth.stop)
	}
	if caught || c.birth.stop != nil { // the client may ask for it at the stop before
		r.client.report(t, inferior.Stop{Reason: inferior.SyscallReturn, Syscall: int(int32(c.number))})
	}
	r.client.finishStep(t, r.Guest.Regs.PC(), access)
}

// followUp tells the other parts of a call that has been logged.
func (r *syscallRecorder) followUp(t *task, c *call) error {
	r.audits.noteCall(c)
	if t.sharer != nil {
		t.sharer.noteCall(c)
	}
	if err := r.files.changes.sweepIfCheap(); err != nil {
		return err
	}
	r.scheduler.noteCall(t, c, &r.index, r.Guest.Tick)
	r.reads.follow(r.addressSpace, c)
	switch {
	case c.number == unix.SYS_RT_SIGACTION && c.args[1] != 0:
		return r.signals.readActions()
	case c.Kind == syscalls.Maps:
		r.mappings.unmapped.releaseUnmapped()
	case c.number == unix.SYS_RT_SIGRETURN:
		resumed, _ := r.ResumedInterruption()
		t.passed = resumed.Passed
		t.throttle.noteSigreturn(r.Guest.Tick)
	case c.number == unix.SYS_RT_SIGPROCMASK:
		t.throttle.unblockedAt = r.Guest.Regs.PC()
	}
	return nil
}
