package ptrace

import (
	"errors"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/arm64"
)

// Register sets, from linux/elf.h.
const (
	tlsSet, callSet, sveSet, maskSet, shadowStackSet = 0x401, 0x404, 0x405, 0x406, 0x410
)

// steppingFlag is the kernel's own.
const steppingFlag = 1 << 21

// pointerMasks are the same in every 64-bit thread.
var pointerMasks atomic.Pointer[[2]uint64]

func (t TID) generalRegisters() (regs arch.Registers, err error) {
	const action = "read registers of"
	var wide [34]uint64
	words, err := readSet(t, action, unix.NT_PRSTATUS, wide[:])
	if err != nil {
		return regs, err
	}
	if len(words) < len(wide) {
		var set narrowSet
		for n := range set {
			set[n] = uint32(wide[n/2] >> (n % 2 * 32))
		}
		regs = set.registers()
	} else {
		regs = arch.Registers{X: [31]uint64(words), Sp: wide[31], Pc: wide[32], Pstate: wide[33] &^ steppingFlag}
		regs.DataMask, regs.CodeMask = t.pointerMasks()
	}
	var pointer [1]uint64
	_, err = readSet(t, action, tlsSet, pointer[:])
	regs.TLS = pointer[0]
	return regs, err
}

func (t TID) pointerMasks() (data, code uint64) {
	masks := pointerMasks.Load()
	if masks == nil {
		masks = new([2]uint64)
		if _, err := readSet(t, "read the pointer masks of", maskSet, masks[:]); !errors.Is(err, unix.ESRCH) {
			pointerMasks.Store(masks)
		}
	}
	return masks[0], masks[1]
}

func (t TID) setGeneralRegisters(regs *arch.Registers) error {
	const action = "write registers of"
	if regs.Narrow {
		return t.setNarrowRegisters(regs)
	}
	var wide [34]uint64
	copy(wide[:], regs.X[:])
	wide[31], wide[32], wide[33] = regs.Sp, regs.Pc, regs.Pstate
	return errors.Join(writeSet(t, action, unix.NT_PRSTATUS, wide[:]), writeSet(t, action, tlsSet, []uint64{regs.TLS}))
}

func (t TID) setCallNumber(number int) error {
	return writeSet(t, "change the system call of", callSet, []int32{int32(number)})
}

// ExtraRegisters reads the floating-point and vector registers.
func (t TID) ExtraRegisters() (arch.ExtraRegisters, error) {
	const action = "read vector registers of"
	fpsimd, err := readSet(t, action, unix.NT_PRFPREG, make([]byte, arm64.FPSIMDSize))
	if errors.Is(err, unix.EINVAL) { // a 32-bit thread has no such set
		return t.vfpRegisters()
	}
	if err != nil || !arm64.HasSVE {
		return fpsimd, err
	}
	set, err := readSet(t, action, sveSet, make([]byte, arm64.MaxSVESize))
	if err != nil {
		return nil, err
	}
	return arm64.JoinSVE(fpsimd, set), nil
}

// SetExtraRegisters writes the floating-point and vector registers. The state has the size that ExtraRegisters gives.
func (t TID) SetExtraRegisters(state arch.ExtraRegisters) error {
	const action = "write vector registers of"
	if len(state) < arm64.FPSIMDSize {
		return writeSet(t, action, vfpSet, state)
	}
	if now, err := t.ExtraRegisters(); err == nil && arm64.UsesSVE(now) || arm64.UsesSVE(state) {
		return writeSet(t, action, sveSet, arm64.SVESet(state))
	}
	return writeSet(t, action, unix.NT_PRFPREG, state[:arm64.FPSIMDSize])
}

// HasShadowStack reports whether the processor checks the thread's return addresses.
func (t TID) HasShadowStack() bool {
	var set [3]uint64
	_, err := readSet(t, "read the shadow stack of", shadowStackSet, set[:])
	return err == nil && set[0]&1 != 0
}

// DebugRegisters reads the first word of NT_ARM_HW_BREAK or NT_ARM_HW_WATCH, which says how many there are.
func (t TID) DebugRegisters(set int) (uint64, error) {
	var info [1]uint64
	_, err := readSet(t, "read the debug registers of", set, info[:])
	return info[0], err
}

// SetDebugRegisters writes the first words of such a set.
func (t TID) SetDebugRegisters(set int, words []uint64) error {
	return writeSet(t, "write the debug registers of", set, words)
}
