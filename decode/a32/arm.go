package a32

import (
	"math/bits"

	"github.com/backstep-dev/backstep/arch"
)

// decodeARM takes what the instruction reads as the pc.
func (i *Inst) decodeARM(w, pc uint32) {
	class, rn, rd := w>>25&7, w>>16&15, w>>12&15
	i.condition = min(w>>28, always)
	switch {
	case w>>25 == 0x7d: // BLX, to Thumb
		i.branch(arch.Call, pc+signExtend(w<<2, 26)+w>>24&1<<1+Thumb)
	case w>>28 == 15: // Advanced SIMD, hints and barriers
		i.Memory = bit(w, 26)
		i.PCRelative = i.Memory && rn == PC && w>>20 != 0xf57
	case w&0x0fffffc0 == 0x012fff00 && w&0x30 != 0: // BX, BXJ, BLX
		i.exchange(w&15, w&0x30 == 0x30)
	case w&0x0ff000f0 == 0x01200070, w&0x0ff000f0 == 0x07f000f0: // BKPT, UDF
		i.Flow, i.Traps = arch.Irregular, class == 0 || w&0x0fffffff == 0x07f001f0
	case class == 0 && w&0x90 == 0x90: // multiplies, and the less usual loads and stores
		i.Memory = w&0x60 != 0 || bit(w, 24)
		i.PCRelative = i.Memory && rn == PC
		if w&0x0f8002f0 == 0x01800290 {
			i.exclusive(bit(w, 20))
		}
	case class <= 1 && w&0x01900000 == 0x01000000, class == 3 && bit(w, 4): // MOVW, MSR, the media instructions and so on
	case class <= 1:
		i.dataProcessing(w)
	case class <= 3:
		i.Memory, i.PCRelative = true, rn == PC || rd == PC && !bit(w, 20)
		if bit(w, 20) && !bit(w, 22) && (rn == PC || rd == PC) {
			i.armLoad(w)
		}
	case class == 4:
		i.Memory, i.PCRelative = true, bit(w, PC) && !bit(w, 20)
		if bit(w, PC) && bit(w, 20) {
			i.loadMultiple(rn, w&0xffff, indexing{bit(w, 24), bit(w, 23), bit(w, 21)})
		}
	case class == 5 && bit(w, 24):
		i.branch(arch.Call, pc+signExtend(w<<2, 26))
	case class == 5:
		i.branch(arch.Jump, pc+signExtend(w<<2, 26))
	case class == 6:
		i.Memory, i.PCRelative = true, rn == PC
	case bit(w, 24):
		i.Flow = arch.Syscall
	}
}

func (i *Inst) armLoad(w uint32) {
	offset := constant(w & 0xfff)
	if bit(w, 25) {
		offset = func(m *machine) uint32 { return m.shifted(w) }
	}
	i.loadWord(w>>12&15, w>>16&15, indexing{bit(w, 24), bit(w, 23), !bit(w, 24) || bit(w, 21)}, offset)
}

func (i *Inst) dataProcessing(w uint32) {
	const move, moveNot = 13, 15
	op, rn, rd, immediate := w>>21&15, w>>16&15, w>>12&15, bit(w, 25)
	i.PCRelative = rn == PC && op != move && op != moveNot || !immediate && w&15 == PC
	switch setsFlags := bit(w, 20); {
	case op>>2 == 2, rd != PC && (!i.PCRelative || setsFlags): // the first are the comparisons
		return
	case setsFlags || !immediate && bit(w, 4): // a return from an exception, or unpredictable
		i.Flow = arch.Irregular
		return
	case rd == PC:
		i.Flow = returnIf(w&0x0fffffff == 0x01a0f00e)
	}
	i.effect = func(m *machine) {
		a, b, carry := m.R[rn], bits.RotateLeft32(w&0xff, -2*int(w>>8&15)), m.carry()
		if !immediate {
			b = m.shifted(w)
		}
		m.set(rd, [...]uint32{
			a & b, a ^ b, a - b, b - a, a + b, a + b + carry, a + ^b + carry, b + ^a + carry, 12: a | b, b, a &^ b, ^b,
		}[op])
	}
}
