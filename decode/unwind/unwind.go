// Package unwind finds a function's caller by the call frame information of .eh_frame and
// .debug_frame, so it needs no frame pointer. ARM code often has neither: see Text.
package unwind

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/frame"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/cexpr"
	"github.com/backstep-dev/backstep/decode/dwarfop"
)

// ErrOutermost says that a frame has no caller.
var ErrOutermost = errors.New("the outermost frame")

var errCorrupt = errors.New("the stack is corrupt")

// Table is the call frame information of one file. It is not safe for concurrent use.
type Table struct {
	abi      *arch.ABI
	sections []frame.FrameDescriptionEntries
	rows     map[arch.Addr]*Row
}

// NewTable returns an empty table for code of an ABI.
func NewTable(abi *arch.ABI) *Table { return &Table{abi: abi, rows: map[arch.Addr]*Row{}} }

func recoverMalformed(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("malformed call frame information: %v", cause)
	}
}

// Add reads .eh_frame, which was linked at addr, or with addr 0 .debug_frame. The section is the table's from then on.
func (t *Table) Add(section []byte, addr arch.Addr) (err error) {
	defer recoverMalformed(&err)
	if HasLinkRegister(t.abi) && addr != 0 {
		hideAugmentations(section)
	}
	entries, err := frame.Parse(section, binary.LittleEndian, 0, t.abi.WordSize, uint64(addr))
	if err == nil {
		// The linker moves the entries of code that it dropped to 0.
		entries = slices.DeleteFunc(entries, func(e *frame.FrameDescriptionEntry) bool { return e.Begin() == 0 })
		t.sections = append(t.sections, frame.FrameDescriptionEntries{}.Append(entries))
	}
	return err
}

// Row says how to unwind at one instruction.
type Row struct {
	// Signal marks the frame that the kernel makes for a signal handler. Its caller was
	// interrupted at its pc, and did not call from just before it.
	Signal bool
	// Guess says that the row comes from the code or from a convention, and not from a table.
	Guess bool
	// Function is the code that the table's entry covers, as linked.
	Function arch.Range

	wordSize, returnColumn int
	cfa                    frame.DWRule
	rules                  []rule
	outermost              bool
	// losesSP says that the CFA is only the least that the caller's sp can be.
	losesSP bool
}

type rule struct {
	column int
	frame.DWRule
}

// Row returns the row for an address as linked, or nil if there is none.
func (t *Table) Row(pc arch.Addr) *Row {
	row, known := t.rows[pc]
	if !known {
		row, _ = t.build(pc) // a broken entry is as good as none
		t.rows[pc] = row
	}
	return row
}

func (t *Table) build(pc arch.Addr) (_ *Row, err error) {
	defer recoverMalformed(&err)
	for _, section := range t.sections {
		entry, err := section.FDEForPC(uint64(pc))
		if err != nil {
			continue
		}
		realignVersion4(entry.CIE)
		linked := HasLinkRegister(t.abi)
		if linked {
			entry.Instructions = restateForLinkRegister(entry.Instructions)
		}
		state, err := entry.EstablishFrame(uint64(pc))
		if err != nil || state.RetAddrReg >= uint64(len(t.abi.Names)) {
			return nil, err
		}
		row := &Row{Signal: !linked && strings.Contains(entry.CIE.Augmentation, "S"), wordSize: t.abi.WordSize, returnColumn: int(state.RetAddrReg), cfa: state.CFA}
		row.Function = arch.Range{Start: arch.Addr(entry.Begin()), End: arch.Addr(entry.End())}
		for column, r := range state.Regs {
			// The parser also says "undefined" of a register that an epilogue has restored.
			if r.Rule == frame.RuleUndefined || r.Rule == frame.RuleSameVal {
				row.outermost = row.outermost || column == state.RetAddrReg && (!linked || r.Rule == frame.RuleUndefined)
			} else if column < uint64(len(t.abi.Names)) {
				row.rules = append(row.rules, rule{int(column), r})
			}
		}
		return row, nil
	}
	return nil, nil
}

// FramePointerRow is the row for code that has no table but keeps a frame pointer.
func FramePointerRow(abi *arch.ABI) *Row {
	word := int64(abi.WordSize)
	return &Row{
		wordSize: abi.WordSize, returnColumn: abi.PC,
		cfa: frame.DWRule{Rule: frame.RuleCFA, Reg: uint64(abi.FP), Offset: 2 * word},
		rules: []rule{
			{abi.PC, frame.DWRule{Rule: frame.RuleOffset, Offset: -word}},
			{abi.FP, frame.DWRule{Rule: frame.RuleOffset, Offset: -2 * word}},
		},
	}
}

// CFA returns the canonical frame address: the stack pointer before the call.
func (r *Row) CFA(m dwarfop.Machine) (uint64, error) {
	if r.cfa.Rule == frame.RuleExpression {
		return (&dwarfop.Context{Machine: m, WordSize: r.wordSize}).Value(r.cfa.Expression)
	}
	base, err := m.Register(int(r.cfa.Reg))
	return base + uint64(r.cfa.Offset), err
}

// Step replaces a frame by its caller's.
func (r *Row) Step(f *Frame) error {
	if r.outermost {
		return ErrOutermost
	}
	cfa, err := r.CFA(f)
	if f.lostSP {
		cfa, err = r.cfaByRecord(f)
	}
	if err != nil {
		return err
	}
	caller := f.registers
	caller[f.ABI.SP] = cfa
	for i := range r.rules {
		rule := &r.rules[i]
		value, err := rule.apply(f, cfa)
		switch {
		case err == nil:
			caller[rule.column] = value
		case rule.column == r.returnColumn:
			return err
		}
		// Otherwise an epilogue has popped the register, and its slot is below the stack pointer.
	}
	pc, thumb := caller[r.returnColumn]&^f.Signature, false
	if f.ABI.Machine == elf.EM_ARM {
		pc, thumb, err = r.settle32(f, pc, cfa)
	}
	if err != nil {
		return err
	}
	caller[f.ABI.PC] = pc
	if pc == 0 && !r.Guess {
		return ErrOutermost
	}
	if !r.Signal && caller[f.ABI.SP] < f.registers[f.ABI.SP] || caller == f.registers {
		return errCorrupt
	}
	f.registers, f.Thumb, f.lostSP = caller, thumb, r.losesSP
	return nil
}

func (r *rule) apply(f *Frame, cfa uint64) (value uint64, err error) {
	switch r.Rule {
	case frame.RuleRegister:
		return f.Register(int(r.Reg))
	case frame.RuleExpression, frame.RuleValExpression:
		value, err = (&dwarfop.Context{Machine: f, WordSize: f.ABI.WordSize}).Value(r.Expression, cfa)
	default:
		value = cfa + uint64(r.Offset)
	}
	if err != nil || r.Rule == frame.RuleValOffset || r.Rule == frame.RuleValExpression {
		return value, err
	}
	word := f.scratch[:f.ABI.WordSize]
	err = f.Read(arch.Addr(value), word)
	return cexpr.LoadInt(word, false).Bits, err
}
