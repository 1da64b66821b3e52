// Package agent evaluates GDB's agent expressions: the bytecode in which a client sends
// conditions, dprintfs and what a tracepoint collects. The GDB manual defines it under "Agent Expressions".
package agent

import (
	"errors"
	"fmt"
	"io"

	"github.com/backstep-dev/backstep/arch"
)

// Expression is bytecode. It need not be well formed.
type Expression []byte

// Limits, far above what gdb generates.
const (
	maxStack   = 1024
	maxSteps   = 1 << 20
	maxPrinted = 1 << 20 // bytes of formats and of what they print, in one run
)

// ErrUnreadable marks an expression that loaded from memory that is not there.
var ErrUnreadable = errors.New("unreadable memory")

// Target is the thread that an expression is about.
type Target interface {
	// Register returns up to the low 64 bits of a register.
	Register(number int) (uint64, error)
	// ReadMemory returns the count of bytes read; a short count comes with an error.
	ReadMemory(arch.Addr, []byte) (int, error)
}

// Variables are the trace state variables.
type Variables interface {
	Variable(number int) int64
	SetVariable(number int, value int64)
}

// Collector records values in a trace frame.
type Collector interface {
	// CollectMemory records size bytes, or with toZero at most that many, up to a zero byte.
	CollectMemory(addr arch.Addr, size uint64, toZero bool) error
	CollectVariable(number int) error
}

// Machine evaluates expressions. Target is required; an expression that needs another field fails without it.
type Machine struct {
	Target    Target
	Variables Variables
	Collector Collector
	// Output takes what printf prints.
	Output io.Writer

	code    Expression
	next    int
	stack   []uint64
	printed int
	err     error
}

// Evaluate runs an expression for its value.
func (m *Machine) Evaluate(code Expression) (uint64, error) {
	if err := m.Run(code); err != nil {
		return 0, err
	}
	if len(m.stack) == 0 {
		return 0, errors.New("the agent expression leaves no value")
	}
	return m.pop(), nil
}

// Run runs an expression for its effects.
func (m *Machine) Run(code Expression) error {
	m.code, m.next, m.stack, m.printed, m.err = code, 0, m.stack[:0], 0, nil
	for range maxSteps {
		start := m.next
		opcode := byte(m.operand(1))
		switch {
		case m.err != nil:
		case opcode == opEnd:
			return nil
		case operations[opcode] == nil:
			m.fail(fmt.Errorf("unsupported opcode %#x", opcode))
		default:
			operations[opcode](m)
		}
		if m.err != nil {
			return fmt.Errorf("agent expression, at byte %d: %w", start, m.err)
		}
	}
	return fmt.Errorf("the agent expression did not end in %d steps", maxSteps)
}

func (m *Machine) fail(err error) {
	if m.err == nil {
		m.err = err
	}
}

func (m *Machine) bytes(size int) []byte {
	if m.next+size > len(m.code) {
		m.fail(errors.New("it runs off its end"))
		return nil
	}
	m.next += size
	return m.code[m.next-size : m.next]
}

func (m *Machine) operand(size int) (value uint64) {
	for _, b := range m.bytes(size) {
		value = value<<8 | uint64(b)
	}
	return value
}

func (m *Machine) push(values ...uint64) {
	if len(m.stack)+len(values) > maxStack {
		m.fail(errors.New("stack overflow"))
		return
	}
	m.stack = append(m.stack, values...)
}

func (m *Machine) peek(depth int) uint64 {
	if depth >= len(m.stack) {
		m.fail(errors.New("stack underflow"))
		return 0
	}
	return m.stack[len(m.stack)-1-depth]
}

func (m *Machine) pop() uint64 {
	value := m.peek(0)
	m.stack = m.stack[:max(len(m.stack)-1, 0)]
	return value
}

// has reports whether the expression is still good, and may use an optional part of the machine.
func (m *Machine) has(present bool, name string) bool {
	if !present {
		m.fail(fmt.Errorf("%s cannot be used here", name))
	}
	return m.err == nil
}
