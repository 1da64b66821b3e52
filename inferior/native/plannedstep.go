package native

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

// plannedStep is a step that the hardware does not make.
type plannedStep struct {
	byTraps bool
	// signalledAt is the stack pointer with which the thread was given a signal, and then interrupted, or 0.
	signalledAt arch.Addr
}

// planStep precedes a step. If the hardware cannot make that, it inserts traps that do, or has a system call's stops do it.
func (s *space) planStep(t *thread) (resumeMode, error) {
	regs, err := t.registers()
	if err != nil || t.arch().PlanStep == nil {
		return oneStep, err
	}
	if t.phase != outsideCall || ptrace.WillRestart(regs) || s.atSyscall(t) {
		return toSyscall, nil
	}
	plan := t.arch().PlanStep(regs, s)
	t.planned.byTraps = plan.Successors != nil
	if t.early.through.Len() == 0 {
		t.early.through = plan.Through
	}
	var exits []arch.Addr
	for _, successor := range plan.Successors {
		if successor == regs.CodePC() { // the trap will be there before the instruction has run
			s.emulate(t)
		}
		if s.Read(successor&^s.host.ModeBit, make([]byte, 1)) == nil { // or else a fault ends the step
			exits = append(exits, successor)
		}
	}
	return oneStep, s.insertExits(t, exits)
}

// atSyscall reports whether a thread's next instruction makes a system call. It needs the registers cached.
func (s *space) atSyscall(t *thread) bool {
	inst, code, err := s.instruction(t)
	if err != nil || inst.Flow != arch.Syscall {
		return false
	}
	regs := t.regs
	failsCondition := t.arch().Emulate != nil && t.arch().Emulate(code, &regs, s)
	return !failsCondition
}

// emulate does the work of a thread's next instruction, if its Arch can. It needs the registers cached.
func (s *space) emulate(t *thread) bool {
	if t.arch().Emulate == nil {
		return false
	}
	_, code, err := s.instruction(t)
	done := err == nil && t.arch().Emulate(code, &t.regs, s)
	t.regsDirty = t.regsDirty || done
	return done
}

// stopAtHandler has a planned step that delivers a signal end where the hardware's would: before the handler's first instruction.
func (t *thread) stopAtHandler(how resumeMode, signal unix.Signal) error {
	byCall := how == toSyscall && t.action.Step && t.arch().PlanStep != nil
	if signal == 0 || !t.planned.byTraps && !byCall {
		return nil
	}
	regs, err := t.registers()
	if err != nil {
		return err
	}
	t.planned.signalledAt, t.interrupted = regs.SP(), true
	return t.tid.Interrupt()
}

// enteredHandler reports whether the stop ends such a step.
func (p plannedStep) enteredHandler(t *thread) bool {
	return p.signalledAt != 0 && p.signalledAt != t.regs.SP()
}
