package native

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
)

// stepOver takes threads past the breakpoints that they have hit to no effect.
type stepOver struct {
	group    *threadGroup
	image    *image
	settings *inferior.Settings
	halter   *halter
}

// prepare readies a thread to run the instruction beneath the trap at its pc. At best
// that takes no further trap. At worst the trap is uninserted for one step, with the other threads halted.
func (o *stepOver) prepare(t *thread, how resumeMode) (resumeMode, error) {
	regs, err := t.registers()
	if err != nil {
		return how, err
	}
	site := o.image.space.sites[regs.PC()]
	if site == nil && t.early.pc != 0 {
		return how, nil
	}
	if site == nil || t.stepOverAt != regs.PC() {
		t.stepOverAt = 0
		return how, nil
	}
	if len(t.deliver) > 0 {
		how = oneStep
	}
	inst, code, err := o.image.space.instruction(t)
	byTraps := how == oneStep && t.arch().PlanStep != nil // which cannot lie in a copy
	sequence := o.endedSequence(t, inst)
	if err == nil && !o.settings.InPlace && !byTraps && sequence == nil {
		if how != oneStep && o.emulate(t, inst, code) {
			return how, nil
		}
		if inst.Movable && !regs.Conditional() {
			t.displaced = o.image.space.displace(site, code, t)
		}
		if t.displaced != nil {
			t.jump(t.displaced.slot)
			return how, nil
		}
	}
	if err := o.halter.halt((*thread).mayRunCode); err != nil || !o.group.startable(t, o.image.space) {
		return how, err
	}
	o.group.exclusive, t.uninserted = t, append(sequence, site)
	for _, site := range t.uninserted {
		o.image.space.uninsert(site)
	}
	if inst.Flow == arch.Syscall && t.arch().PlanStep == nil {
		return toSyscall, nil // the others need not wait for the call to return
	}
	return oneStep, nil
}

// endedSequence returns the sites in an atomic sequence, if a thread is at the last of them between the load and the store.
// That trap has made the store fail, so they all have to be out for the next try.
func (o *stepOver) endedSequence(t *thread, inst arch.Instruction) (sites []*site) {
	if t.arch().PlanStep == nil || inst.Exclusive == arch.LoadExclusive {
		return nil
	}
	plan, last := t.arch().PlanSequence(t.regs.CodePC(), o.image.space), true
	o.image.space.eachSite(plan.Through, func(site *site) {
		sites, last = append(sites, site), last && (site.addr <= t.regs.PC() || site.addr > plan.Store)
	})
	if !last {
		return nil
	}
	return sites
}

// emulate does an instruction for a thread, such as a direct call, whose copy would push the wrong address.
func (o *stepOver) emulate(t *thread, inst arch.Instruction, code []byte) bool {
	host := t.arch()
	switch {
	case len(o.image.watch.watches) > 0:
		return false
	case host.Emulate != nil && host.Emulate(code, &t.regs, o.image.space):
	case inst.Flow != arch.Call || !host.EmulateCall(inst, &t.regs, &t.tid):
		return false
	}
	t.regsDirty, t.stepOverAt = true, 0
	return true
}
