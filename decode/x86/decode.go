package x86

import "errors"

// The ways in which decoding fails.
var (
	ErrTruncated = errors.New("the instruction is cut short")
	ErrInvalid   = errors.New("not an instruction")
)

// Decode decodes the instruction at the start of code. It refuses those of APX, whose 32
// registers an Inst cannot name.
func Decode(code []byte, mode Mode) (Inst, error) { return decode(code, mode, false) }

// DecodeFlow is Decode for a caller that needs only lengths and control flow, and so it takes APX too.
func DecodeFlow(code []byte, mode Mode) (Inst, error) { return decode(code, mode, mode == Mode64) }

func decode(code []byte, mode Mode, apx bool) (Inst, error) {
	d := decoder{Inst: Inst{Mode: mode, Base: NoReg, Index: NoReg, vvvv: NoReg, rexAt: -1}, apx: apx}
	available := copy(d.code[:MaxLen], code)
	valid := d.operands(d.opcode())
	switch {
	case d.Len > MaxLen:
		return Inst{}, ErrInvalid
	case d.Len > available:
		return Inst{}, ErrTruncated
	case !valid:
		return Inst{}, ErrInvalid
	}
	d.classify()
	return d.Inst, nil
}

type decoder struct {
	Inst
	apx  bool
	code [64]byte // zeros past MaxLen end the prefixes, and spare a check at each byte
}

func (d *decoder) peek() byte { return d.code[d.Len&63] }

func (d *decoder) next() byte {
	b := d.peek()
	d.Len++
	return b
}

func (d *decoder) signed(size int) int64 {
	var value uint64
	for i := range size {
		value |= uint64(d.next()) << (8 * i)
	}
	shift := 64 - 8*size
	return int64(value<<shift) >> shift
}

// prefixes consumes the legacy and REX prefixes, and returns the byte after them.
func (d *decoder) prefixes() byte {
	for {
		b := d.next()
		switch b {
		case 0x66:
			d.OperandSize = true
		case 0x67:
			d.AddressSize = true
		case PrefixRep, PrefixRepne:
			d.Repeat = b
		case PrefixFS, PrefixGS:
			d.Segment = b
		case 0xf0, 0x26, 0x2e, 0x36, 0x3e:
		default:
			if b&0xf0 != 0x40 || d.Mode != Mode64 {
				return b
			}
			d.Rex, d.rexAt = b&15, int8(d.Len-1)
			continue
		}
		d.Rex, d.rexAt = 0, -1 // REX counts only directly before the opcode
	}
}

// opcode consumes the prefixes and the opcode, and returns the form of what follows.
func (d *decoder) opcode() form {
	b := d.prefixes()
	if d.apx && b == prefixREX2 {
		return d.rex2Opcode()
	}
	if encoding := d.vectorEncoding(b); encoding != Legacy {
		d.vectorPrefix(encoding)
	} else {
		d.Opcode = d.legacyOpcode(b)
	}
	switch table := d.Opcode >> 8; {
	case table == 1:
		return twoByteForms[byte(d.Opcode)]
	case d.apx && d.Encoding == EVEX && table == promotedMap:
		return d.promotedForm()
	case table > 1 || d.Encoding != Legacy:
		return uniformMaps[table]
	case d.Mode == Mode64 && d.traits()&only32 != 0:
		return '-'
	}
	return oneByteForms[d.Opcode]
}

// legacyOpcode follows the escapes 0F, 0F 38 and 0F 3A.
func (d *decoder) legacyOpcode(first byte) Opcode {
	if first != 0x0f {
		return Opcode(first)
	}
	switch second := d.next(); second {
	case 0x38:
		return 0x200 | Opcode(d.next())
	case 0x3a:
		return 0x300 | Opcode(d.next())
	default:
		return 0x100 | Opcode(second)
	}
}

func (d *decoder) vectorEncoding(b byte) Encoding {
	// In 32-bit code these bytes are also les, lds and bound, which take only memory.
	escapes := d.Mode == Mode64 || d.peek() >= 0xc0
	switch {
	case b == 0xc5 && escapes:
		return VEX2
	case b == 0xc4 && escapes:
		return VEX3
	case b == 0x62 && escapes:
		return EVEX
	case b == 0x8f && d.peek()&0x1f >= 8:
		return XOP
	}
	return Legacy
}

func (d *decoder) vectorPrefix(encoding Encoding) {
	d.Encoding, d.rexAt = encoding, int8(d.Len-1)
	first := d.next()
	table, second := byte(1), first
	d.Rex = ^first >> 5 & RexR
	if encoding != VEX2 {
		table, second = first&0x1f, d.next()
		d.Rex = ^first>>5 | second>>4&RexW
	}
	if encoding == EVEX {
		table &= 7
		d.next()
	}
	d.vvvv = Reg(^second >> 3 & 15)
	if d.Mode == Mode32 {
		d.Rex &= RexW
	}
	d.Opcode = Opcode(table)<<8 | Opcode(d.next())
}

// operands consumes what follows the opcode, and reports whether the form is an instruction's.
func (d *decoder) operands(f form) bool {
	switch f {
	case 0, '-':
		return false
	case 'm', 'B', 'Z', 'D', 't', 'T', 'q':
		d.modRM()
	case 'r':
		d.HasModRM, d.ModRM = true, d.next()|0xc0
	}
	if f != '.' && f != 'm' { // most instructions have no immediate
		first, second := d.immediateSizes(f)
		d.Imm = d.signed(first)
		d.Len += second
	}
	return true
}

func (d *decoder) immediateSizes(f form) (first, second int) {
	sized := 4
	if d.OperandSize && d.Rex&RexW == 0 {
		sized = 2
	}
	switch {
	case f == 'b', f == 'B', f == 't' && d.Digit() < 2:
		return 1, 0
	case f == 'w', f == 'q' && d.Encoding == Legacy && (d.OperandSize || d.Repeat == PrefixRepne):
		return 2, 0
	case f == 'D', f == 'j' && d.Mode == Mode64:
		return 4, 0
	case f == 'v' && d.Rex&RexW != 0:
		return 8, 0
	case f == 'z', f == 'Z', f == 'j', f == 'v', f == 'T' && d.Digit() < 2:
		return sized, 0
	case f == 'o' && d.AddressSize:
		return 4 >> d.Mode, 0
	case f == 'o':
		return 8 >> d.Mode, 0
	case f == 'e':
		return 2, 1
	case f == 'p':
		return sized, 2
	}
	return 0, 0
}

func (d *decoder) modRM() {
	d.modRMAt = uint8(d.Len)
	d.HasModRM, d.ModRM = true, d.next()
	mod, base := d.ModRM>>6, d.ModRM&7
	if mod == 3 {
		return
	}
	if d.Mode == Mode32 && d.AddressSize { // 16-bit addressing: only its length matters
		if mod == 0 && base == 6 {
			mod = 2
		}
		d.Len += int(mod)
		return
	}
	hasSIB := base == 4
	if hasSIB {
		sib := d.next()
		base, d.Scale = sib&7, 1<<(sib>>6)
		if index := Reg(sib>>3&7 | d.Rex&RexX<<2); index != RSP {
			d.Index = index
		}
	}
	if mod != 0 || base != 5 {
		d.Base = Reg(base | d.Rex&RexB<<3)
	} else if !hasSIB && d.Mode == Mode64 {
		d.Base = RIP
	}
	if mod == 1 {
		d.Disp = int32(d.signed(1))
	} else if mod == 2 || base == 5 {
		d.Disp = int32(d.signed(4))
	}
}

func (d *decoder) classify() {
	switch {
	case d.Encoding != Legacy && d.Encoding != REX2 || int(d.Opcode) >= len(opcodeFlows):
	case d.Encoding == REX2 && d.Opcode == opcodeJMPABS:
		d.Flow = IndirectJump
	case d.Opcode == 0xff:
		d.Flow = group5Flows[d.Digit()]
	case d.Opcode == 0xc7 && d.ModRM == 0xf8: // xbegin
		d.Flow = Far
	default:
		d.Flow = opcodeFlows[d.Opcode]
	}
}
