//go:build amd64

package codecache

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// registerFacts is what straight code tells of the registers, if none of its branches is taken. The zero value knows nothing.
type registerFacts struct {
	of [16]fact
	// compared is what the last instruction tells of a register, if the next is a ja that falls through.
	compared    fact
	comparedReg x86.Reg
}

// fact says that the low width bytes of a register are below a bound, or what all of it holds.
type fact struct {
	width    uint64 // or 0
	bound    uint64
	constant arch.Addr // or 0
	// narrow says that its upper half is zero.
	narrow bool
}

// count returns how many values the register can have, from 0 up; or 0.
func (f fact) count() uint64 {
	if f.width == 8 || f.width == 4 && f.narrow {
		return f.bound
	}
	return 0
}

// follow takes the next instruction.
func (k *registerFacts) follow(i *Instruction) {
	const conditionAbove = 7
	written, known := i.Destination()
	if !known {
		*k = registerFacts{}
		return
	}
	if i.Flow == x86.Branch && i.Condition() == conditionAbove && k.compared.width != 0 {
		before := k.of[k.comparedReg]
		k.compared.narrow = before.narrow || before.width == 8 && before.bound <= 1<<32
		k.of[k.comparedReg] = k.compared
	}
	k.comparedReg, k.compared = comparison(i)
	if written != x86.NoReg {
		k.of[written] = k.result(i, written)
	}
}

// comparison recognises that of a register with a constant.
func comparison(i *Instruction) (x86.Reg, fact) {
	const opCompareAL, opCompareRAX, opGroup1Byte = 0x3c, 0x3d, 0x80
	ofRegister := i.HasModRM && !i.HasMemory() && i.Digit() == int(digitCmp)
	switch {
	case i.Opcode == opCompareAL:
		return x86.RAX, fact{width: 1, bound: uint64(uint8(i.Imm)) + 1}
	case i.Opcode == opGroup1Byte && ofRegister && (i.HasRex() || i.RM() < x86.RSP):
		return i.RM(), fact{width: 1, bound: uint64(uint8(i.Imm)) + 1}
	case i.Imm < 0:
	case i.Opcode == opCompareRAX:
		return x86.RAX, fact{width: i.OperandWidth(), bound: uint64(i.Imm) + 1}
	case (i.Opcode == opGroup1 || i.Opcode == opGroup1Short) && ofRegister:
		return i.RM(), fact{width: i.OperandWidth(), bound: uint64(i.Imm) + 1}
	}
	return x86.RAX, fact{}
}

// result returns the fact about what an instruction writes.
func (k *registerFacts) result(i *Instruction, written x86.Reg) fact {
	const opAndRAX, opZeroExtendByte, opZeroExtendWord, digitAnd = 0x25, 0x1b6, 0x1b7, 4
	width := i.OperandWidth()
	isGroup1 := i.Opcode == opGroup1 || i.Opcode == opGroup1Short
	var source fact
	if i.HasModRM && !i.HasMemory() {
		source = k.of[i.RM()]
	}
	switch {
	case width < 4:
		return fact{}
	case i.Opcode == opLea && i.RIPRelative() && width == 8 && !i.AddressSize:
		return fact{constant: i.End() + arch.Addr(i.Disp)}
	case (i.Opcode == opAndRAX || isGroup1 && i.Digit() == digitAnd) && i.Imm >= 0:
		return fact{width: 8, bound: uint64(i.Imm) + 1}
	case i.Opcode == opZeroExtendByte && (i.HasRex() || i.RM() < x86.RSP):
		return source.extended(1)
	case i.Opcode == opZeroExtendByte:
		return fact{}.extended(1)
	case i.Opcode == opZeroExtendWord:
		return source.extended(2)
	case i.Opcode == opStore:
		return k.of[i.Reg()].extended(width)
	case i.Opcode == opLoad:
		return source.extended(width)
	}
	return fact{narrow: width == 4 && (isGroup1 || i.Opcode == opLea)}
}

// extended returns the fact about a copy of the low bytes, with zeros above.
func (f fact) extended(width uint64) fact {
	switch {
	case width == 8:
		return f
	case f.width >= width:
		return fact{width: 8, bound: min(f.bound, 1<<(8*width))}
	}
	return fact{width: 8, bound: 1 << (8 * width), narrow: true}
}
