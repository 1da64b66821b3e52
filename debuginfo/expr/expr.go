// Package expr evaluates C expressions over a thread's variables and registers.
//
// An expression is compiled for one instruction. That settles its types and where its
// variables are, and so whether a sample of the thread is enough to evaluate it.
package expr

import (
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/cexpr"
)

// Thread is a thread at a hit.
type Thread interface {
	arch.Memory
	Registers() *arch.Registers
	ExtraRegisters() (arch.ExtraRegisters, error)
}

// Env is where an expression is evaluated.
type Env struct {
	Space *symbols.Space
	Image symbols.Image
	// Scope is nil if only globals and registers can be named.
	Scope *symbols.Scope
	// Returning, unless nil, is the scope of the function whose result $retval is.
	Returning *symbols.Scope
}

// Expr is a compiled expression. It is not safe for concurrent use.
type Expr struct {
	Text string
	// NeedsStop says that it reads more than the general registers and the top of the stack.
	NeedsStop bool
	// StackBytes is how much of the stack it reads otherwise.
	StackBytes int
	// InPrologue says that it names a variable that is set up only later in the function.
	InPrologue bool

	root       term
	dryRunRegs arch.Registers
	machine    machine // kept to save allocations
}

// term is a compiled part of an expression.
type term struct {
	typ  *symbols.Type
	eval func(*machine) (value, error)
}

// value is an object in memory, or else a scalar's bits, or else an aggregate's bytes.
type value struct {
	inMemory bool
	bits     uint64 // the address, if inMemory
	bytes    []byte
	// missing, unless nil, marks the bytes that were optimized out.
	missing []bool
}

// Compile checks the names and types of an expression.
func Compile(text string, env Env) (*Expr, error) {
	node, err := cexpr.Parse(text)
	if err != nil {
		return nil, err
	}
	c := compiler{Env: env, word: env.Image.ABI.WordSize, code: newFrameCode(env.Space, env.Image, env.Scope), expr: &Expr{Text: text}}
	c.expr.root, err = c.compile(node)
	if err != nil {
		return nil, err
	}
	if c.expr.root.typ.Kind == symbols.Void {
		return nil, errors.New("it has no value that can be shown")
	}
	c.expr.dryRunRegs = dryRunRegisters(env)
	c.expr.classify()
	return c.expr, nil
}

// Explain turns the reason why there is no value into something to show in its place.
func Explain(err error) Word { return Word("<" + err.Error() + ">") }

// Value returns the value in one of the types of Field, or else why there is none.
func (e *Expr) Value(t Thread) any {
	m := e.machine.reset(t)
	v, err := e.root.eval(m)
	if err != nil {
		return Explain(err)
	}
	return m.show(e.root.typ, v)
}

// IsScalar reports whether the expression can be tested.
func (e *Expr) IsScalar() bool { return isScalar(e.root.typ) }

// Test reports whether a scalar expression is true.
func (e *Expr) Test(t Thread) (bool, error) { return e.machine.reset(t).truth(e.root) }

// Extent returns the memory that the expression's value is in.
func (e *Expr) Extent(t Thread) (arch.Range, error) {
	v, err := e.root.eval(e.machine.reset(t))
	if err == nil && (!v.inMemory || e.root.typ.Size == 0) {
		err = fmt.Errorf("it is not an object in memory; for an address, write *(long *)ADDRESS")
	}
	return arch.Span(arch.Addr(v.bits), uint64(e.root.typ.Size)), err
}

// At returns an expression for whatever has e's type at a fixed address.
func (e *Expr) At(addr arch.Addr) *Expr {
	return &Expr{Text: e.Text, NeedsStop: true, dryRunRegs: e.dryRunRegs, root: fixed(e.root.typ, value{inMemory: true, bits: uint64(addr)})}
}

func fixed(t *symbols.Type, v value) term {
	return term{t, func(*machine) (value, error) { return v, nil }}
}
