//go:build amd64

package codecache

import (
	"slices"
	"sync/atomic"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// Slot, a syscall slot, is the state that a thread has to itself during a call that may block: a gate with
// the syscall instruction, a word that says whether it may go on afterwards, and a buffer
// for the kernel's output. If the stub lets another thread run meanwhile, the slot stays
// with the call, and the thread traps on its return before it touches anything else.
type Slot int

// NoSlot makes calls that may block exit to the stub.
const NoSlot Slot = -1

const (
	slotCount      = 128
	slotBufferSize = 256 << 10
	gateSize       = 64
	// gateReturn is how far into a gate its syscall instruction ends.
	gateReturn = 16
)

// Values of a slot's word.
const (
	slotOpen = iota
	slotInCall
	slotClosed
)

func (slot Slot) gate() offset { return slotsAt + offset(slot)*gateSize }

func (slot Slot) buffer() offset { return slotBuffersAt + offset(slot)*slotBufferSize }

// emitGate emits the code that makes a call, and traps before or after it if the slot is closed.
func (slot Slot) emitGate(a *assembler) {
	word := field(a.arena, &a.shared.Slots[slot])
	a.constant(x86.RCX, slotInCall)
	a.local(dword, opXchg, x86.RCX, word)
	open := a.forward(opJrcxz)
	a.bytes(opInt3)
	a.land(open)
	a.bytes(0x0f, 0x05)
	a.constant(x86.RCX, slotOpen)
	a.local(dword, opXchg, x86.RCX, word)
	a.operand(dword, opLea, x86.RCX, at(x86.RCX, -slotInCall))
	unchanged := a.forward(opJrcxz)
	a.bytes(opInt3)
	a.land(unchanged)
	a.bytes(0xc3)
}

// Slots hands out the syscall slots.
type Slots struct {
	*arena
	taken [slotCount]bool
}

// Take returns an unused slot, or NoSlot.
func (s *Slots) Take() Slot {
	slot := Slot(slices.Index(s.taken[:], false))
	if slot != NoSlot {
		s.taken[slot] = true
	}
	return slot
}

// Release undoes Take, once no thread is in the slot.
func (s *Slots) Release(slot Slot) { s.taken[slot] = false }

// MaxTargets is the most targets that Use takes.
const MaxTargets = 8

// Use opens a slot for the thread that runs next. If buffered, the output of a call reaches the guest's
// memory only when the call is logged. That would be too late to fault, so the routine then makes
// only calls whose buffers lie in one of targets, which must be writable. If not buffered, it needs
// targets to know that a short result is all that was written.
func (s *Slots) Use(slot Slot, buffered bool, targets []arch.Range) {
	clear(s.shared.Targets[:])
	copy(s.shared.Targets[:], targets)
	s.shared.Gate, s.shared.Buffer = 0, 0
	if slot == NoSlot {
		return
	}
	s.shared.Slots[slot] = slotOpen
	s.shared.Gate = uint64(s.addr(slot.gate()))
	if buffered {
		s.shared.Buffer = uint64(s.addr(slot.buffer()))
	}
}

// Close makes the running thread trap when it next enters or leaves a call that may
// block. It reports whether the thread is in one.
func (s *Slots) Close(slot Slot) bool {
	return slot != NoSlot && atomic.SwapUint32(&s.shared.Slots[slot], slotClosed) == slotInCall
}

// InGate reports whether a host address is in a slot's gate, and if so whether it is past the call.
func (s *Slots) InGate(pc arch.Addr) (in, returned bool) {
	if pc < s.addr(slotsAt) || pc >= s.addr(blocksAt) {
		return false, false
	}
	return true, (pc-s.addr(slotsAt))%gateSize >= gateReturn
}
