package cache

import (
	"slices"
	"sync/atomic"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// Lane is the state that a thread has to itself during a call that may block: a gate with
// the syscall instruction, a word that says whether it may go on afterwards, and a buffer
// for the kernel's output. If the stub lets another thread run meanwhile, the lane stays
// with the call, and the thread traps on its return before it touches anything else.
type Lane int

// NoLane makes calls that may block exit to the stub.
const NoLane Lane = -1

const (
	laneCount      = 128
	laneBufferSize = 256 << 10
	gateSize       = 64
	// gateReturn is how far into a gate its syscall instruction ends.
	gateReturn = 16
)

// Values of a lane's word.
const (
	laneOpen = iota
	laneInCall
	laneClosed
)

func (l Lane) gate() offset { return lanesAt + offset(l)*gateSize }

func (l Lane) buffer() offset { return laneBuffersAt + offset(l)*laneBufferSize }

func (c *Cache) emitGate(lane Lane) {
	word := field(&c.arena, &c.shared.Lanes[lane])
	c.constant(x86.RCX, laneInCall)
	c.local(dword, opXchg, x86.RCX, word)
	open := c.forward(opJrcxz)
	c.bytes(opInt3)
	c.land(open)
	c.bytes(0x0f, 0x05)
	c.constant(x86.RCX, laneOpen)
	c.local(dword, opXchg, x86.RCX, word)
	c.operand(dword, opLea, x86.RCX, at(x86.RCX, -laneInCall))
	unchanged := c.forward(opJrcxz)
	c.bytes(opInt3)
	c.land(unchanged)
	c.bytes(0xc3)
}

// TakeLane returns an unused lane, or NoLane.
func (c *Cache) TakeLane() Lane {
	lane := Lane(slices.Index(c.lanesTaken[:], false))
	if lane != NoLane {
		c.lanesTaken[lane] = true
	}
	return lane
}

// ReturnLane undoes TakeLane, once no thread is in the lane.
func (c *Cache) ReturnLane(lane Lane) { c.lanesTaken[lane] = false }

// UseLane opens a lane for the thread that runs next. If buffered, the output of a call
// reaches the guest's memory only when the call is logged.
func (c *Cache) UseLane(lane Lane, buffered bool) {
	c.shared.Gate, c.shared.Buffer = 0, 0
	if lane == NoLane {
		return
	}
	c.shared.Lanes[lane] = laneOpen
	if c.shared.Gate = uint64(c.addr(lane.gate())); buffered {
		c.shared.Buffer = uint64(c.addr(lane.buffer()))
	}
}

// CloseLane makes the running thread trap when it next enters or leaves a call that may
// block. It reports whether the thread is in one.
func (c *Cache) CloseLane(lane Lane) bool {
	return lane != NoLane && atomic.SwapUint32(&c.shared.Lanes[lane], laneClosed) == laneInCall
}

// InGate reports whether a host address is in a lane's gate, and if so whether it is past the call.
func (c *Cache) InGate(pc arch.Addr) (in, returned bool) {
	if pc < c.addr(lanesAt) || pc >= c.addr(blocksAt) {
		return false, false
	}
	return true, (pc-c.addr(lanesAt))%gateSize >= gateReturn
}
