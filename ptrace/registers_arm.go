package ptrace

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

func (t TID) generalRegisters() (arch.Registers, error) {
	set, err := fetch[narrowSet](t, "read registers of", unix.PTRACE_GETREGS, 0)
	if err != nil {
		return arch.Registers{}, err
	}
	regs := set.registers()
	pointer, err := fetch[uint32](t, "read the thread pointer of", unix.PTRACE_GET_THREAD_AREA, 0)
	regs.TLS = uint64(pointer)
	return regs, err
}

func (t TID) setGeneralRegisters(regs *arch.Registers) error { return t.setNarrowRegisters(regs) }

func (t TID) setCallNumber(number int) error {
	return t.request("change the system call of", unix.PTRACE_SET_SYSCALL, 0, uintptr(number))
}

// ExtraRegisters reads the floating-point and vector registers.
func (t TID) ExtraRegisters() (arch.ExtraRegisters, error) { return t.vfpRegisters() }

// SetExtraRegisters writes the floating-point and vector registers.
func (t TID) SetExtraRegisters(state arch.ExtraRegisters) error {
	return writeSet(t, "write vector registers of", vfpSet, state)
}

// HasShadowStack reports whether the processor checks the thread's return addresses.
func (t TID) HasShadowStack() bool { return false }

// DebugRegister reads one by the kernel's number. Number 0 says how many there are.
func (t TID) DebugRegister(n int) (uint32, error) {
	return fetch[uint32](t, "read a debug register of", unix.PTRACE_GETHBPREGS, uintptr(n))
}

// SetDebugRegister writes one.
func (t TID) SetDebugRegister(n int, value uint32) error {
	return transfer(t, "write a debug register of", unix.PTRACE_SETHBPREGS, uintptr(n), &value)
}
