package x86

// Borrowable returns a register that the instruction neither names nor implies, given
// that it has a ModRM memory operand.
func (i *Inst) Borrowable() Reg {
	candidates := [...]Reg{RSI, RDI, RBP}
	for _, r := range candidates[:2] {
		if !i.MayName(r) {
			return r
		}
	}
	return candidates[2] // reg and vvvv have taken the other two
}

// Rebase appends a RIP-relative instruction, whose bytes are code, with the Borrowable
// register in place of rip. The copy has the same length, and the same effect anywhere
// if that register holds the address of the original's end.
func (i *Inst) Rebase(dst, code []byte) []byte {
	dst = append(dst, code[:i.Len]...)
	moved := dst[len(dst)-i.Len:]
	moved[i.modRMAt] = 0x80 | i.ModRM&0x38 | byte(i.Borrowable())
	switch {
	case i.rexAt < 0 || i.Encoding == VEX2:
	case i.Encoding == Legacy:
		moved[i.rexAt] &^= RexB
	default:
		moved[i.rexAt+1] |= RexB << 5 // stored inverted
	}
	return dst
}
