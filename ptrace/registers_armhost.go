//go:build arm || arm64

package ptrace

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// ARM kernels tell a tracer less of a system call than x86 ones do. The result replaces the first argument. A system
// call stop hides a register. And before a signal's stop or an interrupt's, the kernel moves a thread back to the call
// that it means to restart, and no longer shows any call. So there Registers has none, unless RecoverCall finds it.

// ShowsCalls says whether Registers has, at every stop, the system call that the thread is leaving.
const ShowsCalls = false

const (
	noCall = -1
	vfpSet = 0x400 // NT_ARM_VFP
	// vfpSize is that of d0 to d31 and fpscr.
	vfpSize = 32*8 + 4
)

// Registers reads the general registers.
func (t TID) Registers() (arch.Registers, error) {
	regs, err := t.generalRegisters()
	if err != nil {
		return regs, err
	}
	kind, err := t.StopKind()
	switch kind {
	case Signalled, Interrupted:
		return regs, err
	case SyscallStop:
		regs.Marked = true
		if *regs.MarkRegister() == 0 {
			regs.Call.Entering = true
			regs.Call.Number, err = t.enteredNumber()
			return regs, err
		}
	}
	number, firstArg, known := t.lastCall()
	if !known && kind != SyscallStop && kind != Exiting { // it is making a thread or a process, and has no result yet
		number, firstArg = regs.NextSyscallNumber(), regs.X[0]
	}
	if number != noCall && !returnsFromSignal(&regs, number) {
		regs.NoteSyscall(number, firstArg)
	}
	return regs, nil
}

func returnsFromSignal(regs *arch.Registers, number int) bool {
	const sigreturn, rtSigreturn = 119, 173 // a 64-bit kernel forgets them itself
	return regs.Narrow && (number == sigreturn || number == rtSigreturn)
}

func (t TID) enteredNumber() (int, error) {
	var info struct {
		_      [3]uint64
		number uint64
	}
	const size = 32
	err := transfer(t, "read the system call of", unix.PTRACE_GET_SYSCALL_INFO, size, &info)
	return int(int32(info.number)), err
}

// lastCall returns what the kernel has kept of a thread's call. That is not known if the process is not dumpable.
func (t TID) lastCall() (number int, firstArg uint64, known bool) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", t))
	if err == nil {
		_, err = fmt.Sscan(string(text), &number, &firstArg)
	}
	if err != nil {
		return noCall, 0, false
	}
	return number, firstArg, true
}

// RecoverCall adds its call to the registers of a thread that is at a signal's stop or an interrupt's, just after a
// system call instruction. The caller must be sure that the thread has not come there by returning from a handler.
func (t TID) RecoverCall(regs *arch.Registers) {
	const byException = 1<<32 - 1 // what a 32-bit kernel keeps as the argument
	number, firstArg, known := t.lastCall()
	if known && number == noCall && t.setCallNumber(regs.NextSyscallNumber()) == nil { // the argument is still there
		number, firstArg, known = t.lastCall()
		_ = t.setCallNumber(noCall) // fails only if it has been killed
	}
	if known && number == regs.NextSyscallNumber() && firstArg != byException {
		regs.NoteSyscall(number, firstArg)
	}
}

// SetRegisters writes the general registers. They may have been read at another kind of stop.
func (t TID) SetRegisters(regs *arch.Registers) error {
	wanted := *regs
	kind, err := t.StopKind()
	if err != nil {
		return err
	}
	if kind == SyscallStop {
		if entering, _ := t.EnteringSyscall(); entering { // after an error, the rest fails too
			err = t.setCallNumber(wanted.SyscallNumber())
		}
		return errors.Join(err, t.setGeneralRegisters(&wanted))
	}
	if wanted.Marked {
		now, err := t.generalRegisters()
		if err != nil {
			return err
		}
		*wanted.MarkRegister() = *now.MarkRegister()
	}
	if errno := callError(&wanted); errno == syscalls.RestartFromBlock {
		wanted.RepeatSyscall(syscalls.Host(wanted.Narrow).Number("restart_syscall"))
	} else if syscalls.Restarts(errno) { // the kernel is past looking at that
		wanted.RepeatSyscall(wanted.Call.Number)
	}
	return t.setGeneralRegisters(&wanted)
}

// narrowSet is a 32-bit thread's NT_PRSTATUS: r0 to r15, cpsr, and the first argument of its last call.
type narrowSet [18]uint32

const cpsrWord = 16

func (s *narrowSet) registers() arch.Registers {
	regs := arch.Registers{Narrow: true, Pstate: uint64(s[cpsrWord])}
	all := regs.ByDWARF()
	for n, value := range s[:cpsrWord] {
		*all[n] = uint64(value)
	}
	return regs
}

// setNarrowRegisters leaves the kernel its copy of the first argument.
func (t TID) setNarrowRegisters(regs *arch.Registers) error {
	var words [cpsrWord + 1]uint32
	all := regs.ByDWARF()
	for n := range cpsrWord {
		words[n] = uint32(*all[n])
	}
	words[cpsrWord] = uint32(regs.Pstate)
	return writeSet(t, "write registers of", unix.NT_PRSTATUS, words[:])
}

func (t TID) vfpRegisters() (arch.ExtraRegisters, error) {
	return readSet(t, "read vector registers of", vfpSet, make([]byte, vfpSize))
}
