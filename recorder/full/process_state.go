package full

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Registers implements inferior.State.
func (p *Process) Registers(tid ptrace.TID) (arch.Registers, error) {
	if p.inPast {
		return p.shown().ThreadRegisters(tid)
	}
	return p.live.Registers(tid)
}

// SetRegisters implements inferior.State.
func (p *Process) SetRegisters(tid ptrace.TID, regs arch.Registers) error {
	if p.inPast {
		return p.guarded(func() error { return p.past.setRegisters(tid, regs) })
	}
	return p.live.SetRegisters(tid, regs)
}

// XState implements inferior.State.
func (p *Process) XState(tid ptrace.TID) (arch.XState, error) {
	if p.inPast {
		return p.past.view().xstate(tid)
	}
	return p.live.XState(tid)
}

// SetXState implements inferior.State.
func (p *Process) SetXState(tid ptrace.TID, state arch.XState) error {
	if p.inPast {
		return p.guarded(func() error { return p.past.setXState(tid, state) })
	}
	return p.live.SetXState(tid, state)
}

// Siginfo implements inferior.State.
func (p *Process) Siginfo(tid ptrace.TID) (ptrace.Siginfo, error) {
	if p.inPast {
		return p.shown().ThreadSiginfo(tid)
	}
	return p.live.Siginfo(tid)
}

// SetSiginfo implements inferior.State. The past takes only what it has, which a debugger writes back after a call.
func (p *Process) SetSiginfo(tid ptrace.TID, info ptrace.Siginfo) error {
	if !p.inPast {
		return p.live.SetSiginfo(tid, info)
	}
	if original, err := p.past.replay.ThreadSiginfo(tid); err != nil || info == original || p.past.diverted() {
		return err
	}
	return errReadOnly
}

// ReadMemory implements inferior.State.
func (p *Process) ReadMemory(addr arch.Addr, buffer []byte) (int, error) {
	if !p.inPast {
		return p.live.ReadMemory(addr, buffer)
	}
	// A file may have changed under the replay while the user was looking.
	if r := p.past.replay; p.proceed == nil && slices.ContainsFunc(r.mapsFromDisk(arch.Span(addr, uint64(len(buffer)))), (*space.File).Differs) {
		if err := p.GoTo(r.Position()); err != nil {
			return 0, err
		}
		return p.ReadMemory(addr, buffer)
	}
	return p.past.readMemory(addr, buffer)
}

// WriteMemory implements inferior.State.
func (p *Process) WriteMemory(addr arch.Addr, data []byte) error {
	if p.inPast {
		return p.guarded(func() error { return p.past.writeMemory(addr, data) })
	}
	return p.live.WriteMemory(addr, data)
}

// BeginCall implements inferior.CallHost.
func (p *Process) BeginCall(tid ptrace.TID) (end func()) {
	if p.inPast {
		return p.past.beginCall(tid)
	}
	l := p.live
	from := l.Position()
	return func() {
		if l.end == recording { // another engine may have the process by now
			l.history.Calls.Add(history.InferiorCall{TID: tid, From: from, To: l.Position()}, l.history.Begin())
		}
	}
}
