package unwind

import (
	"fmt"

	"github.com/backstep-dev/backstep/arch"
)

const maxRegisters = 17

// ABI is a target's DWARF register numbering and calling convention (System V psABI).
type ABI struct {
	WordSize   int
	SP, FP, PC int
	// Names are those of the general registers, by number.
	Names []string
	// Arguments are the registers for integer arguments; the rest are on the stack.
	Arguments []int
	// XMM0 and ST0 start the runs of vector and x87 registers.
	XMM0, ST0 int
}

// The supported targets.
var (
	AMD64 = &ABI{
		WordSize: 8, SP: 7, FP: 6, PC: 16, XMM0: 17, ST0: 33, Arguments: []int{5, 4, 1, 2, 8, 9},
		Names: []string{"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip"},
	}
	I386 = &ABI{
		WordSize: 4, SP: 4, FP: 5, PC: 8, XMM0: 21, ST0: 11,
		Names: []string{"eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi", "eip"},
	}
)

// Memory is a thread's memory, or as much of it as was kept.
type Memory interface {
	Read(addr arch.Addr, buffer []byte) error
}

// Frame is the general registers in one frame of a stack.
type Frame struct {
	Memory
	ABI       *ABI
	registers [maxRegisters]uint64
	scratch   [8]byte
}

// Innermost returns the frame that a thread is running in.
func Innermost(r *arch.Registers, memory Memory) Frame {
	if r.Is32Bit() {
		f := Frame{Memory: memory, ABI: I386}
		for n, value := range [...]uint64{r.Rax, r.Rcx, r.Rdx, r.Rbx, r.Rsp, r.Rbp, r.Rsi, r.Rdi, r.Rip} {
			f.registers[n] = uint64(uint32(value))
		}
		return f
	}
	return Frame{Memory: memory, ABI: AMD64, registers: [...]uint64{
		r.Rax, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15, r.Rip,
	}}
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
