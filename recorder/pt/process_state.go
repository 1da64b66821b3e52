package pt

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
)

var (
	errUnavailable = errors.New("a PT history holds only control flow, and does not prove this value")
	errReadOnly    = errors.New("the past cannot be changed: go to the present with `monitor goto end`")
)

// InPast reports whether the user is anywhere but at the present.
func (p *Process) InPast() bool { return p.past != nil }

// PastRegisters returns a thread's registers in the past. Each is all ones in known if it is proved, and else zero in both.
func (p *Process) PastRegisters(tid ptrace.TID) (values, known arch.Registers, err error) {
	t := p.past.thread(tid)
	if t == nil {
		return values, known, fmt.Errorf("thread %d is not in the trace: %w", tid, unix.ESRCH)
	}
	const all = ^uint64(0)
	pc, proved := p.past.registers(t)
	if pc != 0 {
		values.Rip, known.Rip = uint64(pc), all
	}
	for reg := range effect.FSBase {
		if proved.Has(reg) {
			*values.General(int(reg)), *known.General(int(reg)) = proved.Values[reg], all
		}
	}
	if proved.Has(effect.FSBase) {
		values.FsBase, known.FsBase = proved.Values[effect.FSBase], all
	}
	return values, known, nil
}

// Registers implements inferior.State. The past never has them all: see PastRegisters.
func (p *Process) Registers(tid ptrace.TID) (arch.Registers, error) {
	if p.past != nil {
		return arch.Registers{}, errUnavailable
	}
	return p.Process.Registers(tid)
}

// SetRegisters implements inferior.State.
func (p *Process) SetRegisters(tid ptrace.TID, regs arch.Registers) error {
	if p.past != nil {
		return errReadOnly
	}
	e := edit{tsc: uint64(clock.ReadTSC()), tid: tid}
	var err error
	if e.before, err = p.Process.Registers(tid); err != nil {
		return err
	}
	if err := p.Process.SetRegisters(tid, regs); err != nil {
		return err
	}
	if e.after, err = p.Process.Registers(tid); err == nil && e.after != e.before {
		p.noteEdit(e)
	}
	return err
}

func (p *Process) noteEdit(e edit) {
	p.forgetHistory()
	p.notes.edits = append(p.notes.edits, e)
}

// XState implements inferior.State.
func (p *Process) XState(tid ptrace.TID) (arch.XState, error) {
	if p.past != nil {
		return nil, errUnavailable
	}
	return p.Process.XState(tid)
}

// SetXState implements inferior.State.
func (p *Process) SetXState(tid ptrace.TID, state arch.XState) error {
	if p.past != nil {
		return errReadOnly
	}
	return p.Process.SetXState(tid, state)
}

// Siginfo implements inferior.State. Every stop in the past is a trap.
func (p *Process) Siginfo(tid ptrace.TID) (ptrace.Siginfo, error) {
	if p.past != nil {
		return ptrace.NewSiginfo(unix.SIGTRAP), nil
	}
	return p.Process.Siginfo(tid)
}

// SetSiginfo implements inferior.State.
func (p *Process) SetSiginfo(tid ptrace.TID, info ptrace.Siginfo) error {
	if p.past != nil {
		return errReadOnly
	}
	return p.Process.SetSiginfo(tid, info)
}

// ReadMemory implements inferior.State. In the past it stops short of the first byte that is not proved.
func (p *Process) ReadMemory(addr arch.Addr, buffer []byte) (int, error) {
	if p.past == nil {
		return p.Process.ReadMemory(addr, buffer)
	}
	if n := memory(p.past.byteAt).prefix(addr, buffer); n < len(buffer) {
		return n, errUnavailable
	}
	return len(buffer), nil
}

// WriteMemory implements inferior.State.
func (p *Process) WriteMemory(addr arch.Addr, data []byte) error {
	if p.past != nil {
		return errReadOnly
	}
	p.noteEdit(edit{tsc: uint64(clock.ReadTSC())})
	return p.Process.WriteMemory(addr, data)
}
