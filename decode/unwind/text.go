package unwind

import (
	"debug/elf"

	"github.com/go-delve/delve/pkg/dwarf/frame"

	"github.com/backstep-dev/backstep/arch"
)

// HasLinkRegister reports whether calls leave the return address in a register. Stacks are then unwound through a Text.
func HasLinkRegister(abi *arch.ABI) bool {
	return abi.Machine == elf.EM_ARM || abi.Machine == elf.EM_AARCH64
}

// Point is where a frame's function goes on, as linked.
type Point struct {
	PC    arch.Addr
	Thumb bool
	// Called says that PC is a return address. Otherwise the thread was stopped there.
	Called bool
}

// Instruction returns an address within the frame's current instruction. A call may be its function's last.
func (p Point) Instruction() arch.Addr {
	if p.Called {
		return p.PC - 1
	}
	return p.PC
}

// Source is a piece of ARM or arm64 code.
type Source interface {
	// Around returns the code within a distance of an address, and where that starts.
	Around(addr arch.Addr, distance uint64) (arch.Addr, []byte)
	// FunctionStart returns that of the function which a symbol puts an address in, or 0.
	FunctionStart(addr arch.Addr) arch.Addr
}

// Text unwinds the frames of ARM or arm64 code, by the best means that each has. It is not safe for concurrent use.
type Text struct {
	Source
	*Table
	// Index may be empty. Stubs is the procedure linkage table, and Entry the ELF header's.
	Index Index
	Stubs arch.Range
	Entry arch.Addr

	rows    map[Point]*Row
	returns map[Point]bool
}

// NewText returns a Text that has only code, and what the table says of it.
func NewText(source Source, table *Table) *Text {
	return &Text{Source: source, Table: table, rows: map[Point]*Row{}, returns: map[Point]bool{}}
}

// RowAt returns how to unwind at a point, or nil if that is unknown.
func (t *Text) RowAt(at Point) *Row {
	row, known := t.rows[at]
	if known {
		return row
	}
	if t.abi.Machine == elf.EM_ARM {
		row = t.row32(at)
	} else {
		row = t.row64(at)
	}
	t.rows[at] = row
	return row
}

// IsReturnAddress reports whether a call leads back to a point, or the end of a signal handler does.
func (t *Text) IsReturnAddress(at Point) bool {
	is, known := t.returns[at]
	if known {
		return is
	}
	if row := t.RowAt(at); row != nil && row.Signal {
		is = true
	} else if t.abi.Machine == elf.EM_ARM {
		is = t.code32(at.PC, 8).FollowsCall(at.narrow())
	} else {
		is = isCall64(t.word(at.PC - 4))
	}
	t.returns[at] = is
	return is
}

// hasNoFrame reports whether a point is where a call has only just arrived.
func (t *Text) hasNoFrame(at Point) bool {
	return !at.Called && (t.Stubs.Contains(at.PC) || t.FunctionStart(at.PC) == at.PC)
}

var outermostRow = &Row{outermost: true}

func newRow(abi *arch.ABI, base int, offset int64, returnColumn int) *Row {
	return &Row{wordSize: abi.WordSize, returnColumn: returnColumn, cfa: frame.DWRule{Rule: frame.RuleCFA, Reg: uint64(base), Offset: offset}}
}

func (r *Row) save(column int, offset int64) {
	r.rules = append(r.rules, rule{column, frame.DWRule{Rule: frame.RuleOffset, Offset: offset}})
}

// signalRow is for the kernel's frame, in which all the general registers lie in order, offset bytes above sp.
func signalRow(abi *arch.ABI, offset int64) *Row {
	row := newRow(abi, abi.SP, offset, abi.PC)
	row.Signal = true
	for n := range abi.Names {
		row.save(n, int64(n*abi.WordSize))
	}
	return row
}
