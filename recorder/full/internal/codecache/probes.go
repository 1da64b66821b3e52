//go:build amd64

package codecache

import (
	"unsafe"

	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/decode/x86"
)

// A probe saves the guest's state, and runs compiled bytecode on a stack of its own. Whatever
// stops it, the saved state is what the stub gets: a thread that has just reached the breakpoint.

const (
	blockHeaderSize = 16
	// maxProbeSize is the most bytecode that is compiled for one probe.
	maxProbeSize = 1536
	// vectorsAt is where a probe saves the vector registers. It leaves out AMX, which is not shown.
	vectorsAt, vectorsSize, vectorsMask = stackEnd, 2696, 0x2ff
)

// probeScratch are the registers that compiled bytecode changes.
var probeScratch = []x86.Reg{x86.RAX, x86.RCX, x86.RDX, x86.RSI, x86.RDI, x86.RSP}

// probeBefore emits what a breakpoint with a probe does before the instruction.
func (t *translator) probeBefore(i *Instruction) {
	t.emitProbe(0, func(c *compiler) {
		if i.Class == Ordinary {
			c.probe(i.probe)
		}
	})
}

// emitProbe wraps a probe's body, during which the pc map has the state within.
func (t *translator) emitProbe(within state, body func(*compiler)) {
	start := t.here()
	t.counterInR11()
	t.state |= within
	for reg := range x86.Reg(16) {
		t.local(qword, opStore, reg, t.saveSlot(reg))
	}
	t.mapPC(probing)
	t.saveFlags()
	t.mapPC(probingFlags)
	t.state &^= within
	c := compiler{assembler: t.assembler, pc: t.pc}
	body(&c)
	t.landAll(c.stops)
	t.bytes(opInt3)
	t.landAll(c.passes)
	t.local(qword, opLea, x86.RSP, stackEnd)
	t.restoreFlags()
	for _, reg := range probeScratch {
		t.local(qword, opLoad, reg, t.saveSlot(reg))
	}
	t.mapPCIfMoved(start)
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
	*c = before
	c.code = c.code[:start]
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
	c.landAll(holds)
	return true
}

func (c *compiler) sample(p *agent.Probe) bool {
	s := c.shared
	cursor := field(c.arena, &s.Sampling.Cursor)
	c.sampling = true
	c.constant(x86.RAX, uint64(c.pc))
	c.local(qword, opStore, x86.RAX, field(c.arena, &s.PC))
	c.local(qword, opLoad, x86.RDI, cursor)
	c.local(qword, opStore, x86.RDI, field(c.arena, &s.Sampling.Last))
	c.bytes(opCld)
	c.copyLocal(field(c.arena, &s.saved), uint64(unsafe.Sizeof(saved{})))
	if c.afterStore {
		c.copyLocal(field(c.arena, &s.Stored), uint64(unsafe.Sizeof(s.Stored)))
	}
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
	c.local(qword, opLoad, x86.RAX, field(c.arena, &c.shared.Sampling.Limit))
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
