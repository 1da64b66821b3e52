package arch

import (
	"debug/elf"
	"iter"
)

// ABI is an instruction set, with the DWARF numbers and the calling convention of its psABI.
// Every register here is a DWARF number.
type ABI struct {
	InstructionSet
	Machine  elf.Machine
	WordSize int
	// MaxLen is the length of the longest instruction.
	MaxLen int
	// ModeBit is set in a code address if the code there is Thumb. It is 0 where there is one instruction set.
	// InstructionSet and Stepper take and give code addresses. Memory, Registers.PC and a Range have plain ones.
	ModeBit Addr

	// Names are those of the general registers, by number. The last is PC.
	Names      []string
	SP, FP, PC int
	// FlagsName is what Registers.Flags is called, and FloatName the first floating-point register.
	FlagsName, FloatName string
	// Aliases are the names of parts of the general registers, and of the floating-point ones.
	Aliases map[string]Alias

	// Arguments and FloatArguments carry the first arguments of their kind. The rest are on the stack.
	Arguments, FloatArguments []int
	// RedZone is how many bytes below the stack pointer a function may use.
	RedZone Addr
	// Results carry an integer result, low word first, or the address of a struct.
	Results [2]int
	// FloatResult returns the register that carries a floating-point result.
	FloatResult func(size int) int
	// MaxStructResult is the size of the largest struct that is returned in registers, or -1.
	MaxStructResult int
	// Vector returns the bytes of a register that is not a general one, or nil if there is no such register.
	// Extended says that it holds any number as a long double.
	Vector func(state ExtraRegisters, n int) (value []byte, extended bool)

	// SymbolSlots are the types of the relocations that put a function's address in a slot of the GOT.
	// IRelative is that of one which puts there what an IFUNC resolver returns.
	SymbolSlots []uint32
	IRelative   uint32

	// ThreadLocals returns how far from the thread pointer an executable's PT_TLS segment lies.
	ThreadLocals func(segment *elf.Prog) (offset int64)
	// TLSDirection is -1 if the static blocks of thread-local storage lie below the thread pointer, and 1 if above.
	// DTVWord is the word at the thread pointer in which glibc keeps the dynamic thread vector.
	TLSDirection, DTVWord int
}

// Alias is the low bytes of a register.
type Alias struct {
	Register, Size int
	Float          bool
}

// InstructionSet reads code. In each method, code begins at pc.
type InstructionSet interface {
	Decode(code []byte, pc Addr) (Instruction, error)
	// Disassemble returns the first instruction in GNU syntax, or else its bytes.
	Disassemble(code []byte, pc Addr) string
	// FrameSize returns the least that the frame pointer is above the stack pointer at an offset into a function,
	// whose instructions are code. It reports false if the function has no frame pointer or resizes its frame.
	FrameSize(code []byte, offset int) (size uint64, known bool)
	// Stubs yields, for each entry of a procedure linkage table, where it starts and the slot that it jumps through.
	Stubs(code []byte, pc, got Addr) iter.Seq2[Addr, Addr]
}

// Instruction is what a debugger needs to know of one.
type Instruction struct {
	Len  int
	Flow Flow
	// Target is where a Jump, a Branch or a Call leads.
	Target Addr
	// Repeats says that a step may leave the pc where it is, with part of the work done.
	Repeats bool
	// PCRelative says that it addresses memory by the pc.
	PCRelative bool
	// Movable says that Stepper.Displace can copy it.
	Movable bool
	// Traps says that it raises SIGTRAP with the pc left at it.
	Traps     bool
	Exclusive Exclusive
}

// Flow says where execution goes after an instruction.
type Flow uint8

// The kinds of control flow.
const (
	Next   Flow = iota // the following instruction
	Jump               // Target
	Branch             // Target or the following instruction
	Call               // Target
	IndirectJump
	IndirectCall
	Return
	Syscall
	Irregular // traps, far transfers and the like
)

// Direct reports whether the instruction has a Target.
func (f Flow) Direct() bool { return Jump <= f && f <= Call }
