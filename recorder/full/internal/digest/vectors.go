//go:build amd64

package digest

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/ptrace"
)

// registerGroups are the XSAVE components that are summed. Left out are the protection keys, which
// no replay has, and what the x87 unit remembers of its last instruction, which processors keep or not as they like.
var registerGroups = [...]struct {
	component int
	name      string
}{
	{x87, "the x87 registers"}, {sse, "xmm0 to xmm15, or mxcsr"}, {2, "the upper halves of ymm0 to ymm15"},
	{5, "k0 to k7"}, {6, "the upper halves of zmm0 to zmm15"}, {7, "zmm16 to zmm31"}, {17, "the tile configuration"}, {18, "the tiles"},
}

const x87, sse = 0, 1

// Thread is a thread's vector registers. A group's sum is 0 if it is in its initial state, or if the processor lacks it.
type Thread struct {
	ID   ptrace.TID
	Sums [len(registerGroups)]uint32
}

var processor = sync.OnceValue(amd64.ThisProcessor)

// AddThread adds a thread's vector registers, which are in this processor's layout.
func (d *Digest) AddThread(tid ptrace.TID, state arch.ExtraRegisters) {
	d.Threads = append(d.Threads, threadOf(tid, state))
}

// Compare names the first group of registers in which state differs, or returns "".
func (t Thread) Compare(state arch.ExtraRegisters) string {
	for i, sum := range threadOf(t.ID, state).Sums {
		if sum != t.Sums[i] {
			return registerGroups[i].name
		}
	}
	return ""
}

func threadOf(tid ptrace.TID, state arch.ExtraRegisters) Thread {
	t := Thread{ID: tid}
	for i, group := range registerGroups {
		if data := canonical(state, group.component); slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
			t.Sums[i] = sum(data)
		}
	}
	return t
}

// canonical returns a component's values XOR their initial ones (Intel SDM volume 1, sections 13.4 and 13.6).
func canonical(state arch.ExtraRegisters, component int) []byte {
	const tagEnd, mxcsrAt, stAt, xmmAt, xmmEnd, inUseAt = 5, 24, 32, 160, 416, 512
	const initialControlWord, initialMXCSR, stSize, stSlot = 0x37f, 0x1f80, 10, 16
	order := binary.LittleEndian
	if len(state) < inUseAt {
		return nil
	}
	inUse := len(state) == inUseAt || order.Uint64(state[inUseAt:])>>component&1 != 0
	switch {
	case component == sse:
		data := make([]byte, xmmEnd-xmmAt)
		if inUse {
			copy(data, state[xmmAt:])
		}
		return order.AppendUint32(data, order.Uint32(state[mxcsrAt:])^initialMXCSR)
	case !inUse:
		return nil
	case component == x87:
		data := slices.Clone(state[:tagEnd])
		order.PutUint16(data, order.Uint16(data)^initialControlWord)
		for slot := range slices.Chunk(state[stAt:xmmAt], stSlot) {
			data = append(data, slot[:stSize]...)
		}
		return data
	}
	for _, c := range processor().Components {
		if c.Number == component && c.Offset+c.Size <= len(state) {
			return state[c.Offset:][:c.Size]
		}
	}
	return nil
}
