package prologue

import "math/bits"

// decodeARM reads an ARM instruction (A5.1). pc is what that reads as the pc: its address plus 8.
func decodeARM(word, pc uint32) instruction {
	switch code := word >> 28; {
	case code != 0xf:
		return decodeConditional(word, pc).when(code)
	case field(word, 27, 25) == 5: // blx
		return instruction{op: call}
	}
	return instruction{}
}

func decodeConditional(word, pc uint32) instruction {
	rn, rt := register(word, 16), register(word, 12)
	before, up, isLoad := isSet(word, 24), isSet(word, 23), isSet(word, 20)
	switch class := field(word, 27, 25); {
	case word&0x0fff_fff0 == 0x012f_ff10: // bx
		return addition(PC, register(word, 0), 0)
	case word&0x0fff_fff0 == 0x012f_ff30, class == 5 && isSet(word, 24):
		return instruction{op: call}
	case class == 0 && word&0x90 == 0x90:
		return decodeExtra(word)
	case class <= 1:
		return decodeArithmetic(word, pc)
	case class == 2 && !isSet(word, 22) && isLoad && rn == PC:
		return literal(rt, pc+uint32(signed(field(word, 11, 0), up)), 4)
	case class == 2 && !isSet(word, 22):
		return transfer(isLoad, rn, signed(field(word, 11, 0), up), before, !before || isSet(word, 21), rt)
	case word&0x0ff0_00f0 == 0x07f0_00f0:
		return instruction{op: undefined}
	case class == 3 && isSet(word, 4) && rt == PC: // division, and some multiplications
		return clobber(rn)
	case class == 3 && isSet(word, 4), class <= 3 && isLoad:
		return clobber(rt)
	case class == 4:
		return transferMultiple(isLoad, rn, word&0xffff, before, up, isSet(word, 21))
	case class == 5:
		return jump(branch, pc, signExtend(word<<2, 26))
	case field(word, 27, 24) == 0xf:
		return instruction{op: supervisorCall}
	case class >= 6:
		return decodeCoprocessor(word, pc)
	}
	return instruction{}
}

// decodeExtra reads multiplications, and transfers of half and double words.
func decodeExtra(word uint32) instruction {
	rn, rt, before := register(word, 16), register(word, 12), isSet(word, 24)
	switch kind := field(word, 6, 5); {
	case kind == 0 && field(word, 24, 23) == 0:
		return clobber(rn)
	case kind == 0 && field(word, 24, 23) == 1:
		return clobber(rn, rt)
	case kind == 0, isSet(word, 20):
		return clobber(rt)
	case kind == 1 || rt >= LR:
		return instruction{}
	case isSet(word, 22) && rn != PC:
		offset := signed(field(word, 11, 8)<<4|field(word, 3, 0), isSet(word, 23))
		return transfer(kind == 2, rn, offset, before, !before || isSet(word, 21), rt, rt+1)
	case kind == 2:
		return clobber(rt, rt+1)
	}
	return instruction{}
}

func decodeArithmetic(word, pc uint32) instruction {
	const subtract, sum, move, moveNot = 0x2, 0x4, 0xd, 0xf
	rn, rd, rm, opcode := register(word, 16), register(word, 12), register(word, 0), field(word, 24, 21)
	isImmediate, isPlain := isSet(word, 25), field(word, 11, 4) == 0
	imm := bits.RotateLeft32(word&0xff, -2*int(field(word, 11, 8)))
	adds := opcode == sum || opcode == subtract
	switch {
	case word&0x0ff0_0000 == 0x0300_0000:
		return constant(rd, uint32(rn)<<12|field(word, 11, 0))
	case word&0x0ff0_0000 == 0x0340_0000:
		return instruction{op: setTopHalf, rd: rd, imm: int32(uint32(rn)<<12 | field(word, 11, 0))}
	case word&0x0fff_fff0 == 0x008f_f100: // add pc, pc, rm, lsl #2
		return instruction{op: branchList}
	case word&0x0ff0_00f0 == 0x0160_0010: // clz
		return clobber(rd)
	case opcode&0xc == 0x8: // comparisons and hints
		return instruction{}
	case isImmediate && adds && rn == PC:
		return constant(rd, pc+uint32(signed(imm, opcode == sum)))
	case isImmediate && adds:
		return addition(rd, rn, signed(imm, opcode == sum))
	case isImmediate && opcode == move:
		return constant(rd, imm)
	case isImmediate && opcode == moveNot:
		return constant(rd, ^imm)
	case !isImmediate && isPlain && adds:
		return instruction{op: addRegister, rd: rd, rn: rn, rm: rm, imm: signed(1, opcode == sum)}
	case !isImmediate && isPlain && opcode == move:
		return addition(rd, rm, 0)
	}
	return clobber(rd)
}
