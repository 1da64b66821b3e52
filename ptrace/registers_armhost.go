//go:build arm || arm64

package ptrace

import (
	"encoding/binary"
	"errors"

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
	stop, err := t.Siginfo()
	kind := stop.StopKind()
	if err != nil || kind == Signalled || kind == Interrupted {
		return regs, err
	}
	regs.Marked = kind == SyscallStop
	if regs.Marked && *regs.MarkRegister() == 0 {
		regs.Call.Entering = true
		regs.Call.Number, _, err = t.enteredCall()
		return regs, err
	}
	number, firstArg, err := t.lastCall(&stop)
	if number != noCall && !returnsFromSignal(&regs, number) {
		regs.NoteSyscall(number, firstArg)
	}
	return regs, err
}

// CallRegisters returns the registers to read the thread's system call from. Here code has only its own kind of call.
func (t TID) CallRegisters(regs *arch.Registers) *arch.Registers { return regs }

func returnsFromSignal(regs *arch.Registers, number int) bool {
	const sigreturn, rtSigreturn = 119, 173 // a 64-bit kernel forgets them itself
	return regs.Narrow && (number == sigreturn || number == rtSigreturn)
}

// enteredCall needs the thread at the entry to a call.
func (t TID) enteredCall() (number int, firstArg uint64, err error) {
	const numberWord, argWord = 3, 4 // of ptrace_syscall_info
	var info [argWord + 1]uint64
	err = transfer(t, "read the system call of", unix.PTRACE_GET_SYSCALL_INFO, uintptr(8*len(info)), &info)
	return int(int32(info[numberWord])), info[argWord], err
}

// lastCall returns what the kernel has kept of a thread's latest call. It tells that only at an entry, and
// knows the kind of a stop by its siginfo, so for a moment the thread is given that of a seccomp stop.
func (t TID) lastCall(stop *Siginfo) (number int, firstArg uint64, err error) {
	entry := NewSiginfo(unix.SIGTRAP)
	binary.LittleEndian.PutUint32(entry[codeOffset:], unix.PTRACE_EVENT_SECCOMP<<8|uint32(unix.SIGTRAP))
	if err := t.SetSiginfo(&entry); err != nil {
		return noCall, 0, err
	}
	number, firstArg, err = t.enteredCall()
	return number, firstArg, errors.Join(err, t.SetSiginfo(stop))
}

// RecoverCall adds its call to the registers of a thread that is at a signal's stop or an interrupt's, just after a
// system call instruction. The caller must be sure that the thread has not come there by returning from a handler.
func (t TID) RecoverCall(regs *arch.Registers) {
	const byException = 1<<32 - 1 // what a 32-bit kernel keeps as the argument
	stop, err := t.Siginfo()
	if err != nil {
		return
	}
	number, firstArg, err := t.lastCall(&stop) // a 64-bit kernel still has the argument, but no number
	if err == nil && (number == noCall || number == regs.NextSyscallNumber() && firstArg != byException) {
		regs.NoteSyscall(regs.NextSyscallNumber(), firstArg)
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
	regs.Pc &^= 1 // the kernel leaves a handler's Thumb bit there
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
