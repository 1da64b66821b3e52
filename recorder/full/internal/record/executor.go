//go:build amd64

package record

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

const (
	// A range is stepped this far before it is worth finding its exits.
	stepsBeforeRunning = 8
	maxRangeSize       = 64 << 10
)

// executor runs the current task's instructions: as translated code, or one at a time in the stub's care.
type executor struct {
	*addressSpace
	log       *eventWriter
	client    *client
	scheduler *scheduler
	budget    *budget
	changes   *changeFinder
	calls     *syscallRecorder
	following *following
	past      Past
	enteredAt recorder.Tick
	timed     timedRun
	slot      codecache.Slot // for the blocking calls of the task that runs translated code
}

// run moves on a stopped task that has no call, signal or breakpoint to see to first.
func (e *executor) run(t *task) error {
	if e.member.behindGroup() || len(e.intruded) > 0 {
		return e.log.commit(e.log.edit())
	}
	e.member.ran, e.member.unsettled = true, e.member.inTurns
	if t.passed || t.needsStub || t.announced || e.Guest.Repeats > 0 || e.scheduler.stepsSingly(e.Guest.Tick) {
		return e.step(t)
	}
	if !t.action.Step {
		return e.enter(t)
	}
	if exits, ok := e.rangeExits(t); ok {
		return e.enter(t, exits...)
	}
	return e.step(t)
}

// rangeExits returns where to stop a task that can run through the range that it is stepping in.
func (e *executor) rangeExits(t *task) ([]arch.Addr, bool) {
	span, pc := t.action.Range, e.Guest.Regs.PC()
	if t.stepped < stepsBeforeRunning || span.Len() > maxRangeSize || !e.HoldsFixedCode(span) {
		return nil, false
	}
	outside, inside := x86.RangeExits(e.ReadSome(arch.Span(span.Start, span.Len()+x86.MaxLen)), span, pc, x86.Mode64)
	return append(outside, inside...), !slices.Contains(inside, pc)
}

// enter sets the task running in translated code. Its next stop is for leave.
func (e *executor) enter(t *task, stopsAt ...arch.Addr) error {
	e.ClaimCache()
	if e.CheckLevel != codecache.CheckNothing && !e.Cache.Translated(e.Guest.Regs.PC()) {
		if err := e.log.logExternalCode(); err != nil {
			return err
		}
	}
	if e.slot == codecache.NoSlot { // the first time, or all were taken
		e.slot = e.Cache.Slots.Take()
	}
	mode, slot, limit := codecache.CallsRecorded, e.slot, e.scheduler.sliceEnd
	if e.Points.Watching() || e.log.paranoid || t.blockedTrap != nil || e.changes.wantsCalls(e.calls.audits) { // the stub has to see what calls write, or to put that back first
		mode = codecache.CallsExit
	}
	if t.policy.Strict { // rdtsc faults
		mode = codecache.CallsExit
	}
	if t.throttle.maskedUntil != 0 { // a call that waits must be woken by the signal
		limit, slot = min(limit, t.throttle.maskedUntil), codecache.NoSlot
	}
	contended := e.index.contend(t)
	if contended || e.watchesSleeper() || e.member.awaitsTurn() { // nothing would tell the stub that it waits, or wakes that
		slot = codecache.NoSlot
	}
	e.Cache.Slots.Use(slot, e.holdsBackOutput(), e.checkedSlotTargets())
	seesFutexes := e.client.catches(unix.SYS_FUTEX) || e.filtered[unix.SYS_FUTEX] || e.watchesSleeper()
	e.Cache.Calls.Allow(unix.SYS_FUTEX, !seesFutexes && e.index.find(mayStarve, (*task).starves) == nil)
	seesMask := e.client.catches(unix.SYS_RT_SIGPROCMASK) || e.filtered[unix.SYS_RT_SIGPROCMASK]
	e.Cache.Calls.Allow(unix.SYS_RT_SIGPROCMASK, !seesMask && len(e.tasks) == 1) // another task could get a turn during the call
	e.calls.writes.limitCalls()
	e.Cache.Calls.SetThread(t.TID)
	e.Cache.Calls.Start(mode, nil)
	e.startLoads(!e.Points.Watching() && !e.log.paranoid && !t.policy.Strict)
	e.enteredAt = e.Guest.Tick
	e.Cache.Traces.Allow(!e.Points.Watching())
	if e.timed.begin(e.needsNoLimit(t), e.Cache) {
		limit = codecache.Unlimited
	}
	e.changes.noteRun()
	if err := e.Enter(max(limit, e.Guest.Tick), stopsAt...); err != nil {
		return err
	}
	t.phase = translated
	e.scheduler.setRunning(t)
	if contended {
		e.tracer.Expect(t.TID)
	}
	e.ServeMisses()
	if e.timed.on {
		e.following.attend()
	}
	return nil
}

// closeSlot makes the running task trap when it next enters or leaves a blocking call. It reports whether it is in one.
func (e *executor) closeSlot() bool { return e.Cache.Slots.Close(e.slot) }

// preempt ends the turn of the task in translated code, if that is in a blocking call. It keeps its slot.
func (e *executor) preempt(t *task) error {
	if !e.closeSlot() {
		return nil
	}
	open, err := e.LeaveInCall()
	if err != nil {
		return err
	}
	t.phase, t.slot, t.open = inSlot, e.slot, open
	e.slot = e.Cache.Slots.Take()
	return e.endTurn()
}

// endTurn logs the calls that translated code has made.
func (e *executor) endTurn() error {
	e.current().contention.ticks += e.Guest.Tick - e.enteredAt
	e.scheduler.running = nil
	e.budget.worked += time.Since(e.scheduler.since)
	e.PassSamples(e.Current, false)
	records, last := e.Cache.Calls.Take()
	e.followLoads(records)
	e.member.noteAccesses(e.Cache.Loads.TakeCount(), e.Guest.Tick-e.enteredAt)
	return e.log.append(records, last)
}

// passOwnTrap gives a task that has set the trap flag, with popf, the trap of the instruction after that.
// If the task has come to rest right after the popf, the trap is yet to come.
func (e *executor) passOwnTrap(t *task, stop cpu.Stop) {
	pc := e.Guest.Regs.PC()
	if stop.Cause != cpu.Debug || stop.Info.Code() != ptrace.CodeTrapTrace || e.Guest.Regs.Eflags&arch.TrapFlag == 0 {
		return
	}
	if !slices.Equal(e.ReadSome(arch.Span(pc-1, 1)), []byte{byte(x86.OpPopf)}) {
		stop.Info.SetAddr(pc)
		t.Signals = append(t.Signals, stop.Info)
	}
}

// leave takes a stop of the task in translated code.
func (e *executor) leave(t *task, stop cpu.Stop) error {
	before := e.Position()
	e.closeSlot()
	outcome, err := e.Leave(stop)
	t.phase = stopped
	if err := errors.Join(err, e.endTurn()); err != nil {
		return err
	}
	pc, moved := e.Guest.Regs.PC(), e.Position() != before
	if moved {
		t.moved()
		if !isCanonical(pc) {
			return e.takeBackBranch(t)
		}
	}
	e.passOwnTrap(t, stop)
	switch outcome.Exit {
	case codecache.NeedsStub:
		t.needsStub = !e.learnSite()
	case codecache.OutOfTicks:
		e.timed.computed += min(time.Since(e.scheduler.sliceBegan), pollInterval)
		e.scheduler.outOfTicks(&e.index)
	case codecache.MissDirect, codecache.MissIndirect:
		if e.Points.Breaks(pc) { // the stub steps it past this hit, and a probe is to see to the next
			e.Cache.TranslateMiss(pc, outcome.Exit)
		}
	}
	if e.scheduler.sliceEnd == 0 {
		t.spin.noteSliceEnd(&e.Guest.Regs)
	}
	if outcome.Call != nil && outcome.Call.Kind == eventlog.Edit { // it has faulted, with copies that the log lacks
		e.Cache.Loads.Clear()
	}
	if outcome.Call != nil {
		e.calls.adopt(t, *outcome.Call)
	} else if moved || outcome.Access != nil {
		e.client.finishStep(t, pc, outcome.Access)
	}
	return nil
}

// isCanonical reports whether an address is the sign extension of its low 48 bits.
func isCanonical(addr arch.Addr) bool { return int64(addr)<<16>>16 == int64(addr) }

// takeBackBranch undoes a branch to a non-canonical address, as a smashed stack leads to.
// The processor faults at the branch, but translated code notices only at the target, and
// no longer knows where it came from. The history does.
func (e *executor) takeBackBranch(t *task) error {
	branch, err := e.past.StateBefore(e.Position())
	if err != nil {
		return err
	}
	pushed := arch.Range{Start: e.Guest.Regs.SP(), End: max(e.Guest.Regs.SP(), branch.Regs.SP())} // by a call, which replay never makes
	e.Guest = branch
	t.passed, t.needsStub = true, true
	return e.log.commitEdit(e.log.withMemory(e.log.edit(), pushed))
}

// step runs one instruction in the stub's care.
func (e *executor) step(t *task) error {
	if err := e.log.logExternalCode(); err != nil {
		return err
	}
	e.scheduler.chargeExit()
	inst := e.Fetch()
	if inst.Class == codecache.Call {
		e.changes.noteCall()
	}
	switch {
	case string(inst.Code[:inst.Len]) == int80:
		c, err := newI386Call(e.addressSpace, t, e.Guest.Regs)
		if err != nil {
			return err
		}
		return e.calls.begin(t, c)
	case inst.Class == codecache.Unsupported:
		return unrecordable(fmt.Sprintf("runs an instruction that cannot be recorded (% x at %v)", inst.Code[:inst.Len], inst.PC))
	case inst.Opcode == x86.OpInt3 && inst.Class == codecache.Logged && e.client.settings.ClaimTraps:
		return e.claimTrap(t, &inst)
	case inst.Class == codecache.Call && inst.Kind <= eventlog.VDSOCall:
		return e.calls.begin(t, newCall(e.addressSpace, t, e.Guest.Regs, inst.Kind, inst.Number))
	}
	if c, ok := e.vsyscallAt(t); ok {
		return e.calls.begin(t, c)
	}
	e.changes.noteRun()
	repeats := uint64(math.MaxUint64)
	if t.action.Step && !t.action.Range.Contains(inst.PC) {
		repeats = 1
	}
	run := e.Repeat
	if inst.Class == codecache.Logged || inst.Class == codecache.Call || mayAccess(&inst, &e.Guest.Regs, e.Checked) {
		run = e.runLogged
	}
	if inst.StoresX87Pointer() {
		run = e.runLogged
	}
	stepped, err := run(&inst, repeats)
	switch {
	case err != nil || !stepped.Ran:
		return err
	case inst.Class == codecache.Invalid:
		return unrecordable(fmt.Sprintf("runs code that the recorder cannot read, at %v", inst.PC))
	}
	e.Cache.NoteX87(&inst)
	t.moved()
	e.client.finishStep(t, e.Guest.Regs.PC(), stepped.Access)
	return nil
}

// claimTrap reports the program's own int3 as a breakpoint, which clients expect at its last byte.
func (e *executor) claimTrap(t *task, inst *codecache.Instruction) error {
	e.client.report(t, inferior.Stop{Reason: inferior.HitBreakpoint})
	t.claimedTrap = inst.End() - 1
	regs := e.Guest.Regs
	regs.Rip = uint64(inst.End() - 1)
	if regs == e.Guest.Regs {
		return nil
	}
	return e.log.commit(e.log.withRegisters(e.log.edit(), t.TID, regs))
}

// runLogged runs an instruction and logs what it did, for replay to do in its place.
func (e *executor) runLogged(inst *codecache.Instruction, repeats uint64) (cpu.Stepped, error) {
	var flags eventlog.Flags
	if inst.Exits() && e.Guest.Repeats == 0 {
		flags = eventlog.AtExit
	}
	watched, err := e.lookBefore(inst, repeats)
	if err != nil {
		return cpu.Stepped{}, err
	}
	record, before := e.log.event(eventlog.Instruction, flags), e.Guest.Regs
	vectors, err := e.Current.ExtraRegisters()
	if err == nil && inst.StoresX87Pointer() {
		// A core that has run nothing else may still hold a translation's address, though ptrace shows none.
		err = e.Current.SetExtraRegisters(vectors)
	}
	if err != nil {
		return cpu.Stepped{}, err
	}
	stepped, err := e.Repeat(inst, repeats)
	if err != nil || !stepped.Ran {
		return stepped, err
	}
	after := e.Guest.Regs
	if stepped.Access == nil {
		stepped.Access = e.Changed(watched)
	}
	accessed, known := inst.Accesses(nil, &before)
	switch {
	case inst.Repeats():
		accessed = cpu.StringAccesses(inst, &before, before.Rcx-after.Rcx)
	case inst.StoresX87Pointer():
		accessed = []arch.Range{e.restoreX87Pointer(inst, &before)}
	case inst.SavesXState():
		accessed = []arch.Range{arch.Span(inst.Address(&before), uint64(len(vectors)))}
	case !known && !inst.OnlyLoadsWidely():
		accessed = []arch.Range{wideOperand(inst, &before)}
	case inst.Opcode == x86.OpCpuid:
		hideFeatures(&before, &after)
	}
	if e.Space.HasAny(arch.Span(inst.PC, 1), space.VDSO) {
		// At a step in the midst of the vDSO's robust unlock, the kernel clears the pending pointer that rdx has.
		accessed = append(accessed, arch.Span(arch.Addr(before.Rdx), 8))
	}
	record = e.log.withMemory(record, accessed...)
	record = e.log.withRegisters(record, e.Current, after)
	now, err := e.Current.ExtraRegisters()
	if !bytes.Equal(now, vectors) {
		record = record.With(eventlog.ExtraRegisters, arch.Addr(e.Current), now)
	}
	return stepped, errors.Join(err, e.log.commit(record))
}

// lookBefore logs what others have written where an instruction is about to read or overwrite it. It
// returns the watched bytes that the instruction may change by way of another view.
func (e *executor) lookBefore(inst *codecache.Instruction, repeats uint64) (cpu.Watched, error) {
	if len(e.objects.byInode) == 0 {
		return nil, nil
	}
	accessed, known := inst.Accesses(nil, &e.Guest.Regs)
	if inst.Repeats() {
		accessed = cpu.StringAccesses(inst, &e.Guest.Regs, min(repeats, e.Guest.Regs.Rcx))
	} else if !known {
		accessed = []arch.Range{wideOperand(inst, &e.Guest.Regs)}
	}
	var aliases []arch.Range
	for _, r := range accessed {
		aliases = append(aliases, e.aliases(r)...)
	}
	err := e.log.sweep(accessed...)
	return e.Remember(aliases...), err
}

// mayAccess reports whether an instruction that starts with regs may access any of ranges.
func mayAccess(inst *codecache.Instruction, regs *arch.Registers, ranges []arch.Range) bool {
	if len(ranges) == 0 || inst.Class == codecache.Invalid {
		return false
	}
	accessed, known := inst.Accesses(nil, regs)
	switch {
	case !known && inst.Encoding != x86.Legacy && inst.OnlyLoadsWidely(): // a gather can read anywhere
		return true
	case !known:
		accessed = []arch.Range{wideOperand(inst, regs)}
	case inst.Repeats():
		accessed = cpu.StringAccesses(inst, regs, regs.Rcx)
	}
	return slices.ContainsFunc(accessed, func(r arch.Range) bool { return slices.ContainsFunc(ranges, r.Overlaps) })
}

// wideOperand covers the operand of an instruction whose accesses the registers do not tell:
// all of a saved processor state, and the base of a scatter.
func wideOperand(inst *codecache.Instruction, regs *arch.Registers) arch.Range {
	const largestState = 12 << 10
	if !inst.HasMemory() {
		return arch.Range{}
	}
	base := *inst
	if inst.Encoding != x86.Legacy {
		base.Index = x86.NoReg
	}
	return arch.Span(base.Address(regs), largestState)
}

// hideFeatures takes transactional memory, whose aborts cannot be replayed, out of a cpuid result.
func hideFeatures(asked, answer *arch.Registers) {
	if uint32(asked.Rax) == codecache.ExtendedFeatures && uint32(asked.Rcx) == 0 {
		answer.Rbx &^= codecache.HiddenFeatures
	}
}
