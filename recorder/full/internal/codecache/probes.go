package codecache

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder"
)

// A probe saves the guest's state, and runs compiled bytecode on a stack of its own. Whatever
// stops it, the saved state is what the stub gets: a thread that has just reached the breakpoint.
//
// A sample is a series of blocks, each an address, a size and that many bytes. The first is the
// saved state, and the second may be the vector registers.

// sampling is the shared state of probes.
type sampling struct {
	// Cursor is the end of the samples, and Last the start of the last, unless it equals Cursor.
	Cursor, Last arch.Addr
	// Limit is the last place where a block's data may end, less the size of a header.
	Limit arch.Addr
	// Timid makes a probe stop the thread in place of touching the guest's memory.
	Timid bool
}

const (
	blockHeaderSize = 16
	// maxProbeSize is the most bytecode that is compiled for one probe.
	maxProbeSize = 1536
	// vectorsAt is where a probe saves the vector registers. It leaves out AMX, which is not shown.
	vectorsAt, vectorsSize, vectorsMask = stackEnd, 2696, 0x2ff
)

// probeScratch are the registers that compiled bytecode changes.
var probeScratch = []x86.Reg{x86.RAX, x86.RCX, x86.RDX, x86.RSI, x86.RDI, x86.RSP}

// emitProbe emits what a breakpoint with a probe does before the instruction.
func (t *translator) emitProbe(i *Instruction) {
	s, start := t.shared, t.here()
	t.counterInR11()
	for reg := range x86.Reg(16) {
		t.local(qword, opStore, reg, t.home(reg))
	}
	t.mark(probing)
	t.local(qword, opLea, x86.RSP, stackEnd)
	t.bytes(opPushf)
	t.local(dword, opPop, 0, field(&t.arena, &s.Flags))
	t.mark(probingFlags)
	c := compiler{Cache: t.Cache, pc: i.PC}
	if i.Class == Ordinary {
		c.probe(i.probe)
	}
	for _, site := range c.stops {
		t.retarget(site, t.here())
	}
	t.bytes(opInt3)
	for _, site := range c.passes {
		t.retarget(site, t.here())
	}
	t.local(qword, opLea, x86.RSP, stackEnd)
	t.local(dword, opGroup5, digitPush, field(&t.arena, &s.Flags))
	t.bytes(opPopf)
	for _, reg := range probeScratch {
		t.local(qword, opLoad, reg, t.home(reg))
	}
	t.markIfMoved(start)
	t.bytes(opNop)
}

// probe compiles as much of a probe as it can. Its code falls through to stop the thread.
func (c *compiler) probe(p *agent.Probe) {
	if len(p.Conditions) > 0 && !c.attempt(func() bool { return c.conditions(p.Conditions) }) {
		return
	}
	if p.Samples {
		c.attempt(func() bool { return c.sample(p) })
	}
}

// attempt takes back what compile has emitted if that fails.
func (c *compiler) attempt(compile func() bool) bool {
	before, start := *c, c.here()
	if compile() {
		return true
	}
	*c, c.code = before, c.code[:start]
	return false
}

func (c *compiler) conditions(conditions []agent.Expression) bool {
	var holds []offset
	for _, condition := range conditions {
		if depth, ok := c.expression(condition); !ok || depth == 0 {
			return false
		}
		c.text(popRAX + testRAX)
		holds = append(holds, c.branch(opJne, 0))
	}
	c.passes = append(c.passes, c.jump(0))
	for _, site := range holds {
		c.retarget(site, c.here())
	}
	return true
}

func (c *compiler) sample(p *agent.Probe) bool {
	s := c.shared
	cursor := field(&c.arena, &s.Sampling.Cursor)
	c.sampling = true
	c.constant(x86.RAX, uint64(c.pc))
	c.local(qword, opStore, x86.RAX, field(&c.arena, &s.PC))
	c.local(qword, opLoad, x86.RDI, cursor)
	c.local(qword, opStore, x86.RDI, field(&c.arena, &s.Sampling.Last))
	c.bytes(opCld)
	c.copyLocal(field(&c.arena, &s.saved), uint64(unsafe.Sizeof(saved{})))
	if p.Vectors {
		if !canSaveVectors {
			return false
		}
		c.constant(x86.RAX, vectorsMask)
		c.constant(x86.RDX, 0)
		c.local(qword, opLea, x86.RSI, vectorsAt)
		c.text("\x48\x0f\xae\x26") // xsave64 [rsi]
		c.copyLocal(vectorsAt, vectorsSize)
	}
	for _, read := range p.Reads {
		if _, ok := c.expression(read); !ok {
			return false
		}
	}
	c.local(qword, opStore, x86.RDI, cursor)
	c.passes = append(c.passes, c.jump(0))
	return true
}

func (c *compiler) copyLocal(place offset, size uint64) {
	c.local(qword, opLea, x86.RSI, place)
	c.constant(x86.RCX, size)
	c.copyBlock(false)
}

// copyBlock adds the rcx bytes at rsi to the sample at rdi, or with toZero at most those.
func (c *compiler) copyBlock(toZero bool) {
	const opCmp = 0x39
	c.local(qword, opLoad, x86.RAX, field(&c.arena, &c.shared.Sampling.Limit))
	c.registers(qword, opSub, x86.RDI, x86.RAX)
	c.stopIf(opJb)
	c.registers(qword, opCmp, x86.RCX, x86.RAX)
	c.stopIf(opJb)
	c.operand(qword, opStore, x86.RSI, at(x86.RDI, 0))
	c.operand(qword, opLea, x86.RDI, at(x86.RDI, blockHeaderSize))
	c.registers(qword, opLoad, x86.RDX, x86.RDI)
	if toZero {
		c.text("\xe3\x06\xac\xaa\x84\xc0\xe0\xfa") // jrcxz out; 1: lodsb; stosb; test al, al; loopne 1b
	} else {
		c.text("\xf3\xa4") // rep movsb
	}
	c.registers(qword, opLoad, x86.RAX, x86.RDI)
	c.registers(qword, opSub, x86.RDX, x86.RAX)
	c.operand(qword, opStore, x86.RAX, at(x86.RDX, -8))
}

// leaveProbe returns the host's registers as they were when it entered a probe.
func (c *Cache) leaveProbe(m mark, host arch.Registers) arch.Registers {
	for n := range 16 {
		*host.General(n) = c.shared.Regs[n]
	}
	if host.R11 = c.shared.Counter; m.kind == probingFlags {
		host.Eflags = c.shared.Flags
	}
	return host
}

// Probing reports whether any breakpoint has a probe.
func (c *Cache) Probing() bool { return c.breakpoints.probes > 0 }

// MakeProbesTimid chooses whether probes leave the guest's memory to the stub.
func (c *Cache) MakeProbesTimid(timid bool) { c.shared.Sampling.Timid = timid }

// LimitSamples makes probes stop the thread before there are more than count samples to take.
func (c *Cache) LimitSamples(count uint64) {
	const smallest = blockHeaderSize + uint64(unsafe.Sizeof(saved{}))
	c.shared.Sampling.Limit = c.addr(samplesAt) + arch.Addr(min(count, samplesSize/smallest)*smallest) - blockHeaderSize
}

func (c *Cache) dropSamples() {
	c.shared.Sampling.Cursor, c.shared.Sampling.Last = c.addr(samplesAt), c.addr(samplesAt)
}

// samplesFrom returns the samples from one on. The guest can have scribbled on any of this.
func (c *Cache) samplesFrom(start arch.Addr) []byte {
	r := arch.Range{Start: start, End: c.shared.Sampling.Cursor}
	if r.Start < c.addr(samplesAt) || r.End <= r.Start || r.End > c.addr(samplesAt+samplesSize) {
		return nil
	}
	return c.Bytes(r)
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
func (c *Cache) stateIn(block agent.Block) *saved {
	if block.Addr != c.addr(field(&c.arena, &c.shared.saved)) || uintptr(len(block.Data)) != unsafe.Sizeof(saved{}) {
		return nil
	}
	return (*saved)(unsafe.Pointer(&block.Data[0]))
}

// forgetSampleAt drops the last sample if the thread has not run its instruction after all.
// The stub then finds it at a breakpoint, and must not see the hit twice.
func (c *Cache) forgetSampleAt(position recorder.Position) {
	sampling := &c.shared.Sampling
	first, _ := nextBlock(c.samplesFrom(sampling.Last))
	if s := c.stateIn(first); s != nil && position == (recorder.Position{Tick: s.tick(), PC: s.PC}) {
		sampling.Cursor = sampling.Last
	}
}

// TakeSamples passes on, in order, the samples of the thread that was entered with regs.
func (c *Cache) TakeSamples(regs *arch.Registers, take func(*agent.Sample)) {
	rest := c.samplesFrom(c.addr(samplesAt))
	if rest == nil {
		return
	}
	defer c.dropSamples()
	sample := agent.Sample{Regs: *regs}
	for block, rest := nextBlock(rest); c.stateIn(block) != nil; take(&sample) {
		s := c.stateIn(block)
		for n := range 16 {
			*sample.Regs.General(n) = s.Regs[n]
		}
		sample.Regs.Rip, sample.Regs.Eflags, sample.Regs.FsBase = uint64(s.PC), s.Flags, s.FsBase
		sample.Tick, sample.XState, sample.Memory = uint64(s.tick()), nil, sample.Memory[:0]
		for block, rest = nextBlock(rest); block.Data != nil && c.stateIn(block) == nil; block, rest = nextBlock(rest) {
			if block.Addr == c.addr(vectorsAt) && len(block.Data) == vectorsSize {
				sample.XState = slices.Clone(block.Data)
				c.FixXState(sample.XState)
			} else {
				sample.Memory = append(sample.Memory, block)
			}
		}
	}
}
