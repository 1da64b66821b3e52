package x86

import "encoding/binary"

// Role is what an instruction does to its ModRM memory operand.
type Role uint8

// The roles.
const (
	OtherRole         Role = iota // not known, or not that simple
	Loads                         // it only reads it
	Stores                        // it only writes it, and changes no register
	Updates                       // it reads and writes it, and changes no register but the flags, rax and that of the reg field
	UpdatesAtomically             // likewise, under a lock
)

// Operand describes a ModRM memory operand.
type Operand struct {
	Role Role
	// Size is exact for an update, and otherwise no less than what is accessed.
	Size int
	// Disp is the displacement in bytes, which EVEX may have scaled.
	Disp int32
}

// integerRow gives a role for each digit, and a size unless that is the OperandWidth.
type integerRow struct {
	roles [8]Role
	size  int
}

var integerOperands = func() map[Opcode]integerRow {
	rows := map[Opcode]integerRow{}
	always := func(role Role) [8]Role { return [8]Role{role, role, role, role, role, role, role, role} }
	sized := func(roles [8]Role, size int, opcodes ...Opcode) {
		for _, opcode := range opcodes {
			rows[opcode] = integerRow{roles, size}
		}
	}
	// In a pair, the first opcode is that of bytes.
	pairs := func(roles [8]Role, opcodes ...Opcode) {
		for _, opcode := range opcodes {
			sized(roles, 1, opcode)
			sized(roles, 0, opcode+1)
		}
	}
	arithmetic := always(Updates)
	arithmetic[7] = Loads // cmp
	pairs(always(Updates), 0x00, 0x08, 0x10, 0x18, 0x20, 0x28, 0x30, 0xc0, 0xd0, 0xd2, 0x1b0, 0x1c0)
	pairs(always(Loads), 0x02, 0x0a, 0x12, 0x1a, 0x22, 0x2a, 0x32, 0x38, 0x3a, 0x84, 0x8a)
	pairs(always(UpdatesAtomically), 0x86)
	pairs(always(Stores), 0x88)
	pairs([8]Role{Stores}, 0xc6)
	pairs(arithmetic, 0x80)
	pairs([8]Role{Loads, Loads, Updates, Updates, Loads, Loads, Loads, Loads}, 0xf6)
	pairs([8]Role{Updates, Updates}, 0xfe)
	sized(arithmetic, 0, 0x83)
	sized([8]Role{4: Loads, Updates, Updates, Updates}, 0, 0x1ba)
	sized(always(Updates), 0, 0x1a4, 0x1a5, 0x1ac, 0x1ad)
	sized(always(Loads), 0, 0x69, 0x6b, 0x1af, 0x1b8, 0x1bc, 0x1bd)
	sized(always(Loads), 1, 0x1b6, 0x1be)
	sized(always(Loads), 2, 0x1b7, 0x1bf)
	sized(always(Loads), 4, 0x63)
	sized(always(Stores), 0, 0x1c3)
	for condition := range Opcode(16) {
		sized(always(Loads), 0, 0x140+condition)
		sized(always(Stores), 1, 0x190+condition)
	}
	return rows
}()

// vectorRow describes an SSE, VEX or EVEX instruction.
type vectorRow struct {
	role Role
	// size is the most that it accesses, or 0 for a vector.
	size int
	// whole says that it takes a whole vector, unless it is scalar or broadcasts.
	whole bool
}

var vectorOperands = func() map[Opcode]vectorRow {
	rows := map[Opcode]vectorRow{}
	add := func(row vectorRow, opcodes ...Opcode) {
		for _, opcode := range opcodes {
			rows[opcode] = row
		}
	}
	for _, span := range [][2]Opcode{
		{0x110, 0x116}, {0x12a, 0x12f}, {0x151, 0x170}, {0x1c2, 0x1c2}, {0x1c4, 0x1c6}, {0x1d0, 0x1f6}, {0x1f8, 0x1fe},
		{0x200, 0x20f}, {0x216, 0x21f}, {0x228, 0x22b}, {0x236, 0x247}, {0x258, 0x25b}, {0x278, 0x279}, {0x296, 0x29f}, {0x2a6, 0x2af},
		{0x2b6, 0x2bf}, {0x2c8, 0x2cd}, {0x2db, 0x2df}, {0x300, 0x30f}, {0x318, 0x318}, {0x320, 0x322}, {0x338, 0x338}, {0x340, 0x344},
		{0x360, 0x363},
	} {
		for opcode := span[0]; opcode <= span[1]; opcode++ {
			rows[opcode] = vectorRow{role: Loads}
		}
	}
	add(vectorRow{role: Loads, whole: true}, 0x110, 0x128, 0x16f, 0x174, 0x175, 0x176, 0x1da, 0x1db, 0x1de, 0x1df, 0x1eb, 0x1ef,
		0x1f8, 0x1fc, 0x226, 0x227, 0x23b, 0x31e, 0x31f, 0x325, 0x33e, 0x33f)
	add(vectorRow{role: Stores, whole: true}, 0x111, 0x129, 0x12b, 0x17f, 0x1e7)
	add(vectorRow{role: Stores, size: 8}, 0x113, 0x117, 0x17e, 0x1d6, 0x314, 0x315, 0x316, 0x317)
	add(vectorRow{role: Stores, size: 16}, 0x319, 0x339)
	add(vectorRow{role: Loads, size: 8}, 0x116, 0x16e, 0x2f0, 0x2f2, 0x2f3, 0x2f7, 0x3f0) // the last are of general registers
	return rows
}()

// Operand describes the memory operand of an instruction whose bytes are code. It returns false if the
// instruction has none, may access more than that and the stack, or scales its displacement in a way that is not known.
func (i *Inst) Operand(code []byte) (Operand, bool) {
	if !i.UsesMemory() || i.Irregular() {
		return Operand{}, false
	}
	if row, ok := integerOperands[i.Opcode]; ok && i.Encoding == Legacy && row.roles[i.Digit()] != OtherRole {
		operand := Operand{row.roles[i.Digit()], row.size, i.Disp}
		if operand.Size == 0 {
			operand.Size = int(i.OperandWidth())
		}
		if operand.Role == Updates && hasLock(code) {
			operand.Role = UpdatesAtomically
		}
		return operand, true
	}
	const crc32 = 0x2f1 // and without the prefix, a movbe that stores
	v := i.Vector(code)
	if i.Opcode == crc32 && i.Encoding == Legacy && v.Prefix == PrefixRepne {
		return Operand{Loads, int(i.OperandWidth()), i.Disp}, true
	}
	return i.vectorOperand(v)
}

func (i *Inst) vectorOperand(v Vector) (Operand, bool) {
	const movhps, movq = 0x116, 0x17e
	row := vectorOperands[i.Opcode]
	scalar := v.Prefix == PrefixRep || v.Prefix == PrefixRepne
	switch {
	case i.Encoding == XOP || i.Encoding == REX2:
		row = vectorRow{}
	case i.Opcode == movq && v.Prefix == PrefixRep:
		row.role = Loads
	case i.Opcode == movhps && scalar: // movshdup
		row.size = 0
	case (i.Opcode&^1 == 0x110 || i.Opcode == 0x12b) && scalar:
		row.size, row.whole = 8, false
	}
	operand := Operand{row.role, row.size, i.Disp}
	switch {
	case row.role == OtherRole:
		operand.Size = MaxAccess
	case row.size == 0:
		operand.Size = v.Size
	}
	if !i.ScaledDisplacement() || i.Disp == 0 {
		return operand, true
	}
	operand.Disp *= int32(v.Size)
	return operand, row.whole && !v.Broadcast
}

func hasLock(code []byte) bool {
	for _, b := range code {
		switch {
		case b == 0xf0:
			return true
		case b&0xf0 == 0x40, b&0xe7 == 0x26, b&0xfc == 0x64, b&0xfe == PrefixRepne: // other prefixes
		default:
			return false
		}
	}
	return false
}

// Through appends an instruction, whose bytes are code, with its memory operand at the address that
// the Borrowable register holds. The copy is no longer than the original, but for one byte.
func (i *Inst) Through(dst, code []byte) []byte {
	const disp8, disp32, hasSIB = 1, 2, 4
	rest := int(i.modRMAt) + 1
	if i.ModRM&7 == hasSIB {
		rest++
	}
	switch mod := i.ModRM >> 6; {
	case mod == disp8:
		rest++
	case mod == disp32 || i.Base == NoReg || i.Base == RIP:
		rest += binary.Size(i.Disp)
	}
	start := len(dst)
	dst = append(dst, code[:i.modRMAt]...)
	i.clearExtension(dst[start:], RexB|RexX)
	dst = append(dst, disp8<<6|i.ModRM&0x38|byte(i.Borrowable()), 0)
	return append(dst, code[rest:i.Len]...)
}
