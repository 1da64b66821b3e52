package x86

// destination says where an opcode names the one general register that it writes.
type destination uint8

const (
	unknownDestination destination = iota
	noDestination
	inRM // or in memory
	inReg
	inOpcode
	inAccumulator

	// byteSized is added to one of those.
	byteSized destination = 0x80
)

// destinations are by opcode and digit.
var destinations = func() (table [0x200][8]destination) {
	set := func(where destination, opcodes ...Opcode) {
		for _, opcode := range opcodes {
			for digit := range table[opcode] {
				table[opcode][digit] = where
			}
		}
	}
	for n := range Opcode(8) {
		arithmetic := n << 3
		set(inRM|byteSized, arithmetic)
		set(inRM, arithmetic+1)
		set(inReg|byteSized, arithmetic+2)
		set(inReg, arithmetic+3)
		set(inAccumulator, arithmetic+4, arithmetic+5)
		set(inOpcode|byteSized, 0xb0+n)
		set(inOpcode, 0xb8+n)
		set(inReg, 0x140+n, 0x148+n)                         // cmov
		set(inRM|byteSized, 0x190+n, 0x198+n)                // set
		set(noDestination, 0x70+n, 0x78+n, 0x180+n, 0x188+n) // conditional branches
	}
	set(noDestination, 0x38, 0x39, 0x3a, 0x3b, 0x3c, 0x3d, 0x84, 0x85, 0xa8, 0xa9, 0x11f) // cmp, test, nop
	set(noDestination, 0x110, 0x111, 0x128, 0x129, 0x16f, 0x17f)                          // vector moves
	set(inRM|byteSized, 0x80, 0x88, 0xc0, 0xd0, 0xd2)
	set(inRM, 0x81, 0x83, 0x89, 0xc1, 0xd1, 0xd3)
	set(inReg|byteSized, 0x8a)
	set(inReg, 0x63, 0x69, 0x6b, 0x8b, 0x8d, 0x1af, 0x1b6, 0x1b7, 0x1be, 0x1bf)
	const compare = 7
	table[0x80][compare], table[0x81][compare], table[0x83][compare] = noDestination, noDestination, noDestination
	table[0xc6][0], table[0xc7][0] = inRM|byteSized, inRM
	return table
}()

// Destination returns the only general register that a common instruction can change, or NoReg if it changes none.
// It returns false for any other instruction, and for all that use the stack.
func (i *Inst) Destination() (Reg, bool) {
	if i.Encoding != Legacy || int(i.Opcode) >= len(destinations) || i.Mode != Mode64 {
		return NoReg, false
	}
	where, reg := destinations[i.Opcode][i.Digit()], NoReg
	switch where &^ byteSized {
	case unknownDestination:
		return NoReg, false
	case inRM:
		if !i.HasMemory() {
			reg = i.RM()
		}
	case inReg:
		reg = i.Reg()
	case inOpcode:
		reg = i.OpcodeReg()
	case inAccumulator:
		reg = RAX
	}
	if where&byteSized != 0 && !i.HasRex() && reg >= RSP { // ah to bh
		reg -= RSP
	}
	return reg, true
}
