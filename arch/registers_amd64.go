package arch

// Registers is the general register file in the kernel's user_regs_struct layout,
// which a 64-bit tracer is given for 32-bit targets too.
type Registers struct {
	R15, R14, R13, R12, Rbp, Rbx, R11, R10, R9, R8 uint64
	Rax, Rcx, Rdx, Rsi, Rdi, OrigRax, Rip, Cs      uint64
	Eflags, Rsp, Ss, FsBase, GsBase                uint64
	Ds, Es, Fs, Gs                                 uint64
}

// NoSyscall is the value of OrigRax outside a system call.
const NoSyscall = ^uint64(0)

// Bits of Eflags.
const (
	TrapFlag      = 1 << 8
	DirectionFlag = 1 << 10
	ResumeFlag    = 1 << 16
)

// CompatCodeSegment is Linux's selector for 32-bit user code.
const CompatCodeSegment = 0x23

// PC returns the instruction pointer.
func (r *Registers) PC() Addr { return Addr(r.Rip) }

// CodePC returns the instruction pointer as a code address: see ABI.ModeBit.
func (r *Registers) CodePC() Addr { return r.PC() }

// Conditional reports whether the thread is in an IT block, whose instructions can run nowhere else.
func (r *Registers) Conditional() bool { return false }

// HidesRegister reports whether the kernel shows a false value in one, as it does at a system call stop on ARM.
func (r *Registers) HidesRegister() bool { return false }

// SP returns the stack pointer.
func (r *Registers) SP() Addr { return Addr(r.Rsp) }

// SetPC moves the instruction pointer.
func (r *Registers) SetPC(pc Addr) { r.Rip = uint64(pc) }

// Flags returns the status register.
func (r *Registers) Flags() uint64 { return r.Eflags }

// ThreadPointer returns the base of the thread's local storage.
func (r *Registers) ThreadPointer() Addr { return Addr(*r.ThreadRegister()) }

// ThreadRegister returns the register that holds the ThreadPointer.
func (r *Registers) ThreadRegister() *uint64 {
	if r.Is32Bit() {
		return &r.GsBase
	}
	return &r.FsBase
}

// FrameRegisters is the most general registers that an ABI of this host has.
const FrameRegisters = 17

// ByDWARF returns the general registers in the order of their DWARF numbers. The rest of the array is nil.
func (r *Registers) ByDWARF() [FrameRegisters]*uint64 {
	if r.Is32Bit() {
		return [FrameRegisters]*uint64{&r.Rax, &r.Rcx, &r.Rdx, &r.Rbx, &r.Rsp, &r.Rbp, &r.Rsi, &r.Rdi, &r.Rip}
	}
	return [...]*uint64{
		&r.Rax, &r.Rdx, &r.Rcx, &r.Rbx, &r.Rsi, &r.Rdi, &r.Rbp, &r.Rsp,
		&r.R8, &r.R9, &r.R10, &r.R11, &r.R12, &r.R13, &r.R14, &r.R15, &r.Rip,
	}
}

// PerfMask selects the registers of a perf sample, by their PERF_REG_X86_ numbers: ax to ss, and r8 to r15.
const PerfMask = 0xff_0fff

// ByPerf returns those of PerfMask, in the order that a sample has them.
func (r *Registers) ByPerf() [20]*uint64 {
	return [...]*uint64{
		&r.Rax, &r.Rbx, &r.Rcx, &r.Rdx, &r.Rsi, &r.Rdi, &r.Rbp, &r.Rsp, &r.Rip, &r.Eflags, &r.Cs, &r.Ss,
		&r.R8, &r.R9, &r.R10, &r.R11, &r.R12, &r.R13, &r.R14, &r.R15,
	}
}

// FinishSample follows the filling of ByPerf.
func (r *Registers) FinishSample(bool) {}

// Is32Bit reports whether the thread runs 32-bit code.
func (r *Registers) Is32Bit() bool { return r.Cs == CompatCodeSegment }

// General returns the register that instructions encode as n: 0 is rax, 1 is rcx, 15 is r15.
func (r *Registers) General(n int) *uint64 {
	return [...]*uint64{
		&r.Rax, &r.Rcx, &r.Rdx, &r.Rbx, &r.Rsp, &r.Rbp, &r.Rsi, &r.Rdi,
		&r.R8, &r.R9, &r.R10, &r.R11, &r.R12, &r.R13, &r.R14, &r.R15,
	}[n]
}

// SyscallArg returns the register that carries argument n (0 to 5) of a system call.
func (r *Registers) SyscallArg(n int) *uint64 {
	if r.Is32Bit() {
		return [...]*uint64{&r.Rbx, &r.Rcx, &r.Rdx, &r.Rsi, &r.Rdi, &r.Rbp}[n]
	}
	return [...]*uint64{&r.Rdi, &r.Rsi, &r.Rdx, &r.R10, &r.R8, &r.R9}[n]
}

// SyscallLen is the length of both `syscall` and `int $0x80`.
const SyscallLen = 2

// SyscallGate returns the code address of the system call instruction that the thread has just run.
func (r *Registers) SyscallGate() Addr { return r.PC() - SyscallLen }

// SyscallNumber returns the call that the thread is in. It is negative outside any.
func (r *Registers) SyscallNumber() int { return int(int32(r.OrigRax)) }

// NextSyscallNumber returns the call that a system call instruction would make.
func (r *Registers) NextSyscallNumber() int { return int(int32(r.Rax)) }

// SyscallResult returns what a call has given: a negated errno if it failed.
func (r *Registers) SyscallResult() int64 {
	if r.Is32Bit() {
		return int64(int32(r.Rax))
	}
	return int64(r.Rax)
}

// SetSyscallResult replaces what a call has given.
func (r *Registers) SetSyscallResult(result int64) { r.Rax = uint64(result) }

// PrepareSyscall makes a thread that is outside any call run the system call instruction at gate next.
// It is not stepped by a flag of its own, and no hardware breakpoint at gate stops it.
func (r *Registers) PrepareSyscall(gate Addr, number int) {
	r.Rip, r.Rax, r.OrigRax = uint64(gate), uint64(number), NoSyscall
	r.Eflags = r.Eflags&^TrapFlag | ResumeFlag
}

// NoteSyscall says which call the thread is leaving, where the kernel has not. Here it always has.
func (r *Registers) NoteSyscall(int, uint64) {}

// ReplaceSyscall makes a thread at a syscall-enter-stop make another call.
func (r *Registers) ReplaceSyscall(number int) { r.OrigRax = uint64(number) }

// UndoSyscallEntry makes a thread at a syscall-enter-stop skip the call, and come back to the instruction that made it.
func (r *Registers) UndoSyscallEntry() {
	r.Rip, r.Rax, r.OrigRax = r.Rip-SyscallLen, r.OrigRax, NoSyscall
}

// RearmBreakpoint makes a thread that has hit a hardware breakpoint hit it again, where the kernel would let it pass.
func (r *Registers) RearmBreakpoint() { r.Eflags &^= ResumeFlag }
