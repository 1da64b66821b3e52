//go:build amd64

package codecache

import (
	"golang.org/x/sys/cpu"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/decode/x86"
)

// compiler turns agent expressions into machine code that keeps their stack on the host's.
// Whatever would be an error stops the thread, and the stub evaluates the expression again.
type compiler struct {
	*assembler
	pc         arch.Addr
	size       int // of the bytecode so far
	sampling   bool
	afterStore bool
	// The branches that stop the thread, and those that let it pass.
	stops, passes []offset
}

var canSaveVectors = cpu.X86.HasOSXSAVE

// Machine code.
const (
	popRAX, popRCX, popRSI    = "\x58", "\x59", "\x5e"
	pushRAX, pushRCX, pushRSI = "\x50", "\x51", "\x56"
	testRAX                   = "\x48\x85\xc0"
	compare                   = "\x48\x39\xc8" // cmp rax, rcx
	widenAL                   = "\x0f\xb6\xc0"
	signedDivide              = "\x48\x99\x48\xf7\xf9"
	unsignedDivide            = "\x31\xd2\x48\xf7\xf1"
	remainder                 = "\x48\x89\xd0"
)

// operation compiles one opcode.
type operation struct {
	operandSize, pops, pushes int
	emit                      func(c *compiler, operand uint64) bool
}

const opIfGoto, opGoto, opEnd, opPick = 0x20, 0x21, 0x27, 0x32

// operations lacks those that need the stub: state variables and printf.
var operations = [256]operation{
	0x02:     dyadic("\x48\x01\xc8"),     // add
	0x03:     dyadic("\x48\x29\xc8"),     // sub
	0x04:     dyadic("\x48\x0f\xaf\xc1"), // mul
	0x05:     division(signedDivide),
	0x06:     division(unsignedDivide),
	0x07:     division(signedDivide + remainder),
	0x08:     division(unsignedDivide + remainder),
	0x09:     shift("\x48\xd3\xe0"), // lsh
	0x0a:     shift("\x48\xd3\xf8"), // rsh_signed
	0x0b:     shift("\x48\xd3\xe8"), // rsh_unsigned
	0x0c:     trace(false),
	0x0d:     traceQuick(1),
	0x0e:     fixed(1, 1, popRAX+testRAX+"\x0f\x94\xc0"+widenAL+pushRAX), // log_not
	0x0f:     dyadic("\x48\x21\xc8"),                                     // bit_and
	0x10:     dyadic("\x48\x09\xc8"),                                     // bit_or
	0x11:     dyadic("\x48\x31\xc8"),                                     // bit_xor
	0x12:     fixed(1, 1, popRAX+"\x48\xf7\xd0"+pushRAX),                 // bit_not
	0x13:     dyadic(compare + "\x0f\x94\xc0" + widenAL),                 // equal
	0x14:     dyadic(compare + "\x0f\x9c\xc0" + widenAL),                 // less_signed
	0x15:     dyadic(compare + "\x0f\x92\xc0" + widenAL),                 // less_unsigned
	0x16:     extension("\x48\xc1\xf8"),
	0x17:     load(1, "\x0f\xb6\x06"),
	0x18:     load(2, "\x0f\xb7\x06"),
	0x19:     load(4, "\x8b\x06"),
	0x1a:     load(8, "\x48\x8b\x06"),
	opIfGoto: {2, 1, 0, func(c *compiler, _ uint64) bool { return c.text(popRAX + testRAX) }},
	opGoto:   {2, 0, 0, func(*compiler, uint64) bool { return true }},
	0x22:     literal(1),
	0x23:     literal(2),
	0x24:     literal(4),
	0x25:     literal(8),
	0x26:     {2, 0, 1, (*compiler).register},
	opEnd:    fixed(0, 0, ""),
	0x28:     fixed(1, 2, popRAX+pushRAX+pushRAX), // dup
	0x29:     fixed(1, 0, popRAX),
	0x2a:     extension("\x48\xc1\xe8"),
	0x2b:     fixed(2, 2, popRCX+popRAX+pushRCX+pushRAX), // swap
	0x2f:     trace(true),
	0x30:     traceQuick(2),
	opPick:   {1, 0, 1, (*compiler).pick},
	0x33:     fixed(3, 3, popRCX+popRAX+popRSI+pushRCX+pushRSI+pushRAX), // rot
}

func (c *compiler) text(code string) bool {
	c.code = append(c.code, code...)
	return true
}

func (c *compiler) stopIf(condition byte) { c.stops = append(c.stops, c.branch(condition, 0)) }

func fixed(pops, pushes int, code string) operation {
	return operation{0, pops, pushes, func(c *compiler, _ uint64) bool { return c.text(code) }}
}

func dyadic(code string) operation { return fixed(2, 1, popRCX+popRAX+code+pushRAX) }

// partial is dyadic, but stops if the condition holds after test.
func partial(test string, condition byte, code string) operation {
	return operation{0, 2, 1, func(c *compiler, _ uint64) bool {
		c.text(popRCX + popRAX + test)
		c.stopIf(condition)
		return c.text(code + pushRAX)
	}}
}

// division leaves 0 and -1 to the stub, since the processor may fault on them.
func division(code string) operation {
	return partial("\x48\x8d\x51\x01\x48\x83\xfa\x02", opJb, code) // lea rdx, [rcx+1]; cmp rdx, 2
}

func shift(code string) operation { return partial("\x48\x83\xf9\x40", opJae, code) } // cmp rcx, 64

func extension(shiftRight string) operation {
	return operation{1, 1, 1, func(c *compiler, bits uint64) bool {
		unused := string([]byte{byte(64 - min(bits, 64))})
		return bits > 0 && c.text(popRAX+"\x48\xc1\xe0"+unused+shiftRight+unused+pushRAX)
	}}
}

func literal(size int) operation {
	return operation{size, 0, 1, func(c *compiler, value uint64) bool {
		c.constant(x86.RAX, value)
		return c.text(pushRAX)
	}}
}

// agentRegisters are the general registers in gdb's order. The pc is next.
var agentRegisters = [16]x86.Reg{x86.RAX, x86.RBX, x86.RCX, x86.RDX, x86.RSI, x86.RDI, x86.RBP, x86.RSP, 8, 9, 10, 11, 12, 13, 14, 15}

func (c *compiler) register(number uint64) bool {
	if number < uint64(len(agentRegisters)) {
		c.local(dword, opGroup5, digitPush, c.spillSlot(agentRegisters[number]))
		return true
	}
	if int(number) == hostarch.Arch(false).Describe().Number("fs_base") {
		c.local(dword, opGroup5, digitPush, field(c.arena, &c.shared.FsBase))
		return true
	}
	c.constant(x86.RAX, uint64(c.pc))
	return number == uint64(len(agentRegisters)) && c.text(pushRAX)
}

func (c *compiler) pick(depth uint64) bool {
	c.operand(dword, opGroup5, digitPush, at(x86.RSP, 8*int32(depth)))
	return true
}

// beforeAccess stops the thread unless the probe may touch the guest's memory.
func (c *compiler) beforeAccess() {
	const opMovzxByte = 0xb6 // after 0F
	c.bytes(0x0f)
	c.local(dword, opMovzxByte, x86.RAX, field(c.arena, &c.shared.Sampling.NoMemoryReads))
	c.text(testRAX)
	c.stopIf(opJne)
}

func load(size uint64, code string) operation {
	return operation{0, 1, 1, func(c *compiler, _ uint64) bool {
		if c.sampling {
			c.traceTop(size)
		} else {
			c.beforeAccess()
		}
		return c.text(popRSI + code + pushRAX)
	}}
}

func trace(toZero bool) operation {
	return operation{0, 2, 0, func(c *compiler, _ uint64) bool {
		c.beforeAccess()
		c.text(popRCX + popRSI)
		c.copyBlock(toZero)
		return c.sampling
	}}
}

func traceQuick(operandSize int) operation { return operation{operandSize, 1, 1, (*compiler).traceTop} }

func (c *compiler) traceTop(size uint64) bool {
	c.beforeAccess()
	c.text(popRSI + pushRSI)
	c.constant(x86.RCX, size)
	c.copyBlock(false)
	return c.sampling
}

// arrival is a jump to a place in the bytecode.
type arrival struct {
	site  offset
	depth int
}

// expression compiles bytecode, and returns how many values it leaves. It fails for one that
// is malformed, loops, or has a stack whose depth depends on the way taken.
func (c *compiler) expression(code agent.Expression) (depth int, ok bool) {
	c.size += len(code)
	if c.size > maxProbeSize {
		return 0, false
	}
	arrivals, reached := map[int][]arrival{}, true
	for next := 0; next <= len(code); {
		for _, a := range arrivals[next] {
			if reached && a.depth != depth {
				return 0, false
			}
			c.retarget(a.site, c.here())
			depth, reached = a.depth, true
		}
		delete(arrivals, next)
		if next == len(code) {
			return depth, len(arrivals) == 0 && reached
		}
		opcode, operand := code[next], uint64(0)
		op := operations[opcode]
		next += 1 + op.operandSize
		if op.emit == nil || next > len(code) || depth < op.pops {
			return 0, false
		}
		for _, b := range code[next-op.operandSize : next] {
			operand = operand<<8 | uint64(b)
		}
		jumps := opcode == opIfGoto || opcode == opGoto
		runsOff := next == len(code) && opcode != opEnd || jumps && operand >= uint64(len(code))
		if runsOff || opcode == opPick && operand >= uint64(depth) || !op.emit(c, operand) {
			return 0, false
		}
		depth += op.pushes - op.pops
		switch opcode {
		case opIfGoto:
			arrivals[int(operand)] = append(arrivals[int(operand)], arrival{c.branch(opJne, 0), depth})
		case opEnd:
			operand = uint64(len(code))
			fallthrough
		case opGoto:
			arrivals[int(operand)] = append(arrivals[int(operand)], arrival{c.jump(0), depth})
			reached = false
		}
	}
	return 0, false
}
