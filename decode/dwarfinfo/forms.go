package dwarfinfo

// form is how an attribute is encoded (DWARF 5, section 7.5.6).
type form uint32

const formIndirect, formImplicitConst form = 0x16, 0x21

// class is what a form's number or bytes mean.
type class uint8

const (
	unknown class = iota
	address
	addressIndex
	constant // or an offset in some section
	flag
	block
	inlineString
	stringOffset
	lineStringOffset
	stringIndex
	supplementString
	unitReference
	fileReference
	supplementReference
	signature
	listIndex
)

// A form's size is a count of bytes, or one of these. A block's is that of its length.
const (
	uleb = -1 - iota
	sleb
	offsetSized
	addressSized
	toZero
	sixteenBytes
)

type encoding struct {
	class class
	size  int8
}

var encodings = [...]encoding{
	0x01: {address, addressSized},
	0x03: {block, 2}, 0x04: {block, 4}, 0x09: {block, uleb}, 0x0a: {block, 1}, 0x18: {block, uleb}, 0x1e: {block, sixteenBytes},
	0x05: {constant, 2}, 0x06: {constant, 4}, 0x07: {constant, 8}, 0x0b: {constant, 1}, 0x0d: {constant, sleb}, 0x0f: {constant, uleb},
	0x17: {constant, offsetSized}, formImplicitConst: {constant, 0},
	0x0c: {flag, 1}, 0x19: {flag, 0},
	0x08: {inlineString, toZero}, 0x0e: {stringOffset, offsetSized}, 0x1f: {lineStringOffset, offsetSized}, 0x1d: {supplementString, offsetSized},
	0x1a: {stringIndex, uleb}, 0x25: {stringIndex, 1}, 0x26: {stringIndex, 2}, 0x27: {stringIndex, 3}, 0x28: {stringIndex, 4},
	0x1b: {addressIndex, uleb}, 0x29: {addressIndex, 1}, 0x2a: {addressIndex, 2}, 0x2b: {addressIndex, 3}, 0x2c: {addressIndex, 4},
	0x11: {unitReference, 1}, 0x12: {unitReference, 2}, 0x13: {unitReference, 4}, 0x14: {unitReference, 8}, 0x15: {unitReference, uleb},
	0x10: {fileReference, offsetSized}, 0x1c: {supplementReference, 4}, 0x24: {supplementReference, 8}, 0x20: {signature, 8},
	0x22: {listIndex, uleb}, 0x23: {listIndex, uleb},
}

var gnuEncodings = map[form]encoding{
	0x1f01: {addressIndex, uleb}, 0x1f02: {stringIndex, uleb}, 0x1f20: {supplementReference, offsetSized}, 0x1f21: {supplementString, offsetSized},
}

func (f form) encoding() encoding {
	if f < form(len(encodings)) {
		return encodings[f]
	}
	return gnuEncodings[f]
}

// value is an attribute as it is stored.
type value struct {
	class  class
	number uint64
	bytes  []byte
}

func (u *Unit) skip(r *reader, f form) {
	switch e := f.encoding(); {
	case e.class != unknown && e.class != block && e.size >= 0:
		r.bytes(uint64(e.size))
	default:
		u.read(r, f)
	}
}

func (u *Unit) read(r *reader, f form) value {
	if f == formIndirect {
		f = form(r.unsigned())
	}
	e := f.encoding()
	if e.class == fileReference && u.version == 2 {
		e.size = addressSized
	}
	v := value{class: e.class}
	switch e.size {
	case uleb:
		v.number = r.unsigned()
	case sleb:
		v.number = uint64(r.signed())
	case offsetSized:
		v.number = r.fixed(u.offsetSize)
	case addressSized:
		v.number = r.fixed(u.addressSize)
	case toZero:
		v.bytes = r.text()
	case sixteenBytes:
		v.number = 16
	default:
		v.number = r.fixed(int(e.size))
	}
	switch {
	case e.class == unknown:
		r.fail()
	case e.class == block:
		v.bytes = r.bytes(v.number)
	case e.class == flag && e.size == 0:
		v.number = 1
	}
	return v
}
