package full

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/inferior"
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

// advance does the next thing that the current thread, which is parked, has to do.
func (l *live) advance(t *liveThread) error {
	regs := &l.Guest.Regs
	switch {
	case t.hasCallToSettle():
		return l.settleCall(t)
	case t.deliver != nil:
		return l.deliverSignal(t)
	case len(t.Signals) > 0:
		return l.seeSignal(t)
	case t.storm.shelterEnd != 0 && l.Guest.Tick >= t.storm.shelterEnd:
		t.storm.shelterEnd = 0
		return t.RestoreMask()
	case t.call != nil:
		return l.reissue(t)
	case regs.Is32Bit():
		return unrecordable("runs 32-bit code")
	case regs.Eflags&arch.TrapFlag != 0:
		return unrecordable("single-steps itself")
	case !t.passed && l.Guest.Repeats == 0 && !t.announced && l.Points.Breaks(regs.PC()):
		if stop := l.Points.Hit(t.TID, regs.PC(), false); stop != nil && !l.Points.Ignores(regs.PC()) {
			l.report(t, *stop)
		} else {
			t.passed = true
		}
		return nil
	case l.checkpointDue():
		return l.checkpoint()
	}
	if t.passed || t.needsStub || t.announced || l.Guest.Repeats > 0 {
		return l.execute(t)
	}
	if !t.action.Step {
		return l.enter(t)
	}
	if exits, ok := l.rangeExits(t); ok {
		return l.enter(t, exits...)
	}
	return l.execute(t)
}

// rangeExits returns where to stop a thread that can run through its range.
func (l *live) rangeExits(t *liveThread) ([]arch.Addr, bool) {
	span, pc := t.action.Range, l.Guest.Regs.PC()
	if t.stepped < stepsBeforeRunning || span.Len() > maxRangeSize || !l.HoldsFixedCode(span) {
		return nil, false
	}
	outside, inside := x86.RangeExits(l.ReadSome(arch.Span(span.Start, span.Len()+x86.MaxLen)), span, pc, x86.Mode64)
	return append(outside, inside...), !slices.Contains(inside, pc)
}

// enter sets the thread running in translated code.
func (l *live) enter(t *liveThread, stopsAt ...arch.Addr) error {
	if l.ClaimCache(); l.CheckLevel != codecache.CheckNothing && !l.Cache.Translated(l.Guest.Regs.PC()) {
		if err := l.syncCode(); err != nil {
			return err
		}
	}
	if l.lane == codecache.NoSlot { // all were taken
		l.lane = l.Cache.Slots.Take()
	}
	mode, lane := codecache.CallsRecorded, l.lane
	if l.Points.Watching() { // the stub has to see what calls write
		mode = codecache.CallsExit
	}
	limit := l.sliceEnd
	if t.storm.shelterEnd != 0 { // a call that waits must be woken by the signal
		limit, lane = min(limit, t.storm.shelterEnd), codecache.NoSlot
	}
	if l.contended(t) {
		lane = codecache.NoSlot
	}
	l.Cache.Slots.Use(lane, len(l.order) > 1)
	l.Cache.Calls.Start(mode, nil)
	l.uncheckedData, l.uncheckedSystem = true, true
	if err := l.Enter(max(limit, l.Guest.Tick), stopsAt...); err != nil {
		return err
	}
	t.phase, l.holder, l.heldFrom = translated, t, time.Now()
	l.ServeMisses()
	return nil
}

// drain logs the calls that translated code has made.
func (l *live) drain() error {
	l.pacing.worked += time.Since(l.heldFrom)
	l.PassSamples(l.Current, false)
	return l.append(l.Cache.Calls.Take())
}

// leave takes the holder out of translated code.
func (l *live) leave(t *liveThread, stop cpu.Stop) error {
	before := l.Position()
	l.Cache.Slots.Close(l.lane)
	outcome, err := l.Leave(stop)
	t.phase, l.holder = parked, nil
	if err := errors.Join(err, l.drain()); err != nil {
		return err
	}
	if l.Position() != before {
		t.moved()
	}
	if pc := int64(l.Guest.Regs.Rip); pc<<16>>16 != pc && l.Position() != before {
		return l.takeBackBranch(t)
	}
	switch outcome.Exit {
	case codecache.NeedsStub:
		t.needsStub = true
	case codecache.OutOfTicks:
		l.endSlice()
	case codecache.MissDirect, codecache.MissIndirect:
		if pc := l.Guest.Regs.PC(); l.Points.Breaks(pc) { // the stub steps it past this hit, and a probe is to see to the next
			l.Cache.TranslateMiss(pc, outcome.Exit)
		}
	}
	if outcome.Call != nil {
		return l.adoptCall(t, *outcome.Call)
	}
	if l.Position() != before || outcome.Access != nil {
		l.finishStep(t, outcome.Access)
	}
	return nil
}

// takeBackBranch undoes a branch to a non-canonical address, as a smashed stack leads to.
// The processor faults at the branch, but translated code notices only at the target, and
// no longer knows where it came from. The history does.
func (l *live) takeBackBranch(t *liveThread) error {
	branch, err := l.stateBefore(l.Position())
	if err == nil {
		l.Guest, t.passed, t.needsStub = branch, true, true
	}
	return err
}

// finishStep reports a watchpoint, or the end of a step, after the thread has moved.
func (l *live) finishStep(t *liveThread, access *cpu.Access) {
	t.stepped++
	switch {
	case access != nil:
		l.reportAccess(t, access)
	case t.action.Step && !t.action.Range.Contains(l.Guest.Regs.PC()):
		l.report(t, inferior.Stop{Reason: inferior.Stepped})
	}
}

// execute runs one instruction in the stub's care.
func (l *live) execute(t *liveThread) error {
	if err := l.syncCode(); err != nil {
		return err
	}
	l.chargeExit()
	inst := l.Fetch()
	switch {
	case inst.Class == codecache.Unsupported:
		return unrecordable(fmt.Sprintf("runs an instruction that cannot be recorded (% x at %v)", inst.Code[:inst.Len], inst.PC))
	case inst.Opcode == x86.OpInt3 && inst.Class == codecache.Logged && l.settings.ClaimTraps:
		return l.claimTrap(t, &inst)
	case inst.Class == codecache.Call && inst.Kind <= eventlog.VDSOCall:
		return l.beginCall(t, inst.Kind, inst.Number)
	}
	l.uncheckedData, l.uncheckedSystem = true, true
	repeats := uint64(math.MaxUint64)
	if t.action.Step && !t.action.Range.Contains(inst.PC) {
		repeats = 1
	}
	run := l.runLogged
	if inst.Class != codecache.Logged && inst.Class != codecache.Call && !l.touchesVolatile(&inst) {
		run = l.Repeat
	}
	stepped, err := run(&inst, repeats)
	switch {
	case err != nil || !stepped.Ran:
		return err
	case inst.Class == codecache.Invalid:
		return unrecordable(fmt.Sprintf("runs code that the recorder cannot read, at %v", inst.PC))
	}
	t.moved()
	l.finishStep(t, stepped.Access)
	return nil
}

// claimTrap reports the program's own int3 as a breakpoint, which clients expect at its last byte.
func (l *live) claimTrap(t *liveThread, inst *codecache.Instruction) error {
	l.report(t, inferior.Stop{Reason: inferior.HitBreakpoint})
	regs := l.Guest.Regs
	if regs.Rip = uint64(inst.End() - 1); regs == l.Guest.Regs {
		return nil
	}
	return l.commit(l.withRegisters(l.event(eventlog.Edit, 0), t.TID, regs))
}

// touchesVolatile reports whether an instruction may access memory that another process can write.
func (l *live) touchesVolatile(inst *codecache.Instruction) bool {
	if len(l.Checked) == 0 || inst.Class == codecache.Invalid {
		return false
	}
	accessed, known := inst.Accesses(nil, &l.Guest.Regs)
	if inst.Repeats() {
		accessed = cpu.StringAccesses(inst, &l.Guest.Regs, l.Guest.Regs.Rcx)
	}
	if !known && inst.Encoding != x86.Legacy && inst.OnlyLoadsWidely() { // a gather can read anywhere
		return true
	}
	if !known {
		accessed = []arch.Range{wideOperand(inst, &l.Guest.Regs)}
	}
	return slices.ContainsFunc(accessed, func(r arch.Range) bool { return slices.ContainsFunc(l.Checked, r.Overlaps) })
}

// wideOperand covers the operand of an instruction whose accesses the registers do not tell:
// all of a saved processor state, and the base of a scatter.
func wideOperand(inst *codecache.Instruction, regs *arch.Registers) arch.Range {
	const largestState = 12 << 10
	if !inst.HasMemory() {
		return arch.Range{}
	}
	if inst.Encoding != x86.Legacy {
		base := *inst
		base.Index = x86.NoReg
		return arch.Span(base.Address(regs), largestState)
	}
	return arch.Span(inst.Address(regs), largestState)
}

// runLogged runs an instruction and logs what it did, for replay to do in its place.
func (l *live) runLogged(inst *codecache.Instruction, repeats uint64) (cpu.Stepped, error) {
	flags := eventlog.Flags(0)
	if inst.Exits() && l.Guest.Repeats == 0 {
		flags = eventlog.AtExit
	}
	record, before := l.event(eventlog.Instruction, flags), l.Guest.Regs
	vectors, err := l.Current.XState()
	if err != nil {
		return cpu.Stepped{}, err
	}
	stepped, err := l.Repeat(inst, repeats)
	if err != nil || !stepped.Ran {
		return stepped, err
	}
	after := l.Guest.Regs
	accessed, known := inst.Accesses(nil, &before)
	switch {
	case inst.Repeats():
		accessed = cpu.StringAccesses(inst, &before, before.Rcx-after.Rcx)
	case inst.SavesXState():
		accessed = []arch.Range{arch.Span(inst.Address(&before), uint64(len(vectors)))}
	case !known && !inst.OnlyLoadsWidely():
		accessed = []arch.Range{wideOperand(inst, &before)}
	case inst.Opcode == x86.OpCpuid:
		hideFeatures(&before, &after)
	}
	for _, r := range accessed {
		record = l.withMemory(record, r)
	}
	record = l.withRegisters(record, l.Current, after)
	now, err := l.Current.XState()
	if !bytes.Equal(now, vectors) {
		record = record.With(eventlog.XState, arch.Addr(l.Current), now)
	}
	return stepped, errors.Join(err, l.commit(record))
}

// hideFeatures takes transactional memory, whose aborts cannot be replayed, out of a cpuid result.
func hideFeatures(asked, answer *arch.Registers) {
	const extendedFeatures, hle, rtm = 7, 1 << 4, 1 << 11
	if uint32(asked.Rax) == extendedFeatures && uint32(asked.Rcx) == 0 {
		answer.Rbx &^= hle | rtm
	}
}

// syncCode logs the code at the pc if it lies in volatile memory, where nothing else would.
func (l *live) syncCode() error {
	pc := l.Guest.Regs.PC()
	code := arch.Range{Start: pc.PageDown(), End: pc.PageDown() + 2*arch.PageSize}
	if len(l.Checked) == 0 || !l.Space.Any(code, func(m space.Mapping) bool { return m.Executable() && m.Has(space.ExternallyWritable) }) {
		return nil
	}
	return l.commitEdit(l.withChangedPages(l.event(eventlog.Edit, 0), code))
}

// commitEdit commits a record unless it is empty.
func (l *live) commitEdit(record eventlog.Record) error {
	if !record.HasEffects() {
		return nil
	}
	return l.commit(record)
}
