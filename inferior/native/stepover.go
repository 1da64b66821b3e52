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
	if site == nil || t.stepOverAt != regs.PC() {
		t.stepOverAt = 0
		return how, nil
	}
	if len(t.deliver) > 0 {
		how = oneStep
	}
	inst, code, err := o.image.space.instruction(t)
	byTraps := how == oneStep && t.arch().PlanStep != nil // which cannot lie in a copy
	if err == nil && !o.settings.InPlace && !byTraps {
		if how != oneStep && o.emulateCall(t, inst) {
			return how, nil
		}
		if inst.Movable {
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
	o.group.exclusive, t.uninserted = t, site
	o.image.space.uninsert(site)
	if inst.Flow == arch.Syscall {
		return toSyscall, nil // the others need not wait for the call to return
	}
	return oneStep, nil
}

// emulateCall does a direct call for a thread, since a copy would push the wrong address.
func (o *stepOver) emulateCall(t *thread, inst arch.Instruction) bool {
	if inst.Flow != arch.Call || len(o.image.watch.watches) > 0 || !t.arch().EmulateCall(inst, &t.regs, &t.tid) {
		return false
	}
	t.regsDirty, t.stepOverAt = true, 0
	return true
}
