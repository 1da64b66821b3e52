package x86

// storeRow says with which digits an opcode always writes its memory operand, and how much of it.
type storeRow struct {
	digits uint8
	width  func(*Inst) uint64
}

func oneByte(*Inst) uint64 { return 1 }

var integerStores = func() map[Opcode]storeRow {
	const all, notCmp, incDec, notNeg = 0xff, 0x7f, 1<<0 | 1<<1, 1<<2 | 1<<3
	rows := map[Opcode]storeRow{0x83: {notCmp, (*Inst).OperandWidth}}
	// Each of these takes a byte, and the next opcode a whole operand.
	for opcode, digits := range map[Opcode]uint8{
		0x00: all, 0x08: all, 0x10: all, 0x18: all, 0x20: all, 0x28: all, 0x30: all, 0x80: notCmp,
		0x86: all, 0x88: all, 0xc6: 1, 0xf6: notNeg, 0xfe: incDec, 0x1c0: all, // xchg, mov, and last xadd
	} {
		rows[opcode], rows[opcode+1] = storeRow{digits, oneByte}, storeRow{digits, (*Inst).OperandWidth}
	}
	for condition := range Opcode(16) { // setcc
		rows[0x190+condition] = storeRow{all, oneByte}
	}
	return rows
}()

// sseStores are the widths of moves to memory, by their opcode and prefix.
var sseStores = map[[2]uint16]uint64{
	{0x111, 0}: 16, {0x111, 0x66}: 16, {0x111, 0xf3}: 4, {0x111, 0xf2}: 8, {0x129, 0}: 16, {0x129, 0x66}: 16,
	{0x113, 0}: 8, {0x113, 0x66}: 8, {0x117, 0}: 8, {0x117, 0x66}: 8, {0x17f, 0x66}: 16, {0x17f, 0xf3}: 16, {0x1d6, 0x66}: 8,
}

// StoreWidth returns how many bytes a common instruction always writes at its ModRM operand, if that is all
// the memory that it writes. It returns 0 for any other instruction.
func (i *Inst) StoreWidth() uint64 {
	if i.Encoding != Legacy || !i.HasMemory() {
		return 0
	}
	if row, ok := integerStores[i.Opcode]; ok && row.digits>>i.Digit()&1 != 0 {
		return row.width(i)
	}
	prefix := uint16(i.Repeat)
	if prefix == 0 && i.OperandSize {
		prefix = 0x66
	}
	return sseStores[[2]uint16{uint16(i.Opcode), prefix}]
}
