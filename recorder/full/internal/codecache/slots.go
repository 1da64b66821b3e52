package codecache

import (
	"slices"
	"sync/atomic"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// Slot is the state that a thread has to itself during a call that may block: a gate with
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

func (l Slot) gate() offset { return slotsAt + offset(l)*gateSize }

func (l Slot) buffer() offset { return slotBuffersAt + offset(l)*slotBufferSize }

func (c *Cache) emitGate(slot Slot) {
	word := field(&c.arena, &c.shared.Slots[slot])
	c.constant(x86.RCX, slotInCall)
	c.local(dword, opXchg, x86.RCX, word)
	open := c.forward(opJrcxz)
	c.bytes(opInt3)
	c.land(open)
	c.bytes(0x0f, 0x05)
	c.constant(x86.RCX, slotOpen)
	c.local(dword, opXchg, x86.RCX, word)
	c.operand(dword, opLea, x86.RCX, at(x86.RCX, -slotInCall))
	unchanged := c.forward(opJrcxz)
	c.bytes(opInt3)
	c.land(unchanged)
	c.bytes(0xc3)
}

// Slots hands out the syscall slots.
type Slots struct {
	*arena
	taken [slotCount]bool
}

// Take returns an unused slot, or NoSlot.
func (c *Slots) Take() Slot {
	slot := Slot(slices.Index(c.taken[:], false))
	if slot != NoSlot {
		c.taken[slot] = true
	}
	return slot
}

// Release undoes Take, once no thread is in the slot.
func (c *Slots) Release(slot Slot) { c.taken[slot] = false }

// Use opens a slot for the thread that runs next. If buffered, the output of a call
// reaches the guest's memory only when the call is logged.
func (c *Slots) Use(slot Slot, buffered bool) {
	c.shared.Gate, c.shared.Buffer = 0, 0
	if slot == NoSlot {
		return
	}
	c.shared.Slots[slot] = slotOpen
	if c.shared.Gate = uint64(c.addr(slot.gate())); buffered {
		c.shared.Buffer = uint64(c.addr(slot.buffer()))
	}
}

// Close makes the running thread trap when it next enters or leaves a call that may
// block. It reports whether the thread is in one.
func (c *Slots) Close(slot Slot) bool {
	return slot != NoSlot && atomic.SwapUint32(&c.shared.Slots[slot], slotClosed) == slotInCall
}

// InGate reports whether a host address is in a slot's gate, and if so whether it is past the call.
func (c *Slots) InGate(pc arch.Addr) (in, returned bool) {
	if pc < c.addr(slotsAt) || pc >= c.addr(blocksAt) {
		return false, false
	}
	return true, (pc-c.addr(slotsAt))%gateSize >= gateReturn
}
