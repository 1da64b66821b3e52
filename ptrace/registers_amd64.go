package ptrace

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// ShowsCalls says whether Registers has, at every stop, the system call that the thread is leaving.
const ShowsCalls = true

// Registers reads the general registers.
func (t TID) Registers() (arch.Registers, error) {
	return fetch[arch.Registers](t, "read registers of", unix.PTRACE_GETREGS, 0)
}

// RecoverCall has nothing to add.
func (t TID) RecoverCall(*arch.Registers) {}

// CallRegisters returns the registers to read the thread's system call from. A call that 64-bit code
// makes by int $0x80 has the numbers and the arguments of i386, so for that they are a 32-bit copy.
func (t TID) CallRegisters(regs *arch.Registers) *arch.Registers {
	if regs.Is32Bit() || regs.SyscallNumber() < 0 || regs.Rcx == regs.Rip { // `syscall` leaves its return address there
		return regs
	}
	var info struct{ _, arch uint32 }
	const size = 8
	if transfer(t, "read the system call of", unix.PTRACE_GET_SYSCALL_INFO, size, &info) != nil || info.arch != unix.AUDIT_ARCH_I386 {
		return regs
	}
	narrow := *regs
	narrow.Cs = arch.CompatCodeSegment
	for n := range 6 {
		*narrow.SyscallArg(n) &= math.MaxUint32
	}
	return &narrow
}

// SetRegisters writes the general registers.
func (t TID) SetRegisters(regs *arch.Registers) error {
	return transfer(t, "write registers of", unix.PTRACE_SETREGS, 0, regs)
}

const (
	fxsaveSize    = 512
	maxXStateSize = 16 << 10 // AMX needs 11 KiB
)

// ExtraRegisters reads the floating-point and vector registers.
func (t TID) ExtraRegisters() (arch.ExtraRegisters, error) {
	const action = "read vector registers of"
	var buffer [maxXStateSize]byte
	vector := unix.Iovec{Base: &buffer[0], Len: maxXStateSize}
	err := transfer(t, action, unix.PTRACE_GETREGSET, unix.NT_X86_XSTATE, &vector)
	if errors.Is(err, unix.ENODEV) {
		vector.Len = fxsaveSize
		err = transfer(t, action, unix.PTRACE_GETFPREGS, 0, &buffer)
	}
	if err != nil {
		return nil, err
	}
	return append(arch.ExtraRegisters(nil), buffer[:vector.Len]...), nil
}

// SetExtraRegisters writes the floating-point and vector registers. The state has the size that ExtraRegisters gives.
func (t TID) SetExtraRegisters(state arch.ExtraRegisters) error {
	const action = "write vector registers of"
	switch {
	case len(state) < fxsaveSize:
		return t.failure(action, unix.EINVAL)
	case len(state) == fxsaveSize:
		return transfer(t, action, unix.PTRACE_SETFPREGS, 0, &state[0])
	}
	return transfer(t, action, unix.PTRACE_SETREGSET, unix.NT_X86_XSTATE, &unix.Iovec{Base: &state[0], Len: uint64(len(state))})
}

// HasShadowStack reports whether the processor checks the thread's return addresses.
func (t TID) HasShadowStack() bool {
	var pointer [8]byte
	vector := unix.Iovec{Base: &pointer[0], Len: uint64(len(pointer))}
	return transfer(t, "read the shadow stack of", unix.PTRACE_GETREGSET, unix.NT_X86_SHSTK, &vector) == nil
}

// DebugRegister reads DRn.
func (t TID) DebugRegister(n int) (uint64, error) {
	return fetch[uint64](t, "read a debug register of", unix.PTRACE_PEEKUSR, debugRegisterOffset(n))
}

// SetDebugRegister writes DRn.
func (t TID) SetDebugRegister(n int, value uint64) error {
	return t.request("write a debug register of", unix.PTRACE_POKEUSR, debugRegisterOffset(n), uintptr(value))
}

func debugRegisterOffset(n int) uintptr {
	const first = 848 // offsetof(struct user, u_debugreg)
	return uintptr(first + 8*n)
}
