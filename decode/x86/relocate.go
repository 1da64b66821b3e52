package x86

import "encoding/binary"

// Borrowable returns a register that the instruction neither implies nor names, but
// perhaps in the address of its ModRM memory operand.
func (i *Inst) Borrowable() Reg {
	for _, r := range [...]Reg{RSI, RDI} {
		if r != i.Reg() && r != i.vvvv {
			return r
		}
	}
	return RBP // reg and vvvv have taken the other two
}

// Rebase appends a RIP-relative instruction, whose bytes are code, with the Borrowable
// register in place of rip. The copy has the same length, and the same effect anywhere
// if that register holds the address of the original's end.
func (i *Inst) Rebase(dst, code []byte) []byte {
	dst = append(dst, code[:i.Len]...)
	moved := dst[len(dst)-i.Len:]
	moved[i.modRMAt] = 0x80 | i.ModRM&0x38 | byte(i.Borrowable())
	i.clearExtension(moved, RexB)
	return dst
}

// Absolute appends a RIP-relative instruction, whose bytes are code, with its operand at a
// fixed address. The copy is one byte longer.
func (i *Inst) Absolute(dst, code []byte, addr int32) []byte {
	const sibFollows, onlyDisp32 = 0x04, 0x25
	start := len(dst)
	dst = append(dst, code[:i.modRMAt]...)
	i.clearExtension(dst[start:], RexX)
	dst = append(dst, i.ModRM&0x38|sibFollows, onlyDisp32)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(addr))
	return append(dst, code[i.modRMAt+5:i.Len]...)
}

func (i *Inst) clearExtension(code []byte, bit byte) {
	switch {
	case i.rexAt < 0 || i.Encoding == VEX2:
	case i.Encoding == Legacy:
		code[i.rexAt] &^= bit
	default:
		code[i.rexAt+1] |= bit << 5 // stored inverted
	}
}
