package agent

import (
	"fmt"

	"github.com/backstep-dev/backstep/arch"
)

// Probe is what a target may do at a breakpoint without stopping the thread. It is only a
// short cut: at any hit the target may stop the thread instead, and ask as it would without one.
type Probe struct {
	// If there are Conditions and each gives 0, the thread passes.
	Conditions []Expression
	// Samples makes the thread pass otherwise too, and leave a Sample.
	Samples bool
	// Reads are run for a Sample, which gets all the memory that they load or trace.
	Reads []Expression
	// Vectors adds the floating-point and vector registers to a Sample.
	Vectors bool
}

// Sample is a thread's state at a Probe. It is valid only during the call that it is passed to.
type Sample struct {
	Regs           arch.Registers
	ExtraRegisters arch.ExtraRegisters
	Tick           uint64
	Memory         []Block
	// Store is the write that the sample follows, if it is a watchpoint's.
	Store *Store
}

// Store is a write to memory, and the instruction that has made it.
type Store struct {
	arch.Range
	PC arch.Addr
}

// Block is the contents of a stretch of memory.
type Block struct {
	Addr arch.Addr
	Data []byte
}

// Copy fills a buffer with as many bytes as the sample has from addr on, and returns their count.
func (s *Sample) Copy(addr arch.Addr, buffer []byte) (n int) {
	for _, block := range s.Memory {
		if offset := uint64(addr - block.Addr); offset < uint64(len(block.Data)) {
			n = max(n, copy(buffer, block.Data[offset:]))
		}
	}
	return n
}

// ReadMemory is Copy, with an error for a short count.
func (s *Sample) ReadMemory(addr arch.Addr, buffer []byte) (n int, err error) {
	n = s.Copy(addr, buffer)
	if n < len(buffer) {
		err = fmt.Errorf("%w at %v", ErrUnreadable, addr+arch.Addr(n))
	}
	return n, err
}

// TraceAt returns an expression that traces size bytes at an offset from a register, or from 0 if that is negative.
func TraceAt(register int, offset arch.Addr, size uint64) Expression {
	code := Expression(nil).Const(uint64(offset))
	if register >= 0 {
		code = code.Register(register).Then(Add)
	}
	return code.Const(size).Then(Trace, End)
}
