package amd64

import (
	"encoding/binary"

	"github.com/backstep-dev/backstep/arch"
)

// The kernel gives a set of ExtraRegisters in the standard (not compacted) XSAVE format, or on a CPU without XSAVE as the 512 bytes of FXSAVE.

// component is the number of an XSAVE state component (Intel SDM volume 1, section 13.1).
type component uint8

const (
	x87State      component = 0
	sseState      component = 1
	avxState      component = 2
	opmaskState   component = 5
	zmmHi256State component = 6
	hi16ZMMState  component = 7
	pkruState     component = 9
)

// Offsets in the legacy region and the header, which are the same on every CPU.
const (
	fcwOffset      = 0
	fswOffset      = 2
	ftwOffset      = 4
	fopOffset      = 6
	fipOffset      = 8
	fdpOffset      = 16
	mxcsrOffset    = 24
	xstateBVOffset = 512
)

type extent struct{ offset, size int }

// xsaveLayout says where each component lies in a set of ExtraRegisters. Intel and AMD differ.
// A component that is not enabled has no size.
type xsaveLayout [pkruState + 1]extent

func legacyLayout() xsaveLayout {
	return xsaveLayout{x87State: {stOffset, 8 * 16}, sseState: {xmmOffset, 16 * 16}}
}

func cpuid(leaf, subleaf uint32) (eax, ebx, ecx, edx uint32)
func xcr0() uint32

func hostLayout() xsaveLayout {
	const osxsave, xsaveLeaf = 1 << 27, 0xd
	layout := legacyLayout()
	if _, _, features, _ := cpuid(1, 0); features&osxsave == 0 {
		return layout
	}
	for c := avxState; c <= pkruState; c++ {
		if xcr0()>>c&1 != 0 {
			size, offset, _, _ := cpuid(xsaveLeaf, uint32(c))
			layout[c] = extent{int(offset), int(size)}
		}
	}
	return layout
}

func (l *xsaveLayout) has(c component) bool { return l[c].size != 0 }

// materialize gives a component that XSTATE_BV marks as unused its initial value, which its
// bytes need not hold, and marks it as used.
func (l *xsaveLayout) materialize(state arch.ExtraRegisters, c component) {
	if len(state) <= xstateBVOffset {
		return
	}
	used := binary.LittleEndian.Uint64(state[xstateBVOffset:])
	if used>>c&1 != 0 {
		return
	}
	binary.LittleEndian.PutUint64(state[xstateBVOffset:], used|1<<c)
	clear(state[l[c].offset:][:l[c].size])
	if c == x87State {
		const initialControlWord = 0x37f
		clear(state[:mxcsrOffset])
		binary.LittleEndian.PutUint16(state[fcwOffset:], initialControlWord)
	}
}

// field is where a register is stored, which may be narrower than its value.
type field struct {
	layout    *xsaveLayout
	component component
	extent
}

func (f field) Read(value []byte, state arch.ExtraRegisters) bool {
	if area := f.layout[f.component]; len(state) < area.offset+area.size {
		return false
	}
	f.layout.materialize(state, f.component)
	if f.offset == ftwOffset {
		binary.LittleEndian.PutUint16(value, fullTagWord(state))
	} else {
		copy(value, state[f.offset:][:f.size])
	}
	return true
}

func (f field) Write(value []byte, state arch.ExtraRegisters) {
	f.layout.materialize(state, f.component)
	if f.offset == ftwOffset {
		state[ftwOffset] = abridgeTagWord(binary.LittleEndian.Uint16(value))
	} else {
		copy(state[f.offset:][:f.size], value)
	}
}

// The two-bit tags of the x87 tag word.
const (
	tagValid = iota
	tagZero
	tagSpecial
	tagEmpty
)

// fullTagWord rebuilds the x87 tag word, of which FXSAVE keeps only "empty or not".
func fullTagWord(state arch.ExtraRegisters) (word uint16) {
	top := int(binary.LittleEndian.Uint16(state[fswOffset:]) >> 11 & 7)
	for physical := range 8 {
		tag := uint16(tagEmpty)
		if state[ftwOffset]>>physical&1 != 0 {
			tag = tagOf(state[stOffset+16*((physical-top)&7):])
		}
		word |= tag << (2 * physical)
	}
	return word
}

func tagOf(number []byte) uint16 {
	significand := binary.LittleEndian.Uint64(number)
	exponent := binary.LittleEndian.Uint16(number[8:]) & 0x7fff
	switch {
	case exponent == 0 && significand == 0:
		return tagZero
	case exponent == 0 || exponent == 0x7fff || significand>>63 == 0:
		return tagSpecial
	}
	return tagValid
}

func abridgeTagWord(word uint16) (abridged byte) {
	for physical := range 8 {
		if word>>(2*physical)&3 != tagEmpty {
			abridged |= 1 << physical
		}
	}
	return abridged
}
