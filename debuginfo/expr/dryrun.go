package expr

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
)

// MaxStackBytes is the most of a stack that a sample holds.
const MaxStackBytes = 32 << 10

// dryRun is a made-up thread that notes what an expression reads. All of its registers and
// memory hold 1, so that whatever they point to is far from its stack.
type dryRun struct {
	regs arch.Registers
	// One input may have change added to it.
	changed input
	change  uint64

	reads   []read
	vectors bool
}

type read struct {
	arch.Range
	kind readKind
}

type readKind uint8

const (
	plain   readKind = iota
	text             // up to a zero byte; the range is only its first
	indexed          // an array, of which any part may be read
)

const (
	dryRunSP        = 0x7000_0000
	dryRunThread    = 0x5000_0000
	dryRunStateSize = 1024 // holds every register that ABI.Vector knows
)

func dryRunRegisters(env Env) arch.Registers {
	abi := env.Image.ABI
	regs := hostarch.Arch(abi.WordSize == 4).Blank
	all := regs.ByDWARF()
	for n := range abi.PC {
		*all[n] = 1
	}
	*all[abi.SP], *regs.ThreadRegister() = dryRunSP, dryRunThread
	if env.Scope != nil {
		regs.SetPC(env.Scope.PC + env.Image.Bias)
		if size, known := env.Scope.FrameSize(); known {
			*all[abi.FP] = dryRunSP + size
		}
	}
	return regs
}

// register returns the register that an input is, or nil. The pc is no input, since it is the same at every hit.
func (r *dryRun) register(in input) *uint64 {
	switch {
	case in == threadPointer:
		return r.regs.ThreadRegister()
	case noInput < in && int(in) < hostarch.Of(&r.regs).PC:
		return r.regs.ByDWARF()[in]
	}
	return nil
}

func (e *Expr) runDry(changed input, change uint64) *dryRun {
	r := &dryRun{regs: e.dryRunRegs, changed: changed, change: change}
	if register := r.register(changed); register != nil {
		*register += change
	}
	m := e.machine.reset(r)
	m.dryRun = r
	if v, err := e.root.eval(m); err == nil {
		m.show(e.root.typ, v)
	}
	return r
}

func (r *dryRun) value(in input) uint64 {
	switch register := r.register(in); {
	case register != nil:
		return *register
	case in == r.changed:
		return 1 + r.change
	}
	return 1
}

func (r *dryRun) Registers() *arch.Registers { return &r.regs }

func (r *dryRun) ExtraRegisters() (arch.ExtraRegisters, error) {
	r.vectors = true
	return make(arch.ExtraRegisters, dryRunStateSize), nil
}

func (r *dryRun) Read(addr arch.Addr, buffer []byte) error {
	copy(buffer, littleEndian(r.value(firstRead+input(len(r.reads))), len(buffer)))
	r.note(arch.Span(addr, uint64(len(buffer))), plain)
	return nil
}

func (r *dryRun) readText(addr arch.Addr, _ []byte) error {
	r.note(arch.Span(addr, 1), text)
	return nil
}

func (r *dryRun) note(span arch.Range, kind readKind) { r.reads = append(r.reads, read{span, kind}) }

// classify says whether a perf sample is enough for the expression.
func (e *Expr) classify() {
	// A frame can grow past its prologue's size, by alignment and by pushed arguments.
	const slack = 256
	r := e.runDry(noInput, 0)
	e.NeedsStop = e.NeedsStop || r.vectors
	for _, read := range r.reads {
		if read.kind == text {
			read.End = read.Start - read.Start%textChunk + textChunk
		}
		// A sample starts at the stack pointer, and so lacks the red zone below it.
		if read.Start < dryRunSP || read.End > dryRunSP+MaxStackBytes-slack {
			e.NeedsStop = true
		} else {
			e.StackBytes = max(e.StackBytes, int(read.End-dryRunSP)+slack)
		}
	}
}
