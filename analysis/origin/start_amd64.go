package origin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/parts"
)

var errNoFailure = errors.New("the program did not crash or abort: name a value to explain, as in `backstep explain run.rec total`")

// Explain follows the value of an expression from where a history stands, or with no expression from the
// failure there. Once ctx ends it returns the chain so far. It calls moving often meanwhile.
func Explain(ctx context.Context, recording *parts.Recording, history parts.Replay, expression string, moving func()) (*Explanation, error) {
	history.Configure(inferior.Settings{PassSignals: ^ptrace.SignalSet(0)})
	at := &cursor{history: history, ctx: ctx, moving: moving}
	if err := at.choose(history.Current()); err != nil {
		return nil, err
	}
	w := &walker{at: at, names: &namer{at: at, recording: recording}}
	defer w.names.library.Close()
	w.Site, w.Chain = w.names.site(), []Step{}
	if expression == "" {
		return &w.Explanation, w.explainFailure()
	}
	span, err := w.locate(expression)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", expression, err)
	}
	w.Subject = fmt.Sprintf("%s is %s", expression, describeBytes(at.contents(span)))
	w.follow(w.subjectAt(span, false))
	return &w.Explanation, nil
}

func (w *walker) locate(expression string) (dataflow.Span, error) {
	const largest = 4096
	for r := range x86.Reg(16) {
		if whole := dataflow.InGeneral(r, 8); expression == "$"+whole.String() {
			return whole, nil
		}
	}
	compiled, err := expr.Compile(expression, w.names.environment())
	if err != nil {
		return dataflow.Span{}, err
	}
	extent, err := compiled.Extent(w.at)
	if err == nil && (extent.Len() == 0 || extent.Len() > largest) {
		err = fmt.Errorf("it has %d bytes: name a part of it, of 1 to %d", extent.Len(), largest)
	}
	return dataflow.InMemory(extent), err
}

func (w *walker) explainFailure() error {
	info, err := w.at.history.Siginfo(w.at.tid)
	if err != nil {
		return err
	}
	signal := info.Signal()
	w.Subject = unix.SignalName(signal)
	switch {
	case signal == unix.SIGABRT || signal == unix.SIGILL && info.IsFault():
		w.follow(w.lastCondition())
	case !info.IsFault():
		return errNoFailure
	case signal == unix.SIGFPE:
		w.follow(w.divisor())
	default:
		w.follow(w.badAddress(info.Addr()))
	}
	return nil
}

func (w *walker) blame(what string, s dataflow.Span, badAddress bool) (*subject, error) {
	w.Subject += fmt.Sprintf(": %s, in %v, is %s", what, s, describeBytes(w.at.contents(s)))
	return w.subjectAt(s, badAddress)
}

// lastCondition goes back to the last branch in the user's own code, as that of an assert.
func (w *walker) lastCondition() (*subject, error) {
	for {
		if err := w.at.stepBack(); err != nil {
			return nil, err
		}
		inst, err := w.at.instruction()
		if err != nil {
			return nil, err
		}
		if inst.Flow == x86.Branch && w.names.inOwnFile(w.at.regs.PC()) {
			w.Subject += ": this is the last condition that the program's own code tested"
			return w.subjectAt(dataflow.Tested(&inst.Inst)[0], false)
		}
	}
}

func (w *walker) operand(inst instruction, size uint64) dataflow.Span {
	if inst.HasMemory() {
		return dataflow.InMemory(arch.Span(inst.Address(&w.at.regs), size))
	}
	return dataflow.InGeneral(inst.RM(), size)
}

func (w *walker) divisor() (*subject, error) {
	const divisions = 0xf6
	inst, err := w.at.instruction()
	if err != nil || inst.Opcode&^1 != divisions {
		return nil, cmp.Or(err, errors.New("the exception is not that of an integer division"))
	}
	return w.blame("the divisor", w.operand(inst, inst.ElementSize()), false)
}

func (w *walker) badAddress(faulted arch.Addr) (*subject, error) {
	const stackReach = 64 << 10
	regs := &w.at.regs
	jumped := faulted == regs.PC()
	if jumped {
		if err := w.at.stepBack(); err != nil {
			return nil, err
		}
	}
	inst, err := w.at.instruction()
	if err != nil {
		return nil, err
	}
	indirect := inst.Flow == x86.IndirectCall || inst.Flow == x86.IndirectJump
	top := dataflow.InMemory(arch.Span(regs.SP(), 8))
	switch {
	case inst.Flow == x86.Return && w.at.contents(top) != nil:
		return w.blame("the return address", top, true)
	case indirect && w.at.contents(w.operand(inst, 8)) != nil && (jumped || faulted == 0):
		return w.blame("the target of the jump", w.operand(inst, 8), true)
	case jumped:
		return nil, errors.New("the program ran into memory that is not code")
	case faulted != 0 && uint64(faulted-regs.SP()+stackReach) < 2*stackReach && !w.at.isPointer(dataflow.InGeneral(x86.RSP, 8)) || faulted == regs.SP()-8:
		return nil, errors.New("the stack has overflowed")
	}
	registers := addressRegisters(inst, regs, faulted)
	if len(registers) == 0 {
		return nil, fmt.Errorf("the address %v is in the instruction itself", faulted)
	}
	invalid := slices.DeleteFunc(slices.Clone(registers), w.at.isPointer)
	if len(invalid) == 0 || len(invalid) == 2 && !w.isLiteral(invalid[0]) {
		invalid = registers[:1] // a small index is no pointer either
	}
	if blamed := invalid[len(invalid)-1]; blamed != registers[0] {
		return w.blame("the index", blamed, true)
	}
	return w.blame("the address", registers[0], true)
}

// addressRegisters returns the base of the access that faulted, and then any index.
func addressRegisters(inst instruction, regs *arch.Registers, faulted arch.Addr) (spans []dataflow.Span) {
	const wordSize = 8
	named := []x86.Reg{inst.Base, inst.Index}
	switch {
	case inst.IsString() && uint64(faulted)-regs.Rsi < wordSize:
		named = []x86.Reg{x86.RSI}
	case inst.IsString():
		named = []x86.Reg{x86.RDI}
	case inst.Opcode == x86.OpLeave:
		named = []x86.Reg{x86.RBP}
	case !inst.UsesMemory():
		named = []x86.Reg{x86.RSP}
	}
	for _, r := range named {
		if r != x86.NoReg && r != x86.RIP {
			spans = append(spans, dataflow.InGeneral(r, wordSize))
		}
	}
	return spans
}
