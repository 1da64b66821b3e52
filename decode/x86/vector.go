package x86

// Vector is what an SSE, VEX or EVEX instruction's prefixes say of its operands.
type Vector struct {
	// Prefix is the one that selects among instructions with the same opcode: 0, 0x66, PrefixRep or PrefixRepne.
	Prefix byte
	// Size is that of the vectors, in bytes.
	Size int
	// These number vector registers, of which EVEX has 32. RM counts only without HasMemory.
	Reg, RM, VVVV int

	// Mask is an opmask register, or 0 for none. Zeroing clears the elements that it leaves out.
	Mask    int
	Zeroing bool
	// Broadcast says that memory holds one element, for all.
	Broadcast bool
}

// Vector decodes those of an instruction whose bytes are code.
func (i *Inst) Vector(code []byte) Vector {
	v := Vector{Size: 16, Reg: int(i.Reg()), RM: int(i.RM()), VVVV: int(i.vvvv), Prefix: i.Repeat}
	if i.Encoding == Legacy || i.Encoding == REX2 {
		if v.Prefix == 0 && i.OperandSize {
			v.Prefix = 0x66
		}
		return v
	}
	payload := code[i.rexAt+1:]
	last := payload[0]
	if i.Encoding != VEX2 {
		last = payload[1]
	}
	v.Prefix = [...]byte{0, 0x66, PrefixRep, PrefixRepne}[last&3]
	if i.Encoding != EVEX {
		v.Size <<= last >> 2 & 1
		return v
	}
	v.Reg |= int(^payload[0] & 0x10)
	v.RM |= int(^payload[0] >> 2 & 0x10)
	v.VVVV |= int(^payload[2] << 1 & 0x10)
	v.Mask, v.Zeroing = int(payload[2]&7), payload[2]&0x80 != 0
	v.Size <<= min(payload[2]>>5&3, 2)
	if payload[2]&0x10 != 0 {
		v.Broadcast = i.HasMemory()
		if !v.Broadcast { // the length bits then choose the rounding
			v.Size = 64
		}
	}
	return v
}
