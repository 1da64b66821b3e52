//go:build amd64

package pt

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
)

var (
	errUnavailable = errors.New("a PT history holds only control flow, and does not prove this value")
	errReadOnly    = errors.New("the past cannot be changed: go to the present with `monitor goto end`")
)

// view is the process as it is at the user's position: the engine's in the present, and what the trace proves in the past.
type view struct {
	inferior.Process // the present
	at               *cursor
	unwinder         unwinderReads
}

// noteEdit makes the history stale, since no value may be inferred across a change by the user.
func (v *view) noteEdit(e edit) {
	v.at.forgetHistory()
	e.tsc = uint64(clock.ReadTSC())
	v.at.trace.notes.edits = append(v.at.trace.notes.edits, e)
}

// PastRegisters returns a thread's registers in the past. Each is all ones in known if it is proved, and else zero in both.
func (v *view) PastRegisters(tid ptrace.TID) (values, known arch.Registers, err error) {
	t := v.at.past.thread(tid)
	if t == nil {
		return values, known, fmt.Errorf("thread %d is not in the trace: %w", tid, unix.ESRCH)
	}
	const all = ^uint64(0)
	pc, proved := v.at.past.registers(t)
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
func (v *view) Registers(tid ptrace.TID) (arch.Registers, error) {
	if v.at.past != nil {
		return arch.Registers{}, errUnavailable
	}
	return v.Process.Registers(tid)
}

// SetRegisters implements inferior.State.
func (v *view) SetRegisters(tid ptrace.TID, regs arch.Registers) error {
	if v.at.past != nil {
		return errReadOnly
	}
	before, err := v.Process.Registers(tid)
	if err := cmp.Or(err, v.Process.SetRegisters(tid, regs)); err != nil {
		return err
	}
	after, err := v.Process.Registers(tid)
	if err == nil && after != before {
		v.noteEdit(edit{tid: tid, before: before, after: after})
	}
	return err
}

// ExtraRegisters implements inferior.State.
func (v *view) ExtraRegisters(tid ptrace.TID) (arch.ExtraRegisters, error) {
	if v.at.past != nil {
		return nil, errUnavailable
	}
	return v.Process.ExtraRegisters(tid)
}

// SetExtraRegisters implements inferior.State.
func (v *view) SetExtraRegisters(tid ptrace.TID, state arch.ExtraRegisters) error {
	if v.at.past != nil {
		return errReadOnly
	}
	return v.Process.SetExtraRegisters(tid, state)
}

// Siginfo implements inferior.State. Every stop in the past is a trap.
func (v *view) Siginfo(tid ptrace.TID) (ptrace.Siginfo, error) {
	if v.at.past != nil {
		return ptrace.NewSiginfo(unix.SIGTRAP), nil
	}
	return v.Process.Siginfo(tid)
}

// SetSiginfo implements inferior.State.
func (v *view) SetSiginfo(tid ptrace.TID, info ptrace.Siginfo) error {
	if v.at.past != nil {
		return errReadOnly
	}
	return v.Process.SetSiginfo(tid, info)
}

// ReadMemory implements inferior.State. In the past it stops short of the first byte that is not proved.
func (v *view) ReadMemory(addr arch.Addr, buffer []byte) (int, error) {
	if v.at.past == nil {
		return v.Process.ReadMemory(addr, buffer)
	}
	unwound := v.unwinder.begin(arch.Span(addr, uint64(len(buffer))))
	n := memory(v.at.past.byteAt).prefix(addr, buffer)
	if n < len(buffer) && unwound > 0 {
		n = memory(v.at.past.unwoundByteAt).prefix(addr, buffer[:unwound])
	}
	v.unwinder.end(n)
	if n < len(buffer) {
		return n, errUnavailable
	}
	return len(buffer), nil
}

// WriteMemory implements inferior.State.
func (v *view) WriteMemory(addr arch.Addr, data []byte) error {
	if v.at.past != nil {
		return errReadOnly
	}
	v.noteEdit(edit{})
	return v.at.trace.write(addr, data)
}

// Threads implements inferior.Process.
func (v *view) Threads() []ptrace.TID {
	if v.at.past != nil {
		return v.at.past.living(v.at.past.at)
	}
	return v.Process.Threads()
}
