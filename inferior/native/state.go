package native

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

func (p *Process) stoppedThread(tid ptrace.TID) (*thread, error) {
	switch t := p.threads[tid]; {
	case t == nil || t.state == dying:
		return nil, fmt.Errorf("thread %d of process %d: %w", tid, p.pid, unix.ESRCH)
	case t.stoppable():
		return nil, fmt.Errorf("thread %d is running", tid)
	default:
		return t, nil
	}
}

// Registers reads a stopped thread's general registers.
func (p *Process) Registers(tid ptrace.TID) (arch.Registers, error) {
	t, err := p.stoppedThread(tid)
	if err != nil {
		return arch.Registers{}, err
	}
	_, err = t.registers()
	return t.regs, err
}

// SetRegisters writes a stopped thread's general registers.
func (p *Process) SetRegisters(tid ptrace.TID, regs arch.Registers) error {
	t, err := p.stoppedThread(tid)
	if err != nil {
		return err
	}
	t.regsValid, t.regsDirty = false, false // the kernel may mask what it is given
	return tid.SetRegisters(&regs)
}

// XState reads a stopped thread's floating-point and vector registers.
func (p *Process) XState(tid ptrace.TID) (arch.XState, error) {
	t, err := p.stoppedThread(tid)
	if err != nil {
		return nil, err
	}
	if t.state == running {
		return t.vforkXState, nil
	}
	return tid.XState()
}

// SetXState writes a stopped thread's floating-point and vector registers.
func (p *Process) SetXState(tid ptrace.TID, state arch.XState) error {
	if _, err := p.stoppedThread(tid); err != nil {
		return err
	}
	return tid.SetXState(state)
}

// Siginfo describes the signal that a thread stopped with.
func (p *Process) Siginfo(tid ptrace.TID) (ptrace.Siginfo, error) {
	t, err := p.stoppedThread(tid)
	switch {
	case err != nil:
		return ptrace.Siginfo{}, err
	case t.reported != nil:
		return *t.reported, nil
	}
	// A signal that the client was not told of is the engine's own, or is still to come. gdb
	// writes back what it reads here after a call, which would make it the program's.
	info, err := tid.Siginfo()
	if err == nil && info.Signal() != unix.SIGTRAP && info.StopKind() == ptrace.Signalled {
		info = ptrace.NewSiginfo(unix.SIGTRAP)
	}
	return info, err
}

// SetSiginfo replaces what the program is told if it is given the thread's signal.
func (p *Process) SetSiginfo(tid ptrace.TID, info ptrace.Siginfo) error {
	t, err := p.stoppedThread(tid)
	if err == nil {
		t.reported = &info
	}
	return err
}

// ReadMemory reads the program's memory, with nothing of the engine's in it.
func (p *Process) ReadMemory(addr arch.Addr, buffer []byte) (int, error) {
	return p.space.read(addr, buffer)
}

// WriteMemory writes the program's memory, beneath any breakpoint. No watchpoint reports it.
func (p *Process) WriteMemory(addr arch.Addr, data []byte) error {
	written := arch.Span(addr, uint64(len(data)))
	err := p.space.write(addr, data)
	if err != nil && p.guards.anyClosed(written) { // a tracer can force only private pages
		err = p.withGuardsOpen(written, func() error { return p.space.write(addr, data) })
	}
	p.watch.refresh(p.space, written)
	p.guards.refresh(p.space, written)
	return err
}
