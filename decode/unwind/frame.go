package unwind

import (
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
)

// Frame is the general registers in one frame of a stack.
type Frame struct {
	arch.Memory
	ABI *arch.ABI
	// Thumb says that the pc is in Thumb code.
	Thumb bool
	// LacksMode says that Thumb is not known, since the registers came without the cpsr.
	LacksMode bool
	// Signature is the bits of a return address that pointer authentication may use.
	Signature uint64

	registers [arch.FrameRegisters]uint64
	lostSP    bool
	scratch   [8]byte
}

// Innermost returns the frame that a thread is running in.
func Innermost(r *arch.Registers, memory arch.Memory) Frame {
	f := Frame{Memory: memory, ABI: hostarch.Of(r).ABI}
	all, word := r.ByDWARF(), uint64(1)<<(8*f.ABI.WordSize)-1
	for n := range f.ABI.Names {
		f.registers[n] = *all[n] & word
	}
	if f.ABI.ModeBit != 0 {
		f.Thumb, f.LacksMode = r.Flags()&thumbFlag != 0, r.Flags() == 0
	}
	return f
}

// Register returns a general register by its DWARF number.
func (f *Frame) Register(n int) (uint64, error) {
	if n < 0 || n >= len(f.ABI.Names) {
		return 0, fmt.Errorf("DWARF register %d is not a general register", n)
	}
	return f.registers[n], nil
}

// PC returns where the frame's function goes on.
func (f *Frame) PC() arch.Addr { return arch.Addr(f.registers[f.ABI.PC]) }
