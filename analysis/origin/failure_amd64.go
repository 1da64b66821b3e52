package origin

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// ErrNoFailure is what Explain returns if it has neither an expression nor a failure.
var ErrNoFailure = errors.New("the program did not crash or abort here: name a value to explain")

var faults = []unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE, unix.SIGILL}

// explainFailure starts from the last signal of the cursor's thread.
func (w *walker) explainFailure(e *Explanation, info ptrace.Siginfo) error {
	at := w.at
	if slices.ContainsFunc(at.stack(), func(f *frame) bool { return f.signal }) && !info.IsFault() {
		info = at.backToFault(info)
	}
	signal := info.Signal()
	e.Failure = unix.SignalName(signal)
	if !at.isFailure(info) {
		if mayHavePanicked := at.Failed || at.tree.recording == nil; !mayHavePanicked || at.backToPanic() != nil {
			return ErrNoFailure
		}
		e.Failure, signal = "panic", unix.SIGABRT
	}
	e.Site = at.site()
	remark := ""
	if prot := at.mappingAt(info.Addr()).Prot; signal == unix.SIGSEGV && prot&(unix.PROT_READ|unix.PROT_WRITE) == unix.PROT_READ && info.Addr() != at.regs.PC() {
		remark = "; the memory there is read-only"
	}
	switch signal {
	case unix.SIGABRT, unix.SIGILL, unix.SIGTRAP:
		w.follow(w.abort())
	case unix.SIGFPE:
		w.follow(w.divisor())
	default:
		w.follow(w.badAddress(info.Addr()))
	}
	w.Subject = cmp.Or(w.Subject, w.Chain[0].Detail) + remark
	return nil
}

// isFailure tells what a thread has brought on itself from what it has been sent.
func (c *cursor) isFailure(info ptrace.Siginfo) bool {
	const byTkill = -6
	switch info.Signal() {
	case unix.SIGABRT:
		return info.Code() == byTkill || info.Sender() == c.PID
	case unix.SIGSYS:
		return false
	case unix.SIGTRAP:
		return c.Crashed && info.Code() > 0
	}
	return info.IsFault()
}

// backToFault goes from a signal handler to the fault that it handles, if there is one. It returns the signal there.
func (c *cursor) backToFault(now ptrace.Siginfo) ptrace.Siginfo {
	frames := c.stack()
	i := slices.IndexFunc(frames, func(f *frame) bool { return f.signal })
	here, signals := c.place(), ptrace.SignalSet(0)
	for _, signal := range faults {
		signals |= 1 << (signal - 1)
	}
	c.history.StopAtSignals(signals)
	defer c.history.StopAtSignals(0)
	if i+1 < len(frames) && c.runTo(c.backAlone, nil) == nil && c.regs.Rsp == frames[i+1].regs.Rsp {
		if info, err := c.history.Siginfo(c.tid); err == nil && info.IsFault() {
			return info
		}
	}
	_ = c.visit(here) // the next move says what has failed
	return now
}

// backToPanic goes to the last panic of a program in Rust, which unwinds its stack and then exits.
func (c *cursor) backToPanic() error {
	var points []inferior.Breakpoint
	for _, image := range c.program().Images {
		for _, symbol := range image.Functions(symbols.NewQuery("rust_panic", true)) {
			points = append(points, inferior.Breakpoint{Addr: symbol.Start + image.Bias})
		}
	}
	if len(points) == 0 {
		return ErrNoFailure
	}
	return c.runTo(c.backInAny, points)
}

func (w *walker) blame(what string, s dataflow.Span, badAddress bool) (*subject, error) {
	blamed, err := w.at.subjectAt(s)
	if err != nil {
		return nil, err
	}
	blamed.badAddress = badAddress
	value := describeBytes(blamed.contents)
	if badAddress {
		value = arch.Addr(arch.Word(blamed.contents)).String()
	}
	if name := w.at.variableIn(s); name != "" {
		w.Subject = fmt.Sprintf("%s is %s", name, value)
	} else {
		w.Subject = fmt.Sprintf("%s, in %v, is %s", what, s, value)
	}
	return &blamed, nil
}

// reporting matches the functions that only tell of a failure that their caller has found.
var reporting = regexp.MustCompile(`abort|assert|panic|__throw|__cxa_throw|terminate|_fail|_printerr|__libc_message|handle_error|capacity_overflow`)

// abort starts from the condition that led to one.
func (w *walker) abort() (*subject, error) {
	at := w.at
	frames := at.stack()
	w.Subject = cmp.Or(at.abortMessage(), "the chain starts at the last condition that was tested")
	if entry, i := at.program().heap().among(frames); entry != nil {
		return w.abortInAllocator(entry, frames, i)
	}
	program := at.program()
	if own := at.ownScopes(frames); len(own) > 0 {
		for i := slices.Index(frames, own[0].frame) - 1; i >= 0; i-- {
			if !program.isOwn(frames[i].image) || reporting.MatchString(frames[i].symbol()) {
				frames = frames[i+1:]
				break
			}
		}
	}
	return w.lastCondition(slices.DeleteFunc(frames, func(f *frame) bool { return !program.isOwn(f.image) }))
}

// abortMessage returns what the GNU C library has printed before aborting.
func (c *cursor) abortMessage() string {
	const textAt = 4
	for _, image := range c.program().Images {
		if symbol := image.Symbol("__abort_msg"); symbol != nil && c.word(symbol.Start+image.Bias) != 0 {
			text := strings.TrimSpace(c.stringAt(c.word(symbol.Start+image.Bias) + textAt))
			if i := strings.Index(text, "Assertion "); i >= 0 {
				return text[i:]
			}
			return text
		}
	}
	return ""
}

// lastCondition goes back to the last branch in any of some frames.
func (w *walker) lastCondition(frames []*frame) (*subject, error) {
	var points []inferior.Breakpoint
	for _, f := range frames {
		for _, inst := range w.at.program().functionAt(f.pc).instructions {
			if inst.Flow == x86.Branch {
				points = append(points, inferior.Breakpoint{Addr: inst.addr})
			}
		}
	}
	if len(points) == 0 {
		return nil, errors.New("no condition was tested on the way here")
	}
	if err := w.at.runTo(w.at.backAlone, points); err != nil {
		return nil, err
	}
	inst, err := w.at.instruction()
	if err != nil {
		return nil, err
	}
	s, err := w.at.subjectAt(dataflow.Tested(&inst.Inst)[0])
	return &s, err
}

// abortInAllocator follows the pointer that was passed if that was at fault, and otherwise the check that failed. frames[i] is entry's.
func (w *walker) abortInAllocator(entry *entryPoint, frames []*frame, i int) (*subject, error) {
	at, aborted := w.at, w.at.place()
	if entry.frees {
		if err := at.backToEntry(frames[i].regs.SP()); err != nil {
			return nil, err
		}
		if at.freesWrongly() {
			w.noteAccess(arch.Span(arch.Addr(at.regs.Rdi), 1), frees)
			s, err := at.subjectAt(dataflow.InGeneral(x86.RDI, 8))
			return &s, err
		}
		if err := at.visit(aborted); err != nil {
			return nil, err
		}
	}
	// Between abort and the check lie the function that prints, which may have no symbol, and one with no branch.
	first := slices.IndexFunc(frames, func(f *frame) bool { return strings.HasSuffix(f.symbol(), "abort") }) + 2
	w.inAllocator = true
	return w.lastCondition(frames[min(first, i) : i+1])
}

func (c *cursor) operand(inst instruction, size uint64) dataflow.Span {
	if inst.HasMemory() {
		return dataflow.InMemory(arch.Span(inst.Address(&c.regs), size))
	}
	return dataflow.InGeneral(inst.RM(), size)
}

func (w *walker) divisor() (*subject, error) {
	const divisions = 0xf6
	inst, err := w.at.instruction()
	if err != nil || inst.Opcode&^1 != divisions {
		return nil, cmp.Or(err, errors.New("the exception is not that of an integer division"))
	}
	return w.blame("the divisor", w.at.operand(inst, inst.ElementSize()), false)
}

func (w *walker) badAddress(faulted arch.Addr) (*subject, error) {
	const stackReach = 64 << 10
	at, regs := w.at, &w.at.regs
	entry, _ := at.program().heap().among(at.stack())
	w.inAllocator = entry != nil
	jumped := faulted == regs.PC()
	if jumped {
		if err := at.stepBack(); err != nil {
			return nil, err
		}
	}
	inst, err := at.instruction()
	if err != nil {
		return nil, err
	}
	indirect := inst.Flow == x86.IndirectCall || inst.Flow == x86.IndirectJump
	top := dataflow.InMemory(arch.Span(regs.SP(), 8))
	switch {
	case inst.Flow == x86.Return && at.contents(top) != nil:
		return w.blame("the return address", top, true)
	case indirect && at.contents(at.operand(inst, 8)) != nil && (jumped || faulted == 0):
		return w.blame("the target of the jump", at.operand(inst, 8), true)
	case jumped:
		return nil, errors.New("the program ran into memory that is not code")
	case at.mappingAt(faulted).Path == "[stack]", faulted != 0 && uint64(faulted-regs.SP()+stackReach) < 2*stackReach && !at.isPointer(stackPointer) || faulted == regs.SP()-8:
		return nil, errors.New("the stack has overflowed")
	}
	w.noteFault(inst, faulted)
	registers := addressRegisters(inst, regs, faulted)
	if len(registers) == 0 {
		return nil, fmt.Errorf("the address %v is in the instruction itself", faulted)
	}
	if len(registers) == 2 && (at.isPointer(registers[0]) || !at.isPointer(registers[1]) && at.isLiteral(registers[0])) {
		return w.blame("the index", registers[1], false)
	}
	return w.blame("the address", registers[0], true)
}

// isLiteral reports whether a register has lately been given an address that is a constant of the code.
func (c *cursor) isLiteral(s dataflow.Span) bool {
	const lowest = 1 << 16
	operands, err := c.examine([]dataflow.Span{s}, false, func([]*operand) bool { return false })
	return err == nil && operands[0].isLiteral() && operands[0].value() >= lowest
}

// addressRegisters returns the base of an instruction's access to an address, and then any index.
func addressRegisters(inst instruction, regs *arch.Registers, accessed arch.Addr) (spans []dataflow.Span) {
	const wordSize, movs, cmps, lods = 8, 0xa4, 0xa6, 0xac
	named := []x86.Reg{inst.Base, inst.Index}
	reach := wordSize * max(regs.Rcx, 1)
	usesBoth := inst.Opcode&^1 == movs || inst.Opcode&^1 == cmps
	nearer := uint64(accessed)-regs.Rsi < min(reach, uint64(accessed)-regs.Rdi)
	switch {
	case inst.IsString() && (inst.Opcode&^1 == lods || usesBoth && nearer):
		named = []x86.Reg{x86.RSI}
	case inst.IsString():
		named = []x86.Reg{x86.RDI}
	case inst.Flow == x86.Syscall:
		named = []x86.Reg{x86.RSI}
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
