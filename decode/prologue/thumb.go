package prologue

import "math/bits"

// In this file pc is what an instruction reads as the pc: its address plus 4.
// The sections are those of the ARMv7-A Architecture Reference Manual.

func isWide(half uint32) bool { return half >= 0xe800 }

// decodeNarrow reads a 16-bit instruction (A6.2).
func decodeNarrow(half, pc uint32) instruction {
	low, middle, high, imm8 := int(half&7), int(field(half, 5, 3)), int(field(half, 10, 8)), half&0xff
	switch half >> 11 {
	case 0x00, 0x01, 0x02, 0x0d, 0x0f, 0x11: // shifts; loads at an offset
		return clobber(low)
	case 0x03:
		if isSet(half, 10) {
			return addition(low, middle, signed(field(half, 8, 6), !isSet(half, 9)))
		}
		return clobber(low)
	case 0x04:
		return constant(high, imm8)
	case 0x06, 0x07:
		return addition(high, high, signed(imm8, !isSet(half, 11)))
	case 0x08:
		return decodeNarrowRegisters(half)
	case 0x09:
		return literal(high, pc&^3+4*imm8, 4)
	case 0x0a, 0x0b: // at a register's offset, where the stores come first
		if field(half, 11, 9) >= 3 {
			return clobber(low)
		}
	case 0x12, 0x13:
		return transfer(isSet(half, 11), SP, int32(4*imm8), true, false, high)
	case 0x14: // adr
		return constant(high, pc&^3+4*imm8)
	case 0x15:
		return addition(high, SP, int32(4*imm8))
	case 0x16, 0x17:
		return decodeNarrowMiscellaneous(half, pc)
	case 0x18, 0x19:
		isLoad := isSet(half, 11)
		return transferMultiple(isLoad, high, imm8, false, true, !isLoad || !isSet(imm8, high))
	case 0x1a, 0x1b:
		return decodeNarrowConditional(half, pc)
	case 0x1c:
		return jump(branch, pc, signExtend(half<<1, 12))
	}
	return instruction{}
}

func decodeNarrowConditional(half, pc uint32) instruction {
	switch code := field(half, 11, 8); code {
	case 0xe:
		return instruction{op: undefined}
	case 0xf:
		return instruction{op: supervisorCall}
	default:
		return jump(branch, pc, signExtend(half<<1, 9)).when(code)
	}
}

func decodeNarrowRegisters(half uint32) instruction {
	rd, rm := int(half&7|half>>4&8), register(half, 3)
	switch half >> 8 {
	case 0x44:
		return instruction{op: addRegister, rd: rd, rn: rd, rm: rm, imm: 1}
	case 0x45: // cmp
		return instruction{}
	case 0x46:
		return addition(rd, rm, 0)
	case 0x47:
		if isSet(half, 7) {
			return instruction{op: call}
		}
		return addition(PC, rm, 0)
	}
	if isComparison(field(half, 9, 6)) {
		return instruction{}
	}
	return clobber(int(half & 7))
}

func isComparison(opcode uint32) bool { return opcode == 8 || opcode == 10 || opcode == 11 }

func decodeNarrowMiscellaneous(half, pc uint32) instruction {
	switch {
	case half&0xff00 == 0xb000:
		return addition(SP, SP, signed(4*field(half, 6, 0), !isSet(half, 7)))
	case half&0xf500 == 0xb100:
		return jump(branchIfZero, pc, int32(field(half, 9, 9)<<6|field(half, 7, 3)<<1))
	case half&0xf700 == 0xb200: // extend, reverse
		return clobber(int(half & 7))
	case half&0xfe00 == 0xb400:
		return transferMultiple(false, SP, half&0xff|field(half, 8, 8)<<LR, true, false, true)
	case half&0xfe00 == 0xbc00:
		return transferMultiple(true, SP, half&0xff|field(half, 8, 8)<<PC, false, true, true)
	case half&0xff00 == 0xbf00 && half&15 != 0:
		return instruction{op: ifThen, imm: int32(half & 0xff)}
	}
	return instruction{}
}

// decodeWide reads a 32-bit instruction (A6.3), whose first half is the high one of word.
func decodeWide(word, pc uint32) instruction {
	rn, rd := register(word, 16), register(word, 8)
	switch {
	case word&0xfe40_0000 == 0xe800_0000:
		return transferMultiple(isSet(word, 20), rn, word&0xffff, isSet(word, 24), isSet(word, 23), isSet(word, 21))
	case word&0xfe40_0000 == 0xe840_0000:
		return decodeWideDual(word, pc)
	case word&0xffef_70f0 == 0xea4f_0000: // mov
		return addition(rd, register(word, 0), 0)
	case word&0xfff0_70f0 == 0xeb00_0000, word&0xfff0_70f0 == 0xeba0_0000:
		return instruction{op: addRegister, rd: rd, rn: rn, rm: register(word, 0), imm: signed(1, !isSet(word, 23))}
	case word&0xec00_0000 == 0xec00_0000:
		return decodeCoprocessor(word, pc)
	case word&0xf800_8000 == 0xf000_8000:
		return decodeWideBranch(word, pc)
	case word&0xf800_8000 == 0xf000_0000 && rd != PC:
		return decodeWideImmediate(word, pc)
	case word&0xfe00_0000 == 0xf800_0000:
		return decodeWideSingle(word, pc)
	case word&0xff80_0000 == 0xfb80_0000 && register(word, 12) != PC: // long multiplication
		return clobber(rd, register(word, 12))
	case rd != PC: // which would be a comparison
		return clobber(rd)
	}
	return instruction{}
}

func decodeWideDual(word, pc uint32) instruction {
	rn, rt, rt2, isLoad := register(word, 16), register(word, 12), register(word, 8), isSet(word, 20)
	offset := signed(4*field(word, 7, 0), isSet(word, 23))
	switch {
	case word&0xffff_ffe0 == 0xe8df_f000:
		return instruction{op: tableBranch, imm: 1 << field(word, 4, 4)}
	case !isSet(word, 24) && !isSet(word, 21): // exclusive, whose results go to scratch registers or to saved ones
		return instruction{}
	case rn == PC:
		in := literal(-1, pc&^3+uint32(offset), 8)
		in.clobbers = clobber(rt, rt2).clobbers
		return in
	}
	return transfer(isLoad, rn, offset, isSet(word, 24), isSet(word, 21), rt, rt2)
}

func decodeWideBranch(word, pc uint32) instruction {
	sign, j1, j2 := field(word, 26, 26), field(word, 13, 13), field(word, 11, 11)
	switch {
	case isSet(word, 14):
		return instruction{op: call}
	case isSet(word, 12):
		offset := sign<<24 | (j1^sign^1)<<23 | (j2^sign^1)<<22 | field(word, 25, 16)<<12 | field(word, 10, 0)<<1
		return jump(branch, pc, signExtend(offset, 25))
	case field(word, 25, 22) < always:
		offset := sign<<20 | j2<<19 | j1<<18 | field(word, 21, 16)<<12 | field(word, 10, 0)<<1
		return jump(branch, pc, signExtend(offset, 21)).when(field(word, 25, 22))
	case word&0xfff0_f000 == 0xf7f0_a000:
		return instruction{op: undefined}
	}
	return instruction{}
}

func decodeWideImmediate(word, pc uint32) instruction {
	rn, rd := register(word, 16), register(word, 8)
	imm := field(word, 26, 26)<<11 | field(word, 14, 12)<<8 | field(word, 7, 0)
	switch opcode := field(word, 25, 21); {
	case opcode == 0x02 && rn == PC:
		return constant(rd, expandThumb(imm))
	case opcode == 0x03 && rn == PC:
		return constant(rd, ^expandThumb(imm))
	case opcode == 0x08, opcode == 0x0d:
		return addition(rd, rn, signed(expandThumb(imm), opcode == 0x08))
	case (opcode == 0x10 || opcode == 0x15) && rn == PC:
		return constant(rd, pc&^3+uint32(signed(imm, opcode == 0x10)))
	case opcode == 0x10, opcode == 0x15:
		return addition(rd, rn, signed(imm, opcode == 0x10))
	case opcode == 0x12:
		return constant(rd, uint32(rn)<<12|imm)
	case opcode == 0x16:
		return instruction{op: setTopHalf, rd: rd, imm: int32(uint32(rn)<<12 | imm)}
	}
	return clobber(rd)
}

// expandThumb is ThumbExpandImm (A6.3.2).
func expandThumb(imm uint32) uint32 {
	if imm < 0x400 {
		return imm & 0xff * [...]uint32{1, 0x0001_0001, 0x0100_0100, 0x0101_0101}[imm>>8]
	}
	return bits.RotateLeft32(0x80|imm&0x7f, -int(imm>>7))
}

func decodeWideSingle(word, pc uint32) instruction {
	rn, rt, isLoad, isWord := register(word, 16), register(word, 12), isSet(word, 20), field(word, 22, 21) == 2
	switch {
	case isWord && isLoad && rn == PC:
		return literal(rt, pc&^3+uint32(signed(field(word, 11, 0), isSet(word, 23))), 4)
	case isWord && isSet(word, 23):
		return transfer(isLoad, rn, int32(field(word, 11, 0)), true, false, rt)
	case isWord && isSet(word, 11):
		return transfer(isLoad, rn, signed(field(word, 7, 0), isSet(word, 9)), isSet(word, 10), isSet(word, 8), rt)
	case isLoad && (isWord || rt != PC): // not a preload
		return clobber(rt)
	}
	return instruction{}
}
