package arm64

import "github.com/backstep-dev/backstep/arch"

// sveField is a z register, or from number 32 on a predicate. If the thread has
// another vector length than was described, the value is cut short or padded.
type sveField int

func (f sveField) bytes(state arch.ExtraRegisters) []byte {
	set := state[FPSIMDSize:]
	n, length := int(f), vectorLength(set)
	if n < 32 {
		return set[headerSize+n*length:][:length]
	}
	return set[headerSize+32*length+(n-32)*length/8:][:length/8]
}

func (f sveField) Read(value []byte, state arch.ExtraRegisters) bool {
	if len(state) <= FPSIMDSize {
		return false
	}
	clear(value[copy(value, f.bytes(state)):])
	return true
}

func (f sveField) Write(value []byte, state arch.ExtraRegisters) {
	copy(f.bytes(state), value)
	if f < 32 {
		copy(state[quadword*f:][:quadword], value)
	}
}
