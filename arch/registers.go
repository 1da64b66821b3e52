// Package arch describes the register files of x86 targets. It makes no system calls.
package arch

import "fmt"

// Addr is an address in a target's memory.
type Addr uint64

func (a Addr) String() string { return fmt.Sprintf("%#x", uint64(a)) }

// PageSize is the unit in which memory is mapped and protected.
const PageSize = 4096

// PageDown rounds a down to the start of its page.
func (a Addr) PageDown() Addr { return a &^ (PageSize - 1) }

// PageUp rounds a up to a page boundary.
func (a Addr) PageUp() Addr { return (a + PageSize - 1).PageDown() }

// Range is the addresses from Start up to, but not including, End.
type Range struct{ Start, End Addr }

// Span returns the range of size bytes at start.
func Span(start Addr, size uint64) Range { return Range{start, start + Addr(size)} }

// Len returns the number of bytes in r.
func (r Range) Len() uint64 { return uint64(r.End - r.Start) }

// Contains reports whether a lies in r.
func (r Range) Contains(a Addr) bool { return r.Start <= a && a < r.End }

// Overlaps reports whether r and o share a byte.
func (r Range) Overlaps(o Range) bool { return max(r.Start, o.Start) < min(r.End, o.End) }

// Intersect returns the bytes that r and o share. They must overlap.
func (r Range) Intersect(o Range) Range { return Range{max(r.Start, o.Start), min(r.End, o.End)} }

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

// compatCodeSegment is Linux's selector for 32-bit user code.
const compatCodeSegment = 0x23

// PC returns the instruction pointer.
func (r *Registers) PC() Addr { return Addr(r.Rip) }

// SP returns the stack pointer.
func (r *Registers) SP() Addr { return Addr(r.Rsp) }

// Is32Bit reports whether the thread runs 32-bit code.
func (r *Registers) Is32Bit() bool { return r.Cs == compatCodeSegment }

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

// XState is the x87, SSE and AVX state in the standard (not compacted) XSAVE format.
// On a CPU without XSAVE it is the 512 bytes of FXSAVE.
type XState []byte
