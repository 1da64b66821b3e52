package x86

// APX adds the prefix REX2, and an EVEX map of integer instructions. See chapter 3 of Intel's
// "Advanced Performance Extensions Architecture Specification".
const (
	prefixREX2   = 0xd5
	opcodeJMPABS = 0xa1
	promotedMap  = 4
)

// rex2Opcode consumes the payload of a REX2 prefix and the opcode. The payload's top bit stands for 0F.
func (d *decoder) rex2Opcode() form {
	payload := d.next()
	d.Encoding, d.Rex = REX2, payload&15
	d.Opcode = Opcode(payload>>7)<<8 | Opcode(d.next())
	if d.Opcode == opcodeJMPABS && d.Rex&RexW == 0 && !d.AddressSize {
		return 'o'
	}
	switch d.Opcode >> 4 {
	case 0x04, 0x07, 0x0a, 0x0e, 0x13, 0x18: // rows of the opcode maps that REX2 reserves
		return '-'
	}
	if d.Opcode >= 0x100 {
		return twoByteForms[byte(d.Opcode)]
	}
	if opcodeTraits[d.Opcode]&only32 != 0 {
		return '-'
	}
	return oneByteForms[d.Opcode]
}

// promotedForm returns the form of an opcode in the EVEX map of integer instructions.
func (d *decoder) promotedForm() form {
	d.OperandSize = d.code[d.rexAt+2]&3 == 1 // the pp field stands for the prefix 66
	switch opcode := byte(d.Opcode); opcode {
	case 0x24, 0x2c: // shld, shrd
		return 'B'
	case 0x69, 0x6b, 0x80, 0x81, 0x83, 0xc0, 0xc1, 0xf6, 0xf7:
		return oneByteForms[opcode]
	}
	return 'm'
}
