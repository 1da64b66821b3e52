// Package x86 finds the length, control flow and memory operand of x86 instructions.
//
// It is a table-driven decoder for code that moves, follows or patches instructions. It
// does not name them, and it accepts some encodings that the processor would refuse.
// Terms are those of the Intel manual, volume 2, chapter 2 and appendix A.
package x86

import "github.com/backstep-dev/backstep/arch"

// MaxLen is the length of the longest instruction.
const MaxLen = 15

// Mode is the width of the code segment.
type Mode uint8

// The modes that Linux runs programs in.
const (
	Mode64 Mode = iota
	Mode32
)

// Flow says where execution goes after an instruction.
type Flow uint8

// The kinds of control flow.
const (
	Next         Flow = iota // the following instruction
	Jump                     // Target
	Branch                   // Target or the following instruction, by the flags
	Loop                     // likewise, by rcx: loop, loope, loopne, jrcxz
	Call                     // Target
	IndirectJump             // the ModRM operand, or for APX's jmpabs the immediate
	IndirectCall             // the ModRM operand
	Return                   // the top of the stack
	Syscall                  // the syscall instruction
	Interrupt                // int3, int n, int1, into, sysenter
	Far                      // far jumps, calls and returns, iret, xbegin
)

// Direct reports whether the instruction holds its own Target.
func (f Flow) Direct() bool { return Jump <= f && f <= Call }

// Opcode is an opcode map in the high byte and an opcode in the low. Maps 0 to 3 are the
// one-byte map, 0F, 0F38 and 0F3A; so 0x131 is 0F 31.
type Opcode uint16

// Encoding is the family of prefix that selects the opcode map.
type Encoding uint8

// The encodings.
const (
	Legacy Encoding = iota
	VEX2
	VEX3
	XOP
	EVEX
	REX2 // of APX; only DecodeFlow gives it
)

// Reg is the number of a general register in instruction encodings.
type Reg int8

// The general registers, and the two other values that Inst.Base can take.
const (
	RAX Reg = iota
	RCX
	RDX
	RBX
	RSP
	RBP
	RSI
	RDI
	R8
	R9
	R10
	R11
	RIP   Reg = 16
	NoReg Reg = -1
)

// Prefixes that Inst.Repeat and Inst.Segment can hold.
const (
	PrefixRepne = 0xf2
	PrefixRep   = 0xf3
	PrefixFS    = 0x64
	PrefixGS    = 0x65
)

// Bits of Inst.Rex.
const (
	RexB = 1 << iota
	RexX
	RexR
	RexW
)

// Inst is one decoded instruction.
type Inst struct {
	Len      int
	Opcode   Opcode
	Flow     Flow
	Mode     Mode
	Encoding Encoding

	OperandSize, AddressSize bool  // the 66 and 67 prefixes
	Repeat, Segment          byte  // the last of F2 and F3, and of FS and GS, or 0
	Rex                      uint8 // from any encoding

	HasModRM bool
	ModRM    byte
	// The memory operand is Base + Index*Scale + Disp, if HasMemory says that there is one.
	Base, Index Reg
	Scale       uint8
	Disp        int32
	// Imm is the first immediate, sign-extended.
	Imm int64

	vvvv    Reg
	rexAt   int8 // offset of the REX, VEX or EVEX prefix, or -1
	modRMAt uint8
}

// Target returns where a Direct instruction at pc goes when it is taken.
func (i *Inst) Target(pc arch.Addr) arch.Addr {
	target := pc + arch.Addr(i.Len) + arch.Addr(i.Imm)
	if i.Mode == Mode32 {
		return arch.Addr(uint32(target))
	}
	return target
}

// Digit returns the reg field of ModRM, which extends the opcode in groups.
func (i *Inst) Digit() int { return int(i.ModRM >> 3 & 7) }

// HasMemory reports whether ModRM names memory.
func (i *Inst) HasMemory() bool { return i.HasModRM && i.ModRM < 0xc0 }

// RIPRelative reports whether the memory operand depends on the instruction's address.
func (i *Inst) RIPRelative() bool { return i.Base == RIP }

// DispOffset returns where the displacement of a RIP-relative operand lies in the instruction.
func (i *Inst) DispOffset() int { return int(i.modRMAt) + 1 }

// RM returns the register that ModRM names in place of memory.
func (i *Inst) RM() Reg { return Reg(i.ModRM&7 | i.Rex&RexB<<3) }

// Reg returns the register in the reg field of ModRM.
func (i *Inst) Reg() Reg { return Reg(i.ModRM>>3&7 | i.Rex&RexR<<1) }

// VVVV returns the extra register of a VEX, XOP or EVEX prefix, or NoReg.
func (i *Inst) VVVV() Reg { return i.vvvv }

// HasRex reports whether there is a REX prefix or the like, without which byte registers 4 to 7 are ah to bh.
func (i *Inst) HasRex() bool { return i.rexAt >= 0 }

// MayName reports whether any register field of the instruction holds r. The field might
// in fact name a vector register or extend the opcode. Implied operands do not count.
func (i *Inst) MayName(r Reg) bool {
	if i.vvvv == r || i.Base == r || i.Index == r {
		return true
	}
	if i.HasModRM {
		return i.Reg() == r || !i.HasMemory() && i.RM() == r
	}
	return i.traits()&regInOpcode != 0 && i.OpcodeReg() == r
}

// IsString reports whether this is movs, cmps, stos, lods or scas.
func (i *Inst) IsString() bool { return i.traits()&stringOp != 0 }

// Repeats reports whether this is a string instruction that runs rcx times.
func (i *Inst) Repeats() bool { return i.Repeat != 0 && i.IsString() }

// IsX87 reports whether the instruction belongs to the x87 unit, which remembers its address.
func (i *Inst) IsX87() bool { return i.Opcode&^7 == 0xd8 }

func (i *Inst) traits() trait {
	if i.Encoding != Legacy || int(i.Opcode) >= len(opcodeTraits) {
		return 0
	}
	return opcodeTraits[i.Opcode]
}
