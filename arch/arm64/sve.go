package arm64

import (
	"encoding/binary"
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// A set of ExtraRegisters is the kernel's user_fpsimd_state. With SVE, the NT_ARM_SVE set follows in its full form,
// less its copy of fpsr and fpcr (Linux's Documentation/arch/arm64/sve.rst). The low bytes of each z register are in both.
const (
	quadword = 16
	// FPSIMDSize is the size of the first part.
	FPSIMDSize = 33 * quadword
	fpsrOffset = 32 * quadword

	headerSize, lengthOffset, flagsOffset = 16, 8, 12
	fullForm                              = 1
	// MaxSVESize bounds the kernel's NT_ARM_SVE set.
	MaxSVESize = headerSize + 35*256 + 2*quadword
)

func vectorLength(set []byte) int { return int(binary.LittleEndian.Uint16(set[lengthOffset:])) }

// registersSize is that of z0 to z31, p0 to p15 and ffr, with their padding.
func registersSize(length int) int { return (32*length + 17*length/8 + quadword - 1) &^ (quadword - 1) }

// JoinSVE returns the ExtraRegisters of a thread, given the kernel's two sets.
func JoinSVE(fpsimd, set []byte) arch.ExtraRegisters {
	length := vectorLength(set)
	registers := make([]byte, registersSize(length))
	if set[flagsOffset]&fullForm != 0 {
		copy(registers[:32*length+17*length/8], set[headerSize:])
	}
	for n := range 32 {
		copy(registers[n*length:], fpsimd[n*quadword:][:quadword])
	}
	return slices.Concat(fpsimd, set[:headerSize], registers)
}

// SVESet returns the kernel's NT_ARM_SVE set for a state that JoinSVE made.
func SVESet(state arch.ExtraRegisters) []byte {
	set := slices.Concat(state[FPSIMDSize:], state[fpsrOffset:FPSIMDSize])
	set[flagsOffset] |= fullForm
	binary.LittleEndian.PutUint32(set, uint32(len(set)))
	return set
}

// UsesSVE reports whether a state has more than its first part can hold, or was read from a thread that had.
func UsesSVE(state arch.ExtraRegisters) bool {
	if len(state) <= FPSIMDSize {
		return false
	}
	set := state[FPSIMDSize:]
	return set[flagsOffset]&fullForm != 0 || !slices.Equal(state, JoinSVE(state[:FPSIMDSize], set))
}
