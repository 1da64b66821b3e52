package target

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/ptrace"
)

// In non-stop mode gdb steps a thread past a breakpoint from a copy of the instruction. It may
// point a spare register at the next instruction, to stand in for the pc; it writes the copy just
// past the program's entry point, moves the pc there and steps; then it puts each of these right.
// The protocol has no word for this, so it is recognised by its shape, in case gdb never finishes.
const (
	copySize       = 16
	copyReach      = 4 * copySize // from the entry point
	spareRegisters = 8            // gdb takes one of the first few
	noSpare        = -1
)

// displacedSteps are those that the client has under way in a live program.
type displacedSteps struct {
	program *program
	steps   map[ptrace.TID]*displacedStep
	// covered has what each copy was written over.
	covered map[arch.Addr][]byte
}

func newDisplacedSteps(p *program) *displacedSteps {
	return &displacedSteps{program: p, steps: map[ptrace.TID]*displacedStep{}, covered: map[arch.Addr][]byte{}}
}

func (d *displacedSteps) none() bool { return len(d.steps)+len(d.covered) == 0 }

type displacedStep struct {
	before arch.Registers
	inst   arch.Instruction
	spare  int       // a DWARF number, or noSpare
	copy   arch.Addr // 0 until the pc is there
	// Once the thread has run, moved says that the client has set its pc again.
	ran, moved bool
}

func (s *displacedStep) next() arch.Addr { return s.before.PC() + arch.Addr(s.inst.Len) }

// inCopy allows for the nop that gdb puts after a system call.
func (s *displacedStep) inCopy(pc arch.Addr) bool {
	return s.copy != 0 && s.copy <= pc && pc <= s.copy+arch.Addr(s.inst.Len)+1
}

// beforeMemoryWrite notes a copy, or the putting back of what it covered.
func (d *displacedSteps) beforeMemoryWrite(addr arch.Addr, data []byte) {
	const atEntry = 9
	if len(data) != copySize || addr-d.program.reader().auxiliary(atEntry) >= copyReach || !d.program.atPresent() {
		return
	}
	original, covered := d.covered[addr]
	if !covered {
		original = make([]byte, copySize)
		if _, err := d.program.Engine.ReadMemory(addr, original); err != nil {
			return
		}
	}
	d.covered[addr] = original
	if bytes.Equal(data, original) {
		delete(d.covered, addr)
	}
}

// afterRegisterWrite follows the thread through the stages of its step.
func (d *displacedSteps) afterRegisterWrite(tid ptrace.TID, old, regs *arch.Registers) {
	if !d.program.atPresent() {
		return
	}
	step := d.steps[tid]
	if step != nil && step.ran {
		step.moved = step.moved || regs.PC() != old.PC()
		return
	}
	if step == nil {
		step = &displacedStep{before: *old, inst: d.instruction(old), spare: noSpare}
	}
	before, after := old.ByDWARF(), regs.ByDWARF()
	for n := range spareRegisters {
		if step.inst.PCRelative && *after[n] != *before[n] && arch.Addr(*after[n]) == step.next() {
			step.spare = n
		}
	}
	if d.covered[regs.PC()] != nil {
		step.copy = regs.PC()
	}
	if step.spare != noSpare || step.copy != 0 {
		d.steps[tid] = step
	}
}

// instruction returns the one at the pc, or an empty one if that cannot be read.
func (d *displacedSteps) instruction(regs *arch.Registers) arch.Instruction {
	code := make([]byte, hostarch.Of(regs).MaxLen)
	n, _ := d.program.Engine.ReadMemory(regs.PC(), code)
	inst, _ := hostarch.Of(regs).Decode(code[:n], regs.PC())
	return inst
}

// beforeResume precedes the resumption of a thread, which either is its step or shows that to be over.
func (d *displacedSteps) beforeResume(tid ptrace.TID) {
	if step := d.steps[tid]; step != nil {
		if regs, err := d.program.Engine.Registers(tid); err != nil || !step.inCopy(regs.PC()) {
			delete(d.steps, tid)
		}
		step.ran = true
	}
}

// undoAll does what the client has left undone of its steps. No thread may be running.
func (d *displacedSteps) undoAll() (err error) {
	for _, tid := range d.program.Engine.Threads() {
		err = errors.Join(err, d.undo(tid))
	}
	for addr, original := range d.covered {
		err = errors.Join(err, d.program.Engine.WriteMemory(addr, original))
	}
	clear(d.steps)
	clear(d.covered)
	return err
}

func (d *displacedSteps) undo(tid ptrace.TID) error {
	step := d.steps[tid]
	if step != nil && !step.ran {
		return d.program.Engine.SetRegisters(tid, step.before)
	}
	old, err := d.program.Engine.Registers(tid)
	if err != nil {
		return err
	}
	regs := old
	for _, other := range d.steps { // a thread can be born in another's copy
		if other.inCopy(regs.PC()) {
			regs.SetPC(min(other.before.PC()+regs.PC()-other.copy, other.next()))
		}
	}
	if step != nil {
		err = d.finishStep(step, &regs)
	}
	if regs != old {
		err = errors.Join(err, d.program.Engine.SetRegisters(tid, regs))
	}
	return err
}

// finishStep corrects what an instruction has done because it ran from the copy.
func (d *displacedSteps) finishStep(step *displacedStep, regs *arch.Registers) error {
	r := d.program.reader()
	if !step.moved && step.inst.Flow.Direct() && regs.PC() == r.truncate(step.inst.Target+step.copy-step.before.PC()) {
		regs.SetPC(step.inst.Target)
	}
	if all := regs.ByDWARF(); step.spare != noSpare && arch.Addr(*all[step.spare]) == step.next() {
		*all[step.spare] = *step.before.ByDWARF()[step.spare]
	}
	calls := step.inst.Flow == arch.Call || step.inst.Flow == arch.IndirectCall
	if calls && r.word(regs.SP(), 0) == step.copy+arch.Addr(step.inst.Len) { // the call has pushed the end of the copy
		return d.program.Engine.WriteMemory(regs.SP(), binary.LittleEndian.AppendUint64(nil, uint64(step.next()))[:r.size])
	}
	return nil
}
