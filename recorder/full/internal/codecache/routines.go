package codecache

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/ptrace"
)

// routines are where the fixed code lies.
type routines struct {
	batch                     offset
	syscall, repeat           offset
	callBody, callEnter       offset
	callLeave                 offset
	indirectMiss, ask, giveUp offset
}

func callBodyStart() *byte
func batchStart() *byte

func (c *Cache) emitRoutines() {
	c.batch = c.here()
	c.bytes(routineBytes(batchStart())...)
	c.bytes(opInt3)
	c.syscall = c.here()
	c.bytes(0x0f, 0x05, opInt3)
	c.repeat = c.here()
	c.bytes(make([]byte, x86.MaxLen+1)...)
	c.callBody = c.here()
	c.bytes(routineBytes(callBodyStart())...)
	c.emitCallWrapper()
	c.emitAsking()
	for slot := range Slot(slotCount) {
		c.code = c.code[:slot.gate()]
		c.emitGate(slot)
	}
}

// SyscallAddr returns the address of a syscall instruction.
func (c *Cache) SyscallAddr() arch.Addr { return c.addr(c.syscall) }

// PlaceRepeat puts a rep instruction before an int3, and returns its address.
func (c *Cache) PlaceRepeat(i *Instruction) arch.Addr {
	copy(c.code[c.repeat:], append(i.Code[:i.Len:i.Len], opInt3))
	return c.addr(c.repeat)
}

// batchSize is the most requests that run with one stop.
const batchSize = 256

// Request is a system call that the stub has a process make.
type Request struct {
	Number uint64
	Args   [6]uint64
	Result int64
}

// LoadBatch returns the injection that makes as many of the requests as fit,
// and those requests, in the place where their results will be.
func (c *Cache) LoadBatch(requests []Request) (ptrace.Injection, []Request) {
	loaded := c.shared.Batch[:copy(c.shared.Batch[:], requests)]
	args := []uint64{uint64(c.addr(field(&c.arena, &c.shared.Batch))), uint64(len(loaded))}
	return ptrace.Injection{Gate: c.addr(c.batch), Args: args, RoutineEnd: c.addr(c.syscall)}, loaded
}
