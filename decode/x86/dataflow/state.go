//go:build amd64

package dataflow

import (
	"slices"

	"github.com/backstep-dev/backstep/decode/x86"
)

// The layout of the area that fxsave and xsave write, and that the dynamic linker keeps arguments in.
const (
	legacyVectorsAt = 160
	legacySize      = 512
	largestState    = 12 << 10
	sseComponent    = 1 << 1
)

// stateGroup has the fences, and the instructions that save and restore the floating-point state.
func stateGroup(b *builder) {
	const fxsave, fxrstor, ldmxcsr, stmxcsr, xrstor, flush, firstFence = 0, 1, 2, 3, 5, 7, 5
	digit, is0FAE := b.Digit(), b.Opcode == 0x1ae
	switch {
	case !b.HasMemory():
		b.failed = !is0FAE || digit < firstFence || b.vector.Prefix != 0
	case !is0FAE:
		b.saveState()
	case digit == ldmxcsr || digit == flush || b.OperandSize:
	case digit == stmxcsr:
		b.add(Outside, b.memory(4))
	case digit == fxsave:
		b.add(Unknown, b.memory(legacyVectorsAt))
		for n := range 16 {
			b.add(Copy, b.savedVector(n), InVector(n, 16))
		}
	case digit == fxrstor:
		for n := range 16 {
			b.add(Copy, InVector(n, 16), b.savedVector(n))
		}
	case digit == xrstor:
		b.restoreState()
	default:
		b.saveState()
	}
}

// saveState is exact only about the low 16 bytes of the vectors. Those are left out if they are all zero.
func (b *builder) saveState() {
	const end = legacyVectorsAt + 16*16
	area, saved := b.memory(largestState), false
	for n := range 16 {
		saved = saved || slices.Max(b.bytes(InVector(n, 16))) != 0
	}
	if b.failed || !saved || b.Registers.Rax&sseComponent == 0 || b.Opcode == 0x1ae && b.Digit() == 6 { // xsaveopt leaves out more
		b.failed = false
		b.add(Unknown, area)
		return
	}
	b.add(Unknown, area.Part(0, legacyVectorsAt))
	b.add(Unknown, area.Part(end, largestState-end))
	for n := range 16 {
		b.add(Copy, b.savedVector(n), InVector(n, 16))
	}
}

func (b *builder) savedVector(n int) Span {
	return b.memory(legacySize).Part(legacyVectorsAt+16*uint64(n), 16)
}

func (b *builder) restoreState() {
	present := b.value(b.memory(legacySize).Part(legacySize, 1))
	unread := b.failed
	b.failed = false
	for n := range 16 {
		switch low := InVector(n, 16); {
		case unread:
			b.add(Unknown, low)
		case b.Registers.Rax&sseComponent == 0:
		case present&sseComponent == 0:
			b.add(Constant, low)
		default:
			b.add(Copy, low, b.savedVector(n))
		}
		b.add(Unknown, InVector(n, 64).Part(16, 48))
	}
	b.add(Unknown, InVector(16, 16*64))
	b.add(Unknown, Span{Mask, 0, 8 * 8})
}

// zeroVectors is vzeroupper and vzeroall.
func zeroVectors(b *builder) {
	kept := uint64(32 - b.vector.Size)
	for n := range 16 {
		b.add(Constant, InVector(n, 64).Part(kept, 64-kept))
	}
}

func inMask(n int) Span { return Span{Mask, 8 * uint64(n&7), 8} }

// maskSize returns the bytes that most opmask instructions work on.
func (b *builder) maskSize() uint64 {
	wide := b.Rex&x86.RexW != 0
	if b.vector.Prefix == 0x66 {
		return map[bool]uint64{false: 1, true: 4}[wide]
	}
	return map[bool]uint64{false: 2, true: 8}[wide]
}

// maskMoveSize is that of kmov to and from a general register.
func (b *builder) maskMoveSize() uint64 {
	if b.vector.Prefix == x86.PrefixRepne {
		return b.OperandWidth()
	}
	return b.maskSize()
}

func addMaskRules(rules map[key]rule) {
	rm := func(b *builder, size uint64) Span {
		if b.HasMemory() {
			return b.memory(size)
		}
		return inMask(b.vector.RM).Part(0, size)
	}
	reg := func(b *builder) Span { return inMask(b.vector.Reg) }
	binary := func(b *builder) { b.add(Computed, reg(b), inMask(b.vector.VVVV), inMask(b.vector.RM)) }
	unary := func(b *builder) { b.add(Computed, reg(b), inMask(b.vector.RM)) }
	test := func(b *builder) { b.add(Computed, allFlags, reg(b), inMask(b.vector.RM)) }
	for opcode, r := range map[x86.Opcode]rule{
		0x141: binary, 0x142: binary, 0x144: unary, 0x145: binary, 0x146: binary, 0x147: binary, 0x14a: binary, 0x14b: binary,
		0x198: test, 0x199: test, 0x330: unary, 0x331: unary, 0x332: unary, 0x333: unary,
		0x190: func(b *builder) { b.extend(reg(b), rm(b, b.maskSize()), false) },
		0x191: func(b *builder) { b.add(Copy, rm(b, b.maskSize()), reg(b).Part(0, b.maskSize())) },
		0x192: func(b *builder) { b.extend(reg(b), InGeneral(b.RM(), b.maskMoveSize()), false) },
		0x193: func(b *builder) { b.extend(b.reg(8), rm(b, b.maskMoveSize()), false) },
	} {
		for _, prefix := range []byte{0, 0x66, x86.PrefixRepne} {
			rules[key{opcode, prefix}] = r
		}
	}
}
