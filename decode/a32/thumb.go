package a32

import (
	"math/bits"

	"github.com/backstep-dev/backstep/arch"
)

// In this file pc is what the instruction reads as the pc, with the Thumb bit.

func (i *Inst) decodeNarrow(h, pc uint32) {
	i.Memory = 0x4800 <= h && h < 0xa000 || h&0xf600 == 0xb400 || h&0xf000 == 0xc000
	switch {
	case h&0xff00 == 0x4700:
		i.exchange(h>>3&15, bit(h, 7))
	case h&0xfc00 == 0x4400:
		i.highRegisters(h>>8&3, h&7|h>>4&8, h>>3&15)
	case h&0xf800 == 0x4800: // LDR (literal)
		i.PCRelative = true
		i.loadWord(h>>8&7, PC, indexing{before: true, up: true}, constant(h&0xff<<2))
	case h&0xf800 == 0xa000:
		i.address(h>>8&7, pc&^3+h&0xff<<2)
	case h&0xf500 == 0xb100: // CBZ, CBNZ
		target := pc + (h>>3&0x1f<<1 | h>>9&1<<6)
		i.Flow, i.Target = arch.Branch, arch.Addr(target)
		i.effect = func(m *machine) {
			if (m.R[h&7] != 0) == bit(h, 11) {
				m.next = target
			}
		}
	case h&0xff00 == 0xbd00: // POP
		i.loadMultiple(SP, h&0xff|1<<PC, indexing{up: true, writeBack: true})
	case h&0xff00 == 0xbe00, h&0xff00 == 0xde00: // BKPT, UDF
		i.Flow, i.Traps = arch.Irregular, h < 0xde00 || h == 0xde01
	case h&0xff00 == 0xbf00 && h&15 != 0:
		i.Governs = 4 - bits.TrailingZeros32(h)
	case h&0xff00 == 0xdf00:
		i.Flow = arch.Syscall
	case h&0xf000 == 0xd000:
		i.condition = h >> 8 & 15
		i.branch(arch.Jump, pc+signExtend(h<<1, 9))
	case h&0xf800 == 0xe000:
		i.branch(arch.Jump, pc+signExtend(h<<1, 12))
	}
}

// highRegisters is ADD, CMP or MOV of any two registers.
func (i *Inst) highRegisters(op, rd, rm uint32) {
	const add, compare = 0, 1
	i.PCRelative = rm == PC || rd == PC && op <= compare
	if op == compare || rd != PC && rm != PC {
		return
	}
	if rd == PC {
		i.Flow = returnIf(op != add && rm == LR)
	}
	i.effect = func(m *machine) {
		value := m.R[rm]
		if op == add {
			value += m.R[rd]
		}
		if rd == PC {
			value |= Thumb
		}
		m.set(rd, value)
	}
}

func (i *Inst) decodeWide(h, l, pc uint32) {
	rn := h & 15
	i.Memory = h&0xfe00 == 0xe800 || h&0xfe00 == 0xf800 || h&0xee00 == 0xec00
	i.PCRelative = i.Memory && rn == PC
	switch {
	case h&0xf800 == 0xf000 && bit(l, 15):
		i.wideBranch(h, l, pc)
	case h&0xfbff == 0xf20f, h&0xfbff == 0xf2af:
		i.address(l>>8&15, pc&^3+signed(h>>10&1<<11|l>>12&7<<8|l&0xff, !bit(h, 7)))
	case h&0xfe50 == 0xe810 && bit(l, PC): // LDM, LDMDB
		i.loadMultiple(rn, l, indexing{before: bit(h, 8), up: bit(h, 7), writeBack: bit(h, 5)})
	case h&0xfff0 == 0xe8d0 && l&0xffe0 == 0xf000: // TBB, TBH
		size := 1 + l>>4&1
		i.Flow, i.PCRelative = arch.IndirectJump, true
		i.effect = func(m *machine) { m.next = pc + 2*m.load(m.R[rn]+size*m.R[l&15], size) }
	case h&0xffe0 == 0xe840, h&0xffe0 == 0xe8c0 && bit(l, 6):
		i.exclusive(bit(h, 4))
	case h&0xff70 == 0xf850 && (rn == PC || l>>12 == PC):
		i.wideLoad(h, l)
	}
}

func (i *Inst) wideLoad(h, l uint32) {
	switch rt, rn := l>>12, h&15; {
	case rn == PC || bit(h, 7):
		i.loadWord(rt, rn, indexing{before: true, up: bit(h, 7)}, constant(l&0xfff))
	case bit(l, 11):
		i.loadWord(rt, rn, indexing{bit(l, 10), bit(l, 9), bit(l, 8)}, constant(l&0xff))
	default:
		i.loadWord(rt, rn, indexing{before: true, up: true}, func(m *machine) uint32 { return m.R[l&15] << (l >> 4 & 3) })
	}
}

func (i *Inst) wideBranch(h, l, pc uint32) {
	sign, j1, j2 := h>>10&1, l>>13&1, l>>11&1
	far := signExtend(sign<<24|(1^j1^sign)<<23|(1^j2^sign)<<22|h&0x3ff<<12|l&0x7ff<<1, 25)
	switch links, long := bit(l, 14), bit(l, 12); {
	case links && long:
		i.branch(arch.Call, pc+far)
	case links: // BLX, to ARM
		i.branch(arch.Call, (pc&^3+far)&^3)
	case long:
		i.branch(arch.Jump, pc+far)
	case h>>6&15 < always:
		i.condition = h >> 6 & 15
		i.branch(arch.Jump, pc+signExtend(sign<<20|j2<<19|j1<<18|h&0x3f<<12|l&0x7ff<<1, 21))
	case h&0xfff0 == 0xf3c0: // BXJ
		i.exchange(h&15, false)
	case h&0xffe0 == 0xf7e0, h == 0xf3de: // UDF, and what is the kernel's
		i.Flow, i.Traps = arch.Irregular, h == 0xf7f0 && l == 0xa000
	}
}
