//go:build amd64

package frames

import (
	"math/bits"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
)

// followed has a bit for rsp and for each register that a function saves for its caller.
// Code keeps the stack pointer in any of them while it aligns or grows its frame.
const followed uint16 = 1<<effect.RSP | 1<<effect.RBP | 1<<effect.RBX | 0xf000

func isFollowed(reg effect.Var) bool { return followed>>reg&1 != 0 }

type moveKind uint8

const (
	set     moveKind = iota // reg becomes from + operand
	align                   // reg is masked by operand
	lose                    // reg becomes something else
	unframe                 // rsp becomes rbp, by the leave at operand
	store                   // up to extra bytes at from + operand are written, and least of them for sure
	clobber                 // any of the stack may be written
	save                    // reg is pushed
	restore                 // reg is popped
	call                    // operand is pushed
	ret                     // at operand, and extra more bytes are popped
)

// Move is a thing that an instruction does to a followed register, or to the stack.
type Move struct {
	kind      moveKind
	reg, from effect.Var
	least     uint8
	extra     uint16
	operand   uint64
}

// Moves returns what the instruction at pc, which has these operations, does to the frames.
func Moves(inst *x86.Inst, pc arch.Addr, ops []effect.Op) []Move {
	const push, pop = 0x50, 0x58
	reg := effect.Var(inst.OpcodeReg())
	switch savable := isFollowed(reg) && reg != effect.RSP; {
	case inst.Mode != x86.Mode64 || inst.OperandSize && inst.Rex&x86.RexW == 0:
	case inst.Flow == x86.Return:
		return []Move{{kind: ret, operand: uint64(pc), extra: uint16(inst.Imm)}}
	case inst.Flow == x86.Call && inst.Imm != 0, inst.Flow == x86.IndirectCall:
		return []Move{{kind: call, operand: uint64(pc) + uint64(inst.Len)}}
	case inst.Opcode&^7 == push && savable:
		return []Move{{kind: save, reg: reg}}
	case inst.Opcode&^7 == pop && savable:
		return []Move{{kind: restore, reg: reg}}
	case isFence(inst):
		return nil
	case inst.Opcode == x86.OpLeave:
		return []Move{{kind: unframe, reg: effect.RSP, operand: uint64(pc)}, {kind: restore, reg: effect.RBP}}
	}
	return arithmetic(ops)
}

// isFence reports whether an instruction adds or ors zero into memory, as compilers do to the top of the stack for a barrier.
func isFence(inst *x86.Inst) bool {
	const byImmediateByte, add, or = 0x83, 0, 1
	operation := inst.ModRM >> 3 & 7
	return inst.Encoding == x86.Legacy && inst.Opcode == byImmediateByte && inst.HasMemory() && inst.Imm == 0 && (operation == add || operation == or)
}

// arithmetic finds the changes to followed registers that are a sum or a mask with a constant.
// The writes come first, since their addresses are in terms of the registers as they were.
func arithmetic(ops []effect.Op) (moves []Move) {
	var vars [effect.MaxVars]Move
	for reg := range effect.Var(effect.Registers) {
		vars[reg].from = reg
	}
	written := uint16(0)
	for _, op := range ops {
		if !op.Sets() {
			moves = append(moves, writes(&op, vars[op.A])...)
			continue
		}
		x, y, z := vars[op.A], vars[op.B], Move{kind: lose}
		byConstant := x.kind == set && y.kind == set && y.from == none
		switch {
		case op.Kind == effect.Constant:
			z = Move{from: none, operand: op.Imm}
		case op.Kind == effect.Copy:
			z = x
		case op.Kind == effect.Add && byConstant:
			z = Move{from: x.from, operand: x.operand + y.operand}
		case op.Kind == effect.Sub && byConstant:
			z = Move{from: x.from, operand: x.operand - y.operand}
		case op.Kind == effect.And && byConstant && x == Move{from: effect.RSP} && op.Dst >= effect.Registers:
			z = Move{kind: align, from: effect.RSP, operand: y.operand}
		}
		vars[op.Dst] = z
		if isFollowed(op.Dst) {
			written |= 1 << op.Dst
		}
	}
	for reg := range effect.Var(16) {
		if m := vars[reg]; written>>reg&1 != 0 {
			m.reg = reg
			if !isFollowed(m.from) || bits.OnesCount16(written) > 1 {
				m.kind = lose
			}
			moves = append(moves, m)
		}
	}
	return moves
}

// none is the register that a constant is an offset from.
const none = effect.MaxVars

// writes returns what a write to an address can do to the stack. That of a global or thread-local variable does nothing.
func writes(op *effect.Op, addr Move) []Move {
	switch {
	case op.Kind == effect.ClobberAll || addr.kind != set:
	case addr.from == none || addr.from == effect.FSBase:
		return nil
	case isFollowed(addr.from):
		move := Move{kind: store, from: addr.from, operand: addr.operand, least: 1, extra: uint16(op.Size)}
		if op.Kind == effect.Store {
			move.least = op.Size
		}
		return []Move{move}
	}
	return []Move{{kind: clobber}}
}
