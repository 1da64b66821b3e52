package expr

import (
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/dwarfop"
	"github.com/backstep-dev/backstep/decode/unwind"
)

// frameCode is the instruction that a frame is at, for which DWARF expressions are evaluated.
type frameCode struct {
	space *symbols.Space
	image symbols.Image
	scope *symbols.Scope // or nil
	row   *unwind.Row    // or nil
	// callers are by return address. One is nil if its call site says nothing certain.
	callers map[arch.Addr]*caller
}

type caller struct {
	*frameCode
	site *symbols.CallSite
}

func newFrameCode(space *symbols.Space, image symbols.Image, scope *symbols.Scope) *frameCode {
	f := &frameCode{space: space, image: image, scope: scope, callers: map[arch.Addr]*caller{}}
	if scope != nil {
		f.row = image.Row(scope.PC)
	}
	return f
}

// locator evaluates one variable's expressions.
type locator struct {
	dwarfop.Context
	base dwarfop.Context // without a frame base, which could refer to itself
	// frame is in the thread that machine reads, depth calls from the innermost.
	machine *machine
	frame   *unwind.Frame
	depth   int
}

func (f *frameCode) newLocator(v *symbols.Variable, bias arch.Addr) *locator {
	l := &locator{Context: dwarfop.Context{WordSize: f.image.ABI.WordSize, Bias: bias, Indexed: v.Indexed}}
	l.CFA = func() (uint64, error) {
		if f.row == nil {
			return 0, errors.New("no call frame information")
		}
		return f.row.CFA(l.frame)
	}
	l.base = l.Context
	l.FrameBase = func() (uint64, error) { return l.base.Value(v.FrameBase) }
	l.Passed = func(parameter dwarfop.Parameter) (uint64, error) { return f.passed(l, v, parameter) }
	return l
}

func (c *compiler) variable(v *symbols.Variable, image symbols.Image) term {
	c.expr.InPrologue = c.expr.InPrologue || errors.Is(v.Unavailable, symbols.ErrPrologue)
	l, locals := c.code.newLocator(v, image.Bias), newThreadLocals(c.Space, image)
	l.AtEntry = c.Scope != nil && c.Scope.AtEntry()
	l.ThreadLocal = func(offset uint64) (uint64, error) { return locals.address(l.machine, offset) }
	return followReference(term{v.Type, func(m *machine) (value, error) {
		if v.Unavailable != nil {
			return value{}, v.Unavailable
		}
		l.machine, l.frame, l.Machine, l.base.Machine = m, &m.Frame, m, m
		pieces, err := l.Locate(v.Location)
		if err != nil {
			return value{}, err
		}
		return m.assemble(pieces, v.Type)
	}})
}

const (
	// maxCallers is how often a value may be followed to what the caller's caller passed.
	maxCallers = 8
	// callerFrameBytes is how much of a caller's frame is sampled for the values that it passed.
	callerFrameBytes = 1024
)

// passed recovers a parameter's value at the function's entry, from what its caller still knows.
func (f *frameCode) passed(callee *locator, v *symbols.Variable, parameter dwarfop.Parameter) (uint64, error) {
	m := callee.machine
	if f.row == nil || f.row.Signal || callee.depth == maxCallers {
		return 0, dwarfop.ErrOptimizedOut
	}
	if m.dryRun != nil {
		cfa, err := callee.CFA()
		sp := m.thread.Registers().SP()
		m.dryRun.note(arch.Range{Start: min(sp, arch.Addr(cfa)), End: arch.Addr(cfa) + callerFrameBytes}, plain)
		return 1, err
	}
	frame, err := f.unwind(*callee.frame)
	if err != nil {
		return 0, err
	}
	from := f.callerAt(frame.PC())
	if from == nil {
		return 0, dwarfop.ErrOptimizedOut
	}
	evaluate := func(code *symbols.Variable) (uint64, error) {
		l := from.newLocator(code, from.image.Bias)
		l.machine, l.frame, l.depth, l.Machine, l.base.Machine = m, &frame, callee.depth+1, &frame, &frame
		return l.Value(code.Location)
	}
	if from.site.Target != nil {
		target, err := evaluate(from.site.Target)
		if err != nil || arch.Addr(target)&^f.image.ABI.ModeBit != f.scope.Entry()+f.image.Bias {
			return 0, dwarfop.ErrOptimizedOut
		}
	}
	return evaluate(from.site.Argument(v, parameter))
}

func (f *frameCode) callerAt(returnPC arch.Addr) *caller {
	found, known := f.callers[returnPC]
	if !known {
		if site := f.space.CallSite(returnPC, f.image, f.scope); site != nil {
			found = &caller{newFrameCode(f.space, site.Image, site.Scope), site}
		}
		f.callers[returnPC] = found
	}
	return found
}

// unwind returns the caller's frame, with all the registers that were saved for it.
func (f *frameCode) unwind(frame unwind.Frame) (unwind.Frame, error) {
	memory := &strictMemory{Memory: frame.Memory}
	frame.Memory = memory
	frame.Signature = f.space.SignatureBits(frame.ABI)
	if f.row.Step(&frame) != nil {
		return frame, dwarfop.ErrOptimizedOut
	}
	frame.Memory = memory.Memory
	// By its return, a function has restored the registers whose slots a sample lacks.
	if memory.err != nil && !f.isAtReturn() {
		return frame, memory.err
	}
	return frame, nil
}

func (f *frameCode) isAtReturn() bool {
	code := f.image.Code(arch.Span(f.scope.PC, uint64(f.image.ABI.MaxLen)))
	instruction, err := f.image.ABI.Decode(code, f.image.CodeAddress(f.scope.PC))
	return err == nil && instruction.Flow == arch.Return
}

// strictMemory notes a read that fails.
type strictMemory struct {
	arch.Memory
	err error
}

func (s *strictMemory) Read(addr arch.Addr, buffer []byte) error {
	err := s.Memory.Read(addr, buffer)
	if err != nil {
		s.err = err
	}
	return err
}
