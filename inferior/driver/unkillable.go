package driver

import (
	"bytes"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
)

// letDie ends the first process of a PID namespace, which no fault can while it is traced. It is
// detached, and makes its fault again. So its status and its core dump are the kernel's own.
func (d *Driver) letDie(stop *Stop) error {
	p := stop.Process
	if err := p.Pause(); err != nil {
		return err
	}
	back := faultLength(stop)
	handover, err := d.release(p)
	if errors.Is(err, unix.ESRCH) {
		d.remove(p)
		return nil
	}
	if err != nil {
		return err
	}
	if regs, err := stop.TID.Registers(); err == nil {
		regs.SetPC(regs.PC() - back)
		_ = stop.TID.SetRegisters(&regs) // fails only if it has been killed
	}
	return d.letGo(p, handover)
}

// faultLength returns how far the pc is past the start of the instruction that raised a stop's Fault.
func faultLength(stop *Stop) arch.Addr {
	engine := stop.Process.Engine
	regs, err := engine.Registers(stop.TID)
	trap := hostarch.Of(&regs).Trap
	switch {
	case stop.Signal == unix.SIGSYS:
		return regs.CodePC() - regs.SyscallGate()
	case err != nil || stop.Signal != unix.SIGTRAP || stop.Fault.Code() != trap.Code:
		return 0
	}
	for _, other := range trap.Others {
		code := make([]byte, len(other))
		if _, err := engine.ReadMemory(regs.PC()-arch.Addr(len(code)), code); err == nil && bytes.Equal(code, other) {
			return arch.Addr(len(code))
		}
	}
	return trap.Advance
}
