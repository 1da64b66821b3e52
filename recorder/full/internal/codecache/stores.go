//go:build amd64

package codecache

import (
	"slices"
	"unsafe"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/decode/x86"
)

// Stores makes writes to watched memory leave samples. An instruction that has been learnt notes what it
// is about to write, and ends its block with a probe. Any other write is left to Checks, and loads are not checked.
type Stores struct {
	*arena
	blocks *blockTable
	learnt map[arch.Addr]bool
	// probe is nil while nothing is sampled. version counts the changes to it and to ranges.
	probe   *agent.Probe
	ranges  []arch.Range
	version int
	// unsampled says that the thread has stopped between a store and the end of its probe.
	unsampled bool
}

// Set chooses the writes to sample. A change drops every translation.
func (ss *Stores) Set(probe *agent.Probe, ranges []arch.Range) {
	if probe != ss.probe || !slices.Equal(ranges, ss.ranges) {
		ss.probe, ss.ranges = probe, ranges
		ss.version++
	}
}

// Learn has an instruction's writes sampled from now on, and reports whether they can be.
func (ss *Stores) Learn(i *Instruction) bool {
	if i.sampledWidth() == 0 {
		return false
	}
	if !ss.learnt[i.PC] {
		ss.learnt[i.PC] = true
		ss.blocks.eachBlockAt(i.PC, ss.blocks.unlink)
	}
	return true
}

// Unsampled returns the store that the thread has made just before it left, if that has left no sample.
func (ss *Stores) Unsampled() (agent.Store, bool) { return ss.shared.Stored, ss.unsampled }

func (i *Instruction) sampledWidth() uint64 {
	if i.Class != Ordinary || i.Flow != x86.Next || i.AddressSize || i.Segment == x86.PrefixGS {
		return 0
	}
	return i.StoreWidth()
}

// needsNoCheck reports whether an instruction's accesses are of no interest, or are seen to by its own probe.
func (t *translator) needsNoCheck(i *Instruction) bool {
	return t.stores.probe != nil && (i.samplesStore || !i.Pushes() && !i.Irregular() && (!i.UsesMemory() || i.OnlyLoads()))
}

// noteStore leaves the flags alone.
func (t *translator) noteStore(i *Instruction) {
	stored := &t.shared.Stored
	if i.namesR11 {
		t.guestInR11()
	}
	t.spill(x86.RCX)
	if i.RIPRelative() {
		t.constant(x86.RCX, uint64(i.End()+arch.Addr(i.Disp)))
	} else {
		t.operand(qword, opLea, x86.RCX, operandOf(&i.Inst))
	}
	if i.Segment == x86.PrefixFS {
		t.spill(x86.R10)
		t.local(qword, opLoad, x86.R10, field(t.arena, &t.shared.FsBase))
		t.operand(qword, opLea, x86.RCX, operand{x86.RCX, x86.R10, 1, 0})
		t.reload(x86.R10)
	}
	t.local(qword, opStore, x86.RCX, field(t.arena, &stored.Start))
	t.operand(qword, opLea, x86.RCX, at(x86.RCX, int32(i.sampledWidth())))
	t.local(qword, opStore, x86.RCX, field(t.arena, &stored.End))
	t.constant(x86.RCX, uint64(i.PC))
	t.local(qword, opStore, x86.RCX, field(t.arena, &stored.PC))
	t.reload(x86.RCX)
}

// sampleStore emits the probe that follows a store. A thread that stops in it is at the next instruction.
func (t *translator) sampleStore(i *Instruction) {
	t.pc = i.End()
	t.emitProbe(afterStore, func(c *compiler) {
		const opCmp, opJa = 0x39, 0x87
		stored := &c.shared.Stored
		var watched []offset
		for _, r := range t.stores.ranges {
			c.constant(x86.RAX, uint64(r.End))
			c.local(qword, opCmp, x86.RAX, field(c.arena, &stored.Start))
			above := c.branch(opJae, 0)
			c.constant(x86.RAX, uint64(r.Start))
			c.local(qword, opCmp, x86.RAX, field(c.arena, &stored.End))
			watched = append(watched, c.branch(opJa, 0))
			c.retarget(above, c.here())
		}
		c.passes = append(c.passes, c.jump(0))
		c.landAll(watched)
		c.afterStore = true
		c.probe(t.stores.probe)
	})
}

// storeIn returns the store in a block of a sample, or nil.
func (ss *Samples) storeIn(block agent.Block) *agent.Store {
	if block.Addr != ss.addr(field(ss.arena, &ss.shared.Stored)) || uintptr(len(block.Data)) != unsafe.Sizeof(agent.Store{}) {
		return nil
	}
	return (*agent.Store)(unsafe.Pointer(&block.Data[0]))
}
