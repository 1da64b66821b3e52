package unwind

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/prologue"
)

// The system calls of 32-bit ARM that end a frame.
const sysExit, sysSigreturn, sysRTSigreturn = 1, 119, 173

// registersInSignalFrame says where r0 is: after some of a ucontext_t, and for rt_sigreturn a siginfo_t.
var registersInSignalFrame = map[int]int64{sysSigreturn: 32, sysRTSigreturn: 128 + 32}

func (p Point) narrow() prologue.Point {
	return prologue.Point{PC: uint32(p.PC), Thumb: p.Thumb, Called: p.Called}
}

func (t *Text) code32(addr arch.Addr, distance uint64) *prologue.Code {
	start, code := t.Around(addr, distance)
	return &prologue.Code{Addr: uint32(start), Bytes: code}
}

func (t *Text) row32(at Point) *Row {
	const nearby = 512
	near := t.code32(at.PC, nearby)
	if offset, ok := registersInSignalFrame[systemCallAround(near, at.narrow())]; ok {
		return signalRow(t.abi, offset)
	}
	if at.Called && near.SystemCall(at.narrow()) == sysExit || near.RunsInto(uint32(t.Entry), at.narrow()) {
		return outermostRow // a thread's start in clone, or the program's
	}
	if row := t.Row(at.Instruction()); row != nil {
		return row
	}
	indexed, isIndexed := t.Index.Frame(at.Instruction())
	switch {
	case at.Called && isIndexed:
		return t.rowOf(indexed, false)
	case t.hasNoFrame(at) && !t.Stubs.Contains(at.PC): // the first stub pushes lr
		return newRow(t.abi, t.abi.SP, 0, prologue.LR)
	}
	// The index knows nothing of prologues and epilogues, which a thread may have been stopped in.
	analyzed, ok := t.code32(at.PC, prologue.Reach).Analyze(at.narrow(), uint32(t.FunctionStart(at.Instruction())))
	switch {
	case ok:
		return t.rowOf(analyzed, !isIndexed || analyzed != indexed)
	case isIndexed:
		return t.rowOf(indexed, true)
	}
	return nil
}

// systemCallAround also finds the call that a stopped thread has begun to make, or is in.
func systemCallAround(code *prologue.Code, at prologue.Point) int {
	distances := []uint32{0, 4, 8}
	if at.Called {
		distances = []uint32{0}
	} else if at.Thumb {
		distances = []uint32{0, 2, 4, 6}
	}
	for _, distance := range distances {
		if number := code.SystemCall(prologue.Point{PC: at.PC - distance, Thumb: at.Thumb}); number >= 0 {
			return number
		}
	}
	return -1
}

func (t *Text) rowOf(f prologue.Frame, isGuess bool) *Row {
	row := newRow(t.abi, f.Base, int64(f.Offset), f.Return)
	row.Guess = isGuess
	for r, offset := range f.Saved {
		if offset != 0 {
			row.save(r, int64(offset))
		}
	}
	return row
}

// settle32 takes the caller's instruction set from its return address, or from the cpsr that follows a signal frame's pc.
func (r *Row) settle32(f *Frame, pc, cfa uint64) (_ uint64, thumb bool, err error) {
	if !r.Signal {
		return pc &^ 1, pc&1 != 0, nil
	}
	cpsr := f.scratch[:4]
	err = f.Read(arch.Addr(cfa)+4*(prologue.PC+1), cpsr)
	return pc, arch.Word(cpsr)&thumbFlag != 0, err
}

const thumbFlag = 1 << 5
