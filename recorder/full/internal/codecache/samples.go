//go:build amd64

package codecache

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/recorder"
)

// A sample is a series of blocks, each an address, a size and that many bytes. The first is the
// saved state, and the next may be a store and the vector registers.

// sampling is the shared state of probes.
type sampling struct {
	// Cursor is the end of the samples, and Last the start of the last, unless it equals Cursor.
	Cursor, Last arch.Addr
	// Limit is the last place where a block's data may end, less the size of a header.
	Limit arch.Addr
	// NoMemoryReads makes a probe stop the thread in place of touching the guest's memory.
	NoMemoryReads bool
}

// Samples is the stub's side of the samples that probes leave.
type Samples struct {
	*arena
	pcs *pcMap
}

// ForbidReads chooses whether probes stop the thread, and leave the guest's memory to the stub.
func (ss *Samples) ForbidReads(forbid bool) { ss.shared.Sampling.NoMemoryReads = forbid }

// Limit makes probes stop the thread before there are more than count samples to take.
func (ss *Samples) Limit(count uint64) {
	const smallest = blockHeaderSize + uint64(unsafe.Sizeof(saved{}))
	ss.shared.Sampling.Limit = ss.addr(samplesAt) + arch.Addr(min(count, samplesSize/smallest)*smallest) - blockHeaderSize
}

func (ss *Samples) drop() {
	ss.shared.Sampling.Cursor, ss.shared.Sampling.Last = ss.addr(samplesAt), ss.addr(samplesAt)
}

// from returns the samples from one on. The guest can have scribbled on any of this.
func (ss *Samples) from(start arch.Addr) []byte {
	r := arch.Range{Start: start, End: ss.shared.Sampling.Cursor}
	if r.Start < ss.addr(samplesAt) || r.End <= r.Start || r.End > ss.addr(samplesAt+samplesSize) {
		return nil
	}
	return ss.Bytes(r)
}

func nextBlock(samples []byte) (block agent.Block, rest []byte) {
	if len(samples) < blockHeaderSize {
		return block, nil
	}
	addr, size := binary.LittleEndian.Uint64(samples), binary.LittleEndian.Uint64(samples[8:])
	rest = samples[blockHeaderSize:]
	size = min(size, uint64(len(rest)))
	return agent.Block{Addr: arch.Addr(addr), Data: rest[:size]}, rest[size:]
}

// stateIn returns the state in a block, if that is the first of a sample.
func (ss *Samples) stateIn(block agent.Block) *saved {
	if block.Addr != ss.addr(field(ss.arena, &ss.shared.saved)) || uintptr(len(block.Data)) != unsafe.Sizeof(saved{}) {
		return nil
	}
	return (*saved)(unsafe.Pointer(&block.Data[0]))
}

// forgetAt drops the last sample if the thread has not run its instruction after all.
// The stub then finds it at a breakpoint, and must not see the hit twice. Likewise for a store whose probe has not ended.
func (ss *Samples) forgetAt(position recorder.Position, inStoresProbe bool) {
	sampling := &ss.shared.Sampling
	first, rest := nextBlock(ss.from(sampling.Last))
	second, _ := nextBlock(rest)
	if s := ss.stateIn(first); s != nil && position == (recorder.Position{Tick: s.tick(), PC: s.PC}) && inStoresProbe == (ss.storeIn(second) != nil) {
		sampling.Cursor = sampling.Last
	}
}

// Take passes on, in order, the samples of the thread that was entered with regs.
func (ss *Samples) Take(regs *arch.Registers, take func(*agent.Sample)) {
	rest := ss.from(ss.addr(samplesAt))
	if rest == nil {
		return
	}
	defer ss.drop()
	sample := agent.Sample{Regs: *regs}
	block, rest := nextBlock(rest)
	for s := ss.stateIn(block); s != nil; s = ss.stateIn(block) {
		s.restore(&sample.Regs)
		sample.Regs.Rip, sample.Regs.Eflags, sample.Regs.FsBase = uint64(s.PC), s.Flags, s.FsBase
		sample.Tick, sample.ExtraRegisters, sample.Memory, sample.Store = uint64(s.tick()), nil, sample.Memory[:0], nil
		for block, rest = nextBlock(rest); block.Data != nil && ss.stateIn(block) == nil; block, rest = nextBlock(rest) {
			if store := ss.storeIn(block); store != nil {
				sample.Store = store
			} else if block.Addr == ss.addr(vectorsAt) && len(block.Data) == vectorsSize {
				sample.ExtraRegisters = slices.Clone(block.Data)
				ss.pcs.FixXState(sample.ExtraRegisters)
			} else {
				sample.Memory = append(sample.Memory, block)
			}
		}
		take(&sample)
	}
}
