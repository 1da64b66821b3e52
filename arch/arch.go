// Package arch is the seam between the debugger and a processor. It makes no system calls.
//
// An ABI is what a file of code needs to be understood, so each is there on every host. An Arch adds what it
// takes to control a thread, and exists only on a host that can run such threads. A package
// under this one defines them for each family of processors, and package hostarch picks among those.
//
// Registers depends on the kernel, so each family of hosts defines it.
// Its methods are the same everywhere. Only code for one processor may name its fields.
package arch

// Arch is how the threads of one ABI are controlled.
type Arch struct {
	*ABI
	Stepper
	// PlanStep is nil if the hardware can step any instruction. Otherwise it returns an empty plan where that can.
	// It is not asked about a system call instruction, which is then stepped by its stops.
	PlanStep func(regs *Registers, memory Memory) Plan
	// Emulate, unless nil, does the work of the instruction at the pc, or reports false. It stores nothing.
	Emulate func(code []byte, regs *Registers, memory Memory) (done bool)
	// CallsReturnToEntry says that gdb makes a function that it calls return to the program's entry point.
	CallsReturnToEntry bool
	// WatchesEarly says that a debug register stops a thread before the instruction, and again each time that it is resumed.
	WatchesEarly bool
	// Describe returns the registers that this processor gives such a thread.
	Describe func() *Description
	// Blank is the registers of such a thread, with every value 0.
	Blank Registers
	Trap  Trap
	// Syscall is the instruction that makes a system call. Registers has the rest of the convention.
	// It is Thumb, if there is such code, and must lie at a multiple of SyscallAlign, unless that is 0.
	Syscall      []byte
	SyscallAlign int
}

// Plan is a step that is made by running the thread to a trap at each of the Successors.
type Plan struct {
	Successors []Addr
	// Through, unless empty, is an atomic sequence that the step takes as a whole.
	// Store is where that has its store.
	Through Range
	Store   Addr
}

// Trap is the instruction of a software breakpoint.
type Trap struct {
	Bytes []byte
	// For, unless nil, picks another in place of Bytes, by a code address and the first two bytes there.
	For func(code []byte, pc Addr) []byte
	// Code is the si_code of the SIGTRAP that it raises, and Advance how far past it the pc then is.
	Code    int32
	Advance Addr
	// Others are longer instructions that raise the same signal, and that no debugger inserts.
	Others [][]byte
}

// MaxTrapLen bounds the length of every Trap.
const MaxTrapLen = 4

// Stepper knows how a thread gets from one instruction to the next. In each method, code
// begins with the instruction at the pc, unless it says otherwise.
type Stepper interface {
	// RangeExits finds where a thread at pc can leave a range, whose bytes, with up to MaxLen
	// more, are code. Outside are the first addresses beyond the range that it can reach.
	// Inside are instructions of the range whose successor is known only by running them.
	RangeExits(code []byte, span Range, pc Addr) (outside, inside []Addr)
	// Accesses appends ranges that hold every byte which one step reads or writes, unless it cannot tell.
	Accesses(dst []Range, code []byte, regs *Registers) (ranges []Range, known bool)
	// Displace copies a Movable instruction from one address to another. It reports false if they are too far apart.
	Displace(code []byte, from, to Addr) (Displaced, bool)
	// EmulateCall does the work of a direct call, unless the thread must run it itself.
	EmulateCall(call Instruction, regs *Registers, stack Stack) (done bool)
	// ReturnAddress says, at the first instruction of a function, where it will return to, and with what stack pointer.
	ReturnAddress(regs *Registers, memory Memory) (pc, sp Addr, err error)
}

// Memory is a thread's memory, or as much of it as was kept.
type Memory interface {
	Read(addr Addr, buffer []byte) error
}

// Stack is where a call may have to put its return address.
type Stack interface {
	// Store writes as the thread could, heeding page protections.
	Store(addr Addr, data []byte) error
	HasShadowStack() bool
}

// Displaced is code that does the work of one instruction somewhere else, and then jumps to its successor.
type Displaced struct {
	// Code has at most MaxDisplacedLen bytes.
	Code []byte
	// Onward gives, for each address in Code at which the instruction is done, where the thread is bound.
	Onward map[Addr]Addr
}

// MaxDisplacedLen bounds Displaced.Code. It is a power of two.
const MaxDisplacedLen = 32

// ExtraRegisters is a thread's floating-point and vector registers, as the kernel lays them out.
type ExtraRegisters []byte
