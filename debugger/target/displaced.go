package target

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/ptrace"
)

// In non-stop mode gdb steps a thread past a breakpoint from a copy of the instruction. It may
// point a spare register at the next instruction, to stand in for rip; it writes the copy just
// past the program's entry point, moves the pc there and steps; then it puts each of these right.
// The protocol has no word for this, so it is recognised by its shape, in case gdb never finishes.
const (
	copySize  = 16
	copyReach = 4 * copySize // from the entry point
)

// displacements are the steps that the client has under way in a process.
type displacements struct {
	steps map[ptrace.TID]*displacedStep
	// covered has what each copy was written over.
	covered map[arch.Addr][]byte
}

type displacedStep struct {
	before arch.Registers
	inst   x86.Inst
	spare  x86.Reg   // or NoReg
	copy   arch.Addr // 0 until the pc is there
	// Once the thread has run, moved says that the client has set its pc again.
	ran, moved bool
}

func (s *displacedStep) next() arch.Addr { return s.before.PC() + arch.Addr(s.inst.Len) }

// inCopy allows for the nop that gdb puts after a system call.
func (s *displacedStep) inCopy(pc arch.Addr) bool {
	return s.copy != 0 && s.copy <= pc && pc <= s.copy+arch.Addr(s.inst.Len)+1
}

// noteCopy precedes a write to memory.
func (p *process) noteCopy(addr arch.Addr, data []byte) {
	const atEntry = 9
	if len(data) != copySize || addr-p.reader().auxiliary(atEntry) >= copyReach {
		return
	}
	original, covered := p.displaced.covered[addr]
	if !covered {
		original = make([]byte, copySize)
		if _, err := p.engine.ReadMemory(addr, original); err != nil {
			return
		}
	}
	if p.displaced.covered[addr] = original; bytes.Equal(data, original) {
		delete(p.displaced.covered, addr)
	}
}

// noteDisplacement follows a change to a thread's registers.
func (p *process) noteDisplacement(tid ptrace.TID, old, regs *arch.Registers) {
	step := p.displaced.steps[tid]
	if step != nil && step.ran {
		step.moved = step.moved || regs.Rip != old.Rip
		return
	}
	if step == nil {
		step = &displacedStep{before: *old, inst: p.instruction(old), spare: x86.NoReg}
	}
	for reg := x86.RAX; reg <= x86.RDI && step.inst.RIPRelative(); reg++ {
		if value := *regs.General(int(reg)); value != *old.General(int(reg)) && arch.Addr(value) == step.next() {
			step.spare = reg
		}
	}
	if p.displaced.covered[regs.PC()] != nil {
		step.copy = regs.PC()
	}
	if step.spare != x86.NoReg || step.copy != 0 {
		p.displaced.steps[tid] = step
	}
}

// instruction returns the one at the pc, or an empty one if that cannot be read.
func (p *process) instruction(regs *arch.Registers) x86.Inst {
	code, mode := make([]byte, x86.MaxLen), x86.Mode64
	if regs.Is32Bit() {
		mode = x86.Mode32
	}
	n, _ := p.engine.ReadMemory(regs.PC(), code)
	inst, _ := x86.Decode(code[:n], mode)
	return inst
}

// resumeDisplacement precedes the resumption of a thread, which either is its step or shows that to be over.
func (p *process) resumeDisplacement(tid ptrace.TID) {
	if step := p.displaced.steps[tid]; step != nil {
		if regs, err := p.engine.Registers(tid); err != nil || !step.inCopy(regs.PC()) {
			delete(p.displaced.steps, tid)
		}
		step.ran = true
	}
}

// undoDisplacements does what the client has left undone of its steps. No thread may be running.
func (p *process) undoDisplacements() (err error) {
	for _, tid := range p.engine.Threads() {
		err = errors.Join(err, p.undoDisplacement(tid))
	}
	for addr, original := range p.displaced.covered {
		err = errors.Join(err, p.engine.WriteMemory(addr, original))
	}
	clear(p.displaced.steps)
	clear(p.displaced.covered)
	return err
}

func (p *process) undoDisplacement(tid ptrace.TID) error {
	step := p.displaced.steps[tid]
	if step != nil && !step.ran {
		return p.engine.SetRegisters(tid, step.before)
	}
	old, err := p.engine.Registers(tid)
	if err != nil {
		return err
	}
	regs := old
	for _, other := range p.displaced.steps { // a thread can be born in another's copy
		if other.inCopy(regs.PC()) {
			regs.Rip = uint64(min(other.before.PC()+regs.PC()-other.copy, other.next()))
		}
	}
	if step != nil {
		err = p.finishStep(step, &regs)
	}
	if regs != old {
		err = errors.Join(err, p.engine.SetRegisters(tid, regs))
	}
	return err
}

// finishStep corrects what an instruction has done because it ran from the copy.
func (p *process) finishStep(step *displacedStep, regs *arch.Registers) error {
	if !step.moved && step.inst.Flow.Direct() && regs.PC() == step.inst.Target(step.copy) {
		regs.Rip = uint64(step.inst.Target(step.before.PC()))
	}
	if spare := int(step.spare); step.spare != x86.NoReg && arch.Addr(*regs.General(spare)) == step.next() {
		*regs.General(spare) = *step.before.General(spare)
	}
	r, calls := p.reader(), step.inst.Flow == x86.Call || step.inst.Flow == x86.IndirectCall
	if calls && r.word(regs.SP(), 0) == step.copy+arch.Addr(step.inst.Len) {
		return p.engine.WriteMemory(regs.SP(), binary.LittleEndian.AppendUint64(nil, uint64(step.next()))[:r.size])
	}
	return nil
}
