package x86

import "github.com/backstep-dev/backstep/arch"

// MaxAccess is the most that one ordinary memory operand covers.
const MaxAccess = 64

// Address returns the address of the ModRM memory operand, for the instruction at regs.PC().
// An 8-bit displacement of EVEX is taken unscaled.
func (i *Inst) Address(regs *arch.Registers) arch.Addr {
	offset := uint64(int64(i.Disp))
	switch i.Base {
	case RIP:
		offset += regs.Rip + uint64(i.Len)
	case NoReg:
	default:
		offset += *regs.General(int(i.Base))
	}
	if i.Index != NoReg {
		offset += *regs.General(int(i.Index)) * uint64(i.Scale)
	}
	return i.inSegment(regs, offset)
}

func (i *Inst) truncate(offset uint64) arch.Addr {
	if i.AddressSize || i.Mode == Mode32 {
		return arch.Addr(uint32(offset))
	}
	return arch.Addr(offset)
}

func (i *Inst) inSegment(regs *arch.Registers, offset uint64) arch.Addr {
	addr := i.truncate(offset)
	switch i.Segment {
	case PrefixFS:
		addr += arch.Addr(regs.FsBase)
	case PrefixGS:
		addr += arch.Addr(regs.GsBase)
	}
	if i.Mode == Mode32 {
		return arch.Addr(uint32(addr))
	}
	return addr
}

// UsesMemory reports whether the instruction accesses its ModRM memory operand.
func (i *Inst) UsesMemory() bool { return i.HasMemory() && i.traits()&noAccess == 0 }

// Pushes reports whether the instruction stores one value below the stack pointer.
func (i *Inst) Pushes() bool {
	return i.traits()&pushes != 0 || i.Flow == IndirectCall || i.Opcode == 0xff && i.Digit() == 6
}

// Pops reports whether the instruction loads one value from the top of the stack.
func (i *Inst) Pops() bool { return i.traits()&pops != 0 }

// Irregular reports whether the instruction can access memory other than by a push, a pop
// or at most MaxAccess bytes at its ModRM operand.
func (i *Inst) Irregular() bool {
	return i.irregularAccess() != nil || i.IsString() || i.vectorIndexed()
}

// ScaledDisplacement reports whether Disp counts in units of the operand's size, as EVEX's 8-bit one does.
func (i *Inst) ScaledDisplacement() bool { return i.Encoding == EVEX && i.ModRM>>6 == 1 }

// vectorIndexed recognises gathers and scatters.
func (i *Inst) vectorIndexed() bool {
	return i.Encoding != Legacy && (i.Opcode&^3 == 0x290 || i.Opcode&^3 == 0x2a0)
}

// Accesses appends ranges that hold every byte which the instruction at regs.PC() reads or
// writes; for a repeated one, in its next iteration. Each access begins where a range begins,
// but the range may be longer. It returns false if the general registers do not determine them.
func (i *Inst) Accesses(dst []arch.Range, regs *arch.Registers) ([]arch.Range, bool) {
	if i.vectorIndexed() || i.Flow >= Syscall {
		return dst, false
	}
	if access := i.irregularAccess(); access != nil {
		span := access(i, regs)
		return append(dst, span), span.Len() != 0
	}
	word := uint64(8 >> i.Mode)
	if i.OperandSize && i.Rex&RexW == 0 && i.Flow == Next {
		word = 2
	}
	if i.Pushes() {
		dst = append(dst, arch.Span(regs.SP()-arch.Addr(word), word))
	}
	if i.Pops() {
		dst = append(dst, arch.Span(regs.SP(), word))
	}
	if i.traits()&viaRSI != 0 {
		dst = append(dst, arch.Span(i.inSegment(regs, regs.Rsi), i.ElementSize()))
	}
	if i.traits()&viaRDI != 0 {
		dst = append(dst, arch.Span(i.truncate(regs.Rdi), i.ElementSize()))
	}
	if !i.UsesMemory() {
		return dst, true
	}
	addr := i.Address(regs)
	if i.Pops() && i.Base == RSP { // pop computes its destination afterwards
		addr += arch.Addr(word)
	}
	dst = append(dst, arch.Span(addr, MaxAccess))
	if i.ScaledDisplacement() && i.Disp != 0 { // by the operand's size, which we do not know
		for scale := int32(2); scale <= MaxAccess; scale *= 2 {
			dst = append(dst, arch.Span(addr+arch.Addr(i.Disp*(scale-1)), MaxAccess))
		}
	}
	return dst, true
}

// ElementSize returns the bytes that one iteration of a string instruction moves.
func (i *Inst) ElementSize() uint64 {
	if i.Opcode&1 == 0 {
		return 1
	}
	return i.OperandWidth()
}

// OperandWidth returns the bytes of an integer operand that is not a single byte.
func (i *Inst) OperandWidth() uint64 {
	switch {
	case i.Rex&RexW != 0:
		return 8
	case i.OperandSize:
		return 2
	}
	return 4
}

// accessRule finds an irregular access. An empty range means that it cannot be determined.
type accessRule func(*Inst, *arch.Registers) arch.Range

type irregularRow struct {
	applies func(*Inst) bool // nil for always
	access  accessRule
}

func (i *Inst) irregularAccess() accessRule {
	row, listed := irregularAccesses[i.Opcode]
	if !listed || row.applies != nil && !row.applies(i) {
		return nil
	}
	return row.access
}

var irregularAccesses = map[Opcode]irregularRow{
	0xa0: {nil, atImmediate}, 0xa1: {nil, atImmediate}, 0xa2: {nil, atImmediate}, 0xa3: {nil, atImmediate},
	0xc8:  {nil, undetermined},                       // enter
	0xc9:  {nil, atFrame},                            // leave
	0xd7:  {nil, atTableEntry},                       // xlat
	0xdd:  {withDigits(4, 6), operandOfSize(108)},    // frstor, fnsave
	0x101: {isClzero, undetermined},                  // clzero
	0x1a3: {(*Inst).HasMemory, atBit},                // bt
	0x1ab: {(*Inst).HasMemory, atBit},                // bts
	0x1b3: {(*Inst).HasMemory, atBit},                // btr
	0x1bb: {(*Inst).HasMemory, atBit},                // btc
	0x1ae: {withDigits(0, 1, 4, 5, 6), undetermined}, // fxsave, fxrstor, xsave, xrstor, xsaveopt
	0x1c7: {withDigits(3, 4, 5), undetermined},       // xrstors, xsavec, xsaves
	0x1f7: {nil, atMaskedStore},                      // maskmovq, maskmovdqu
	0x24b: {(*Inst).HasMemory, undetermined},         // tile loads and stores
	0x2f8: {nil, undetermined},                       // movdir64b, enqcmd
}

func withDigits(digits ...int) func(*Inst) bool {
	var set uint8
	for _, digit := range digits {
		set |= 1 << digit
	}
	return func(i *Inst) bool { return i.HasMemory() && set>>i.Digit()&1 != 0 }
}

func isClzero(i *Inst) bool { return i.ModRM == 0xfc }

func undetermined(*Inst, *arch.Registers) arch.Range { return arch.Range{} }

func atFrame(_ *Inst, regs *arch.Registers) arch.Range { return arch.Span(arch.Addr(regs.Rbp), 8) }

func atImmediate(i *Inst, regs *arch.Registers) arch.Range {
	return arch.Span(i.inSegment(regs, uint64(i.Imm)), 8)
}

func atTableEntry(i *Inst, regs *arch.Registers) arch.Range {
	return arch.Span(i.inSegment(regs, regs.Rbx+regs.Rax&0xff), 1)
}

func atMaskedStore(i *Inst, regs *arch.Registers) arch.Range {
	return arch.Span(i.inSegment(regs, regs.Rdi), 16)
}

func operandOfSize(size uint64) accessRule {
	return func(i *Inst, regs *arch.Registers) arch.Range { return arch.Span(i.Address(regs), size) }
}

// atBit follows a signed bit offset, which can reach far from the operand.
func atBit(i *Inst, regs *arch.Registers) arch.Range {
	size := i.OperandWidth()
	unused := 64 - 8*size
	bit := int64(*regs.General(int(i.Reg()))<<unused) >> unused
	return arch.Span(i.Address(regs)+arch.Addr(bit>>3&-int64(size)), size)
}
