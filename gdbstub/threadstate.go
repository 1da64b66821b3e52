package gdbstub

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
)

// threadState shows one thread to agent expressions.
type threadState struct {
	target Target
	thread Thread
}

func (t threadState) Register(number int) (uint64, error) {
	return readRegister(t.target.Description(t.thread.PID), number, t.Registers)
}

func readRegister(description *arch.Description, number int, read func([]int) ([]byte, error)) (uint64, error) {
	if number >= len(description.All) {
		return 0, noSuchRegister(number)
	}
	value, err := read(description.All[number : number+1])
	return arch.Word(value), err
}

func (t threadState) Registers(numbers []int) ([]byte, error) {
	return t.target.ReadRegisters(t.thread, numbers)
}

func (t threadState) ReadMemory(addr arch.Addr, buffer []byte) (int, error) {
	return t.target.ReadMemory(t.thread.PID, addr, buffer)
}

func (t threadState) pc() (arch.Addr, error) {
	pc, err := t.Register(t.target.Description(t.thread.PID).PC)
	return arch.Addr(pc), err
}

// sampledState shows a sample to the experiment as if it were the thread.
type sampledState struct {
	*agent.Sample
	description *arch.Description
}

func (s sampledState) Register(number int) (uint64, error) {
	return readRegister(s.description, number, s.Registers)
}

func (s sampledState) Registers(numbers []int) ([]byte, error) {
	return s.description.Read(numbers, &s.Regs, s.ExtraRegisters)
}
