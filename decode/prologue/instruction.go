package prologue

import "math/bits"

// The registers with a role. Thumb code keeps its frame pointer in r7, and ARM code in r11.
const (
	r7, r11, ip = 7, 11, 12
	SP, LR, PC  = 13, 14, 15
)

// condition is an instruction's condition code plus 2, so that 0 means none. Flipping bit 0 negates it.
type condition uint8

// always is the code of no condition.
const always = 0xe

// operation is what an instruction does, as far as frames are concerned.
type operation uint8

const (
	other        operation = iota // only clobbers
	add                           // rd = rn + imm
	addRegister                   // rd = rn + imm*rm
	setConstant                   // rd = imm
	setTopHalf                    // the top half of rd = imm
	loadLiteral                   // rd, if not negative, = the word at the address imm. rn bytes are data there.
	load                          // regs = the words from rn+imm on; then rn += writeback
	store                         // the reverse
	branch                        // to the address imm
	branchIfZero                  // to the address imm, or on
	tableBranch                   // by the table of imm-byte entries that follows
	branchList                    // to one of the branches that follow the next instruction
	call
	ifThen // imm is ITSTATE
	supervisorCall
	undefined
)

type instruction struct {
	op             operation
	size           uint32
	condition      condition
	rd, rn, rm     int
	imm, writeback int32
	regs           []int
	// clobbers are the registers that get a value which is not followed.
	clobbers uint16
}

// when gives an instruction a condition code.
func (in instruction) when(code uint32) instruction {
	if code < always {
		in.condition = condition(code + 2)
	}
	return in
}

func field(word uint32, high, low int) uint32 { return word >> low & (1<<(high-low+1) - 1) }
func register(word uint32, low int) int       { return int(word >> low & 15) }
func isSet(word uint32, bit int) bool         { return word>>bit&1 != 0 }

func signExtend(value uint32, width int) int32 { return int32(value<<(32-width)) >> (32 - width) }

// signed applies the U bit of an addressing mode.
func signed(value uint32, up bool) int32 {
	if up {
		return int32(value)
	}
	return -int32(value)
}

func clobber(registers ...int) (in instruction) {
	for _, r := range registers {
		in.clobbers |= 1 << r
	}
	return in
}

func addition(rd, rn int, imm int32) instruction {
	return instruction{op: add, rd: rd, rn: rn, imm: imm}
}

func constant(rd int, value uint32) instruction {
	return instruction{op: setConstant, rd: rd, imm: int32(value)}
}

func literal(rd int, addr uint32, size int) instruction {
	return instruction{op: loadLiteral, rd: rd, rn: size, imm: int32(addr)}
}

func jump(op operation, from uint32, offset int32) instruction {
	return instruction{op: op, imm: int32(from) + offset}
}

// transfer is a load or a store of words, with the P and W bits of its addressing mode.
func transfer(isLoad bool, rn int, offset int32, preIndexed, writesBack bool, regs ...int) instruction {
	in := instruction{op: store, rn: rn, regs: regs}
	if isLoad {
		in.op = load
	}
	if preIndexed {
		in.imm = offset
	}
	if writesBack {
		in.writeback = offset
	}
	return in
}

// transferMultiple is ldm or stm, with their P, U and W bits.
func transferMultiple(isLoad bool, rn int, list uint32, before, up, writesBack bool) instruction {
	var regs []int
	for rest := list; rest != 0; rest &= rest - 1 {
		regs = append(regs, bits.TrailingZeros32(rest))
	}
	length := signed(4*uint32(len(regs)), up)
	in := transfer(isLoad, rn, length, !up, writesBack, regs...)
	if before == up {
		in.imm += 4
	}
	return in
}

// decodeCoprocessor reads the instructions that ARM and Thumb encode alike, which include VFP's.
func decodeCoprocessor(word, pc uint32) instruction {
	rn, rt, offset := register(word, 16), register(word, 12), signed(4*field(word, 7, 0), isSet(word, 23))
	switch {
	case word&0x0ff0_0000 == 0x0c50_0000: // mrrc, vmov
		return clobber(rt, rn)
	case word&0x0f10_0010 == 0x0e10_0010 && rt != PC: // mrc, vmov, vmrs
		return clobber(rt)
	case word&0x0f3f_0e00 == 0x0d1f_0a00: // vldr
		return literal(-1, pc&^3+uint32(offset), 4<<field(word, 8, 8))
	case word&0x0e20_0000 == 0x0c20_0000: // vpush, vpop and others that write back
		return addition(rn, rn, offset)
	}
	return instruction{}
}
