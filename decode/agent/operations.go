package agent

import (
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/arch"
)

const opEnd = 0x27

// operations lacks the floating-point opcodes, which gdb never generates.
var operations = [256]func(*Machine){
	0x02: dyadic(func(a, b uint64) uint64 { return a + b }),
	0x03: dyadic(func(a, b uint64) uint64 { return a - b }),
	0x04: dyadic(func(a, b uint64) uint64 { return a * b }),
	0x05: division(func(a, b uint64) uint64 { return uint64(int64(a) / int64(b)) }),
	0x06: division(func(a, b uint64) uint64 { return a / b }),
	0x07: division(func(a, b uint64) uint64 { return uint64(int64(a) % int64(b)) }),
	0x08: division(func(a, b uint64) uint64 { return a % b }),
	0x09: dyadic(func(a, b uint64) uint64 { return a << b }),
	0x0a: dyadic(func(a, b uint64) uint64 { return uint64(int64(a) >> b) }),
	0x0b: dyadic(func(a, b uint64) uint64 { return a >> b }),
	0x0c: trace(false),
	0x0d: traceQuick(1),
	0x0e: func(m *Machine) { m.push(truth(m.pop() == 0)) }, // log_not
	0x0f: dyadic(func(a, b uint64) uint64 { return a & b }),
	0x10: dyadic(func(a, b uint64) uint64 { return a | b }),
	0x11: dyadic(func(a, b uint64) uint64 { return a ^ b }),
	0x12: func(m *Machine) { m.push(^m.pop()) }, // bit_not
	0x13: dyadic(func(a, b uint64) uint64 { return truth(a == b) }),
	0x14: dyadic(func(a, b uint64) uint64 { return truth(int64(a) < int64(b)) }),
	0x15: dyadic(func(a, b uint64) uint64 { return truth(a < b) }),
	0x16: func(m *Machine) { m.push(uint64(signExtend(m.pop(), m.operand(1)))) },
	0x17: load(1),
	0x18: load(2),
	0x19: load(4),
	0x1a: load(8),
	0x20: func(m *Machine) { m.jump(m.pop() != 0) }, // if_goto
	0x21: func(m *Machine) { m.jump(true) },         // goto
	0x22: constant(1),
	0x23: constant(2),
	0x24: constant(4),
	0x25: constant(8),
	0x26: (*Machine).register,
	0x28: func(m *Machine) { m.push(m.peek(0)) }, // dup
	0x29: func(m *Machine) { m.pop() },
	0x2a: func(m *Machine) { m.push(zeroExtend(m.pop(), m.operand(1))) },
	0x2b: func(m *Machine) { m.push(m.pop(), m.pop()) }, // swap
	0x2c: variable(func(m *Machine, n int) { m.push(uint64(m.Variables.Variable(n))) }),
	0x2d: variable(func(m *Machine, n int) { m.Variables.SetVariable(n, int64(m.peek(0))) }),
	0x2e: variable((*Machine).traceVariable),
	0x2f: trace(true),
	0x30: traceQuick(2),
	0x32: func(m *Machine) { m.push(m.peek(int(m.operand(1)))) },                     // pick
	0x33: func(m *Machine) { c, b, a := m.pop(), m.pop(), m.pop(); m.push(c, a, b) }, // rot
	0x34: (*Machine).printf,
}

func truth(holds bool) uint64 {
	if holds {
		return 1
	}
	return 0
}

func signExtend(value, bits uint64) int64 {
	unused := 64 - min(bits, 64)
	return int64(value<<unused) >> unused
}

func zeroExtend(value, bits uint64) uint64 { return value & (1<<bits - 1) }

func dyadic(apply func(a, b uint64) uint64) func(*Machine) {
	return func(m *Machine) {
		b, a := m.pop(), m.pop()
		m.push(apply(a, b))
	}
}

func division(apply func(a, b uint64) uint64) func(*Machine) {
	divide := dyadic(apply)
	return func(m *Machine) {
		if m.peek(0) == 0 {
			m.fail(errors.New("division by zero"))
		} else {
			divide(m)
		}
	}
}

func constant(size int) func(*Machine) { return func(m *Machine) { m.push(m.operand(size)) } }

func load(size int) func(*Machine) {
	return func(m *Machine) {
		addr, buffer := arch.Addr(m.pop()), make([]byte, size)
		if _, err := m.Target.ReadMemory(addr, buffer); err != nil {
			m.fail(fmt.Errorf("%w at %v", ErrUnreadable, addr))
		}
		m.push(arch.Word(buffer))
	}
}

func (m *Machine) register() {
	value, err := m.Target.Register(int(m.operand(2)))
	m.fail(err)
	m.push(value)
}

func (m *Machine) jump(taken bool) {
	if destination := m.operand(2); taken {
		m.next = int(destination)
	}
}

func variable(use func(m *Machine, number int)) func(*Machine) {
	return func(m *Machine) {
		if number := m.operand(2); m.has(m.Variables != nil, "a trace state variable") {
			use(m, int(number))
		}
	}
}

func trace(toZero bool) func(*Machine) {
	return func(m *Machine) {
		size, addr := m.pop(), m.pop()
		m.traceMemory(addr, size, toZero)
	}
}

func traceQuick(operandSize int) func(*Machine) {
	return func(m *Machine) { m.traceMemory(m.peek(0), m.operand(operandSize), false) }
}

func (m *Machine) traceMemory(addr, size uint64, toZero bool) {
	if m.has(m.Collector != nil, "collecting") {
		m.fail(m.Collector.CollectMemory(arch.Addr(addr), size, toZero))
	}
}

func (m *Machine) traceVariable(number int) {
	if m.has(m.Collector != nil, "collecting") {
		m.fail(m.Collector.CollectVariable(number))
	}
}
