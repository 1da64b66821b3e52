package x86

// Opcodes that callers single out.
const (
	OpPushf Opcode = 0x9c
	OpPopf  Opcode = 0x9d
	OpLeave Opcode = 0xc9
	OpInt3  Opcode = 0xcc
	OpInt1  Opcode = 0xf1
	OpCpuid Opcode = 0x1a2
)

// IsSyscall reports whether this is syscall, sysenter or int $0x80.
func (i *Inst) IsSyscall() bool {
	const intN, sysenter = 0xcd, 0x134
	return i.Flow == Syscall || i.Opcode == sysenter || i.Opcode == intN && byte(i.Imm) == 0x80
}

// Condition returns the condition code of a Branch, which its short and long forms and setcc share.
func (i *Inst) Condition() byte { return byte(i.Opcode) & 15 }

// OpcodeReg returns the register that the low bits of the opcode name, as in push and bswap.
func (i *Inst) OpcodeReg() Reg { return Reg(uint8(i.Opcode&7) | i.Rex&RexB<<3) }

// ComparisonEnded reports whether this is a repeated cmps or scas that has, by the flags, found what it looks for.
func (i *Inst) ComparisonEnded(flags uint64) bool {
	const zeroFlag = 1 << 6
	compares := i.Opcode&^9 == 0xa6
	return compares && (flags&zeroFlag != 0) == (i.Repeat == PrefixRepne)
}

// SavesXState reports whether this is one of the xsave instructions. Which components they
// write depends on the processor's bookkeeping, which a context switch can change.
func (i *Inst) SavesXState() bool {
	return i.Encoding == Legacy && i.HasMemory() &&
		(i.Opcode == 0x1ae && (i.Digit() == 4 || i.Digit() == 6 && !i.OperandSize) || i.Opcode == 0x1c7 && i.Digit() == 4)
}

// OnlyLoadsWidely recognises fxrstor, xrstor and gathers, whose accesses are hard to tell but change no memory.
func (i *Inst) OnlyLoadsWidely() bool {
	if i.Encoding != Legacy {
		return i.Opcode&^3 == 0x290
	}
	return i.Opcode == 0x1ae && i.Digit()&3 == 1
}

// OnlyLoads reports whether the instruction is known not to write its memory operand.
func (i *Inst) OnlyLoads() bool {
	return int(i.Opcode) < len(onlyLoads) && onlyLoads[i.Opcode]>>i.Digit()&1 != 0
}

// onlyLoads holds the digits with which common opcodes only read their memory operand.
var onlyLoads = func() (digits [0x200]uint8) {
	for _, opcode := range []Opcode{
		0x02, 0x03, 0x0a, 0x0b, 0x13, 0x1b, 0x22, 0x23, 0x2a, 0x2b, 0x32, 0x33, 0x38, 0x39, 0x3a, 0x3b,
		0x63, 0x69, 0x6b, 0x84, 0x85, 0x8a, 0x8b, 0x110, 0x128, 0x12a, 0x12e, 0x12f, 0x158, 0x159, 0x15c,
		0x15e, 0x16e, 0x16f, 0x1af, 0x1b6, 0x1b7, 0x1be, 0x1bf,
	} {
		digits[opcode] = 0xff
	}
	const cmp, test, multiplyOrDivide, push = 1 << 7, 1 << 0, 0xf0, 1 << 6
	digits[0x80], digits[0x81], digits[0x83] = cmp, cmp, cmp
	digits[0xf6], digits[0xf7], digits[0xff] = test|multiplyOrDivide, test|multiplyOrDivide, push
	return digits
}()

// FlagUse says what an instruction does to the six status flags.
type FlagUse uint8

// The uses.
const (
	OtherUse      FlagUse = iota
	KeepsCarry            // it replaces the other five
	ReplacesFlags         // all six, without reading any
	OnlyCompares          // likewise, and changes nothing else
)

// flagUses is by opcode and digit.
var flagUses = func() (uses [0x100][8]FlagUse) {
	const add, or, and, sub, xor, cmp = 0, 1, 4, 5, 6, 7
	all := func(use FlagUse) [8]FlagUse { return [8]FlagUse{use, use, use, use, use, use, use, use} }
	for _, digit := range []int{add, or, and, sub, xor, cmp} {
		use := ReplacesFlags
		if digit == cmp {
			use = OnlyCompares
		}
		for form := range 6 {
			uses[8*digit+form] = all(use)
		}
		uses[0x80][digit], uses[0x81][digit], uses[0x83][digit] = use, use, use
	}
	for _, test := range []int{0x84, 0x85, 0xa8, 0xa9} {
		uses[test] = all(OnlyCompares)
	}
	const test, neg = 0, 3
	uses[0xf7] = [8]FlagUse{test: OnlyCompares, neg: ReplacesFlags}
	uses[0xff] = [8]FlagUse{KeepsCarry, KeepsCarry} // inc, dec
	uses[0xf6], uses[0xfe] = uses[0xf7], uses[0xff]
	return uses
}()

// FlagUse knows the common integer instructions, and gives OtherUse for the rest.
func (i *Inst) FlagUse() FlagUse {
	if int(i.Opcode) >= len(flagUses) || i.Encoding != Legacy {
		return OtherUse
	}
	return flagUses[i.Opcode][i.Digit()]
}
