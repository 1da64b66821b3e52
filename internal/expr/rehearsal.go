package expr

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/unwind"
)

// MaxStackBytes is the most of a stack that a sample holds.
const MaxStackBytes = 32 << 10

// rehearsal is a made-up thread that notes what an expression reads. All of its registers and
// memory hold 1, so that whatever they point to is far from its stack.
type rehearsal struct {
	expr *Expr
	regs arch.Registers
}

const rehearsalSP = 0x7000_0000

func (e *Expr) rehearse(env Env) {
	const compatCodeSegment = 0x23
	r := &rehearsal{expr: e}
	for n := range 16 {
		*r.regs.General(n) = 1
	}
	r.regs.Rsp = rehearsalSP
	if env.Image.ABI == unwind.I386 {
		r.regs.Cs = compatCodeSegment
	}
	if env.Scope != nil {
		r.regs.Rip = uint64(env.Scope.PC + env.Image.Bias)
		if size, known := env.Scope.FrameSize(); known {
			r.regs.Rbp = rehearsalSP + size
		}
	}
	m := newMachine(r)
	m.rehearsal = r
	if v, err := e.root.eval(m); err == nil {
		m.show(e.root.typ, v)
	}
}

func (r *rehearsal) Registers() *arch.Registers { return &r.regs }

func (r *rehearsal) XState() (arch.XState, error) {
	r.expr.NeedsStop = true
	return make(arch.XState, 512), nil
}

func (r *rehearsal) Read(addr arch.Addr, buffer []byte) error {
	r.note(arch.Span(addr, uint64(len(buffer))))
	copy(buffer, littleEndian(1, len(buffer)))
	return nil
}

func (r *rehearsal) note(read arch.Range) {
	// A frame can grow past its prologue's size, by alignment and by pushed arguments.
	const slack = 256
	// A sample starts at the stack pointer, and so lacks the red zone below it.
	if read.Start < rehearsalSP || read.End > rehearsalSP+MaxStackBytes-slack {
		r.expr.NeedsStop = true
	} else {
		r.expr.StackBytes = max(r.expr.StackBytes, int(read.End-rehearsalSP)+slack)
	}
}
