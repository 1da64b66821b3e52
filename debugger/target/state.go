package target

import (
	"bytes"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// state reads and changes threads, registers and memory. It shows each change to the parts that
// recognise what the client is doing.
type state struct{ table *processTable }

// Threads lists the living threads.
func (s state) Threads() (threads []gdbstub.Thread) {
	for _, p := range s.table.processes {
		for _, tid := range p.Engine.Threads() {
			threads = append(threads, p.thread(tid))
		}
	}
	return threads
}

// Description describes the registers of a process, or of a 64-bit one if there is no such process.
func (s state) Description(pid gdbstub.ID) *arch.Description {
	p, err := s.table.find(pid)
	return hostarch.Arch(err == nil && p.is32Bit).Describe()
}

// ReadRegisters returns the values of the numbered registers.
func (s state) ReadRegisters(thread gdbstub.Thread, numbers []int) ([]byte, error) {
	return ask(s.table, thread.PID, func(p *process) ([]byte, error) {
		if flow := p.controlFlow(); flow != nil && flow.InPast() {
			return provedRegisters(flow, p.description(), p.tid(thread), numbers)
		}
		regs, vectors, err := p.registers(p.tid(thread), numbers)
		if err != nil {
			return nil, err
		}
		return p.description().Read(numbers, &regs, vectors)
	})
}

// provedRegisters reads those registers that a PT history proves, and lists the others as unavailable.
func provedRegisters(flow recorder.ControlFlow, description *arch.Description, tid ptrace.TID, numbers []int) ([]byte, error) {
	regs, known, err := flow.PastRegisters(tid)
	if err != nil {
		return nil, err
	}
	var values []byte
	var missing []int
	for _, n := range numbers {
		// With no vector state, only a general register can be read.
		if mask, err := description.Read([]int{n}, &known, nil); err != nil || slices.Contains(mask, 0) {
			values = append(values, make([]byte, description.Size(n))...)
			missing = append(missing, n)
			continue
		}
		value, _ := description.Read([]int{n}, &regs, nil) // as its mask could
		values = append(values, value...)
	}
	if len(missing) > 0 {
		return values, &gdbstub.UnavailableError{Numbers: missing}
	}
	return values, nil
}

// WriteRegisters sets the numbered registers.
func (s state) WriteRegisters(thread gdbstub.Thread, numbers []int, values []byte) error {
	return s.table.with(thread.PID, func(p *process) error {
		tid := p.tid(thread)
		oldRegs, oldVectors, err := p.registers(tid, numbers)
		if err != nil {
			return err
		}
		defer p.calls.afterRegisterWrite(tid, len(numbers))
		regs, vectors := oldRegs, slices.Clone(oldVectors)
		if err := p.description().Write(numbers, values, &regs, vectors); err != nil {
			return err
		}
		if regs != oldRegs {
			p.calls.beforeRegisterWrite(tid, &oldRegs, &regs)
			if err := p.Engine.SetRegisters(tid, regs); err != nil {
				return err
			}
			p.steps.afterRegisterWrite(tid, &oldRegs, &regs)
		}
		if bytes.Equal(vectors, oldVectors) {
			return nil
		}
		return p.Engine.SetExtraRegisters(tid, vectors)
	})
}

// ReadMemory reads a process's memory.
func (s state) ReadMemory(pid gdbstub.ID, addr arch.Addr, buffer []byte) (int, error) {
	return ask(s.table, pid, func(p *process) (int, error) { return p.Engine.ReadMemory(addr, buffer) })
}

// WriteMemory writes a process's memory.
func (s state) WriteMemory(pid gdbstub.ID, addr arch.Addr, data []byte) error {
	return s.table.with(pid, func(p *process) error {
		p.steps.beforeMemoryWrite(addr, data)
		p.calls.beforeMemoryWrite(addr, data)
		return p.Engine.WriteMemory(addr, data)
	})
}

// beforeCall is told of a call by a client that says so.
func (s state) beforeCall(thread gdbstub.Thread) {
	if p, err := s.table.find(thread.PID); err == nil {
		p.calls.begin(p.tid(thread), true)
	}
}
