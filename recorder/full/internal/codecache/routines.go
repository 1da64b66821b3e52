//go:build amd64

package codecache

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/ptrace"
)

// routines are the fixed code at the start of the arena, which outlasts a flush.
type routines struct {
	*assembler
	batch                       offset
	syscall, repeat             offset
	update, access, accessLeave offset
	callBody, callEnter         offset
	callLeave                   offset
	indirectMiss, ask, giveUp   offset
}

func callBodyStart() *byte
func batchStart() *byte

func (r *routines) emit() {
	r.batch = r.here()
	r.bytes(routineBytes(batchStart())...)
	r.bytes(opInt3)
	r.syscall = r.here()
	r.bytes(0x0f, 0x05, opInt3)
	r.repeat = r.here()
	r.bytes(make([]byte, x86.MaxLen+1)...)
	r.emitAccessRoutines()
	r.callBody = r.here()
	r.bytes(routineBytes(callBodyStart())...)
	r.emitCallWrapper()
	r.emitAsking()
	for slot := range Slot(slotCount) {
		r.code = r.code[:slot.gate()]
		slot.emitGate(r.assembler)
	}
}

// SyscallAddr returns the address of a syscall instruction.
func (r *routines) SyscallAddr() arch.Addr { return r.addr(r.syscall) }

// PlaceRepeat puts a rep instruction before an int3, and returns its address.
func (r *routines) PlaceRepeat(i *Instruction) arch.Addr {
	copy(r.code[r.repeat:], append(i.Code[:i.Len:i.Len], opInt3))
	return r.addr(r.repeat)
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
func (r *routines) LoadBatch(requests []Request) (ptrace.Injection, []Request) {
	loaded := r.shared.Batch[:copy(r.shared.Batch[:], requests)]
	args := []uint64{uint64(r.addr(field(r.arena, &r.shared.Batch))), uint64(len(loaded))}
	return ptrace.Injection{Gate: r.addr(r.batch), Args: args, RoutineEnd: r.addr(r.syscall)}, loaded
}
