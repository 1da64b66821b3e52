// Package dwarfop evaluates DWARF expressions and location descriptions (DWARF 5, sections 2.5 and 2.6).
package dwarfop

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/cexpr"
)

// ErrOptimizedOut says that the compiler did not keep the value.
var ErrOptimizedOut = errors.New("optimized out")

var errMalformed = errors.New("malformed DWARF expression")

// Machine is the state that an expression reads. Registers have their DWARF numbers.
type Machine interface {
	Register(n int) (uint64, error)
	Read(addr arch.Addr, buffer []byte) error
}

// Context is the rest of what an expression can refer to. Operations whose function is nil fail.
type Context struct {
	Machine
	WordSize int
	// Bias is how far the file was moved when it was loaded.
	Bias           arch.Addr
	FrameBase, CFA func() (uint64, error)
	// ThreadLocal returns the address of an offset in the file's thread-local block.
	ThreadLocal func(offset uint64) (uint64, error)
	// Indexed returns an entry of the unit's part of .debug_addr.
	Indexed func(index uint64) (uint64, error)
	// AtEntry says that the function has not run yet, so its entry values are the present ones.
	AtEntry bool
	// Passed returns the value that the caller gave a parameter.
	Passed func(Parameter) (uint64, error)

	outermost *evaluator // kept to save allocations
	steps     int        // that are left
}

// Parameter is named by the register that it was passed in, or else by the offset of its entry in the unit.
type Parameter struct {
	Register int
	Entry    uint64
}

// RegisterOf returns the register that an expression consists of.
func RegisterOf(code []byte) (register int, ok bool) {
	const reg0, reg31, regx = 0x50, 0x6f, 0x90
	e := evaluator{code: code}
	switch op := e.fixed(1, false); {
	case reg0 <= op && op <= reg31:
		register = int(op - reg0)
	case op == regx:
		register = int(uint16(e.leb128(false)))
	case op == regvalType || op == gnuRegvalType:
		register = int(uint16(e.leb128(false)))
		e.leb128(false)
	default:
		return 0, false
	}
	return register, e.err == nil && e.at == len(code)
}

const regvalType, gnuRegvalType = 0xa5, 0xf5

// Where is the kind of place that holds a Piece.
type Where uint8

// The places, and what Piece.Value is for each.
const (
	Nowhere    Where = iota
	InMemory         // the address
	InRegister       // the register's number
	Computed         // the value itself
	Literal          // nothing: the value is in Bytes
)

// Piece is a part of an object. Size is 0 if it is the whole.
type Piece struct {
	Where Where
	Value uint64
	Bytes []byte
	Size  int
}

// Value evaluates an expression that gives a number, on a stack that starts with initial.
func (c *Context) Value(code []byte, initial ...uint64) (uint64, error) {
	return c.valueOf(c.Locate(code, initial...))
}

func (c *Context) valueOf(pieces []Piece, err error) (uint64, error) {
	switch {
	case err != nil:
		return 0, err
	case pieces[0].Where == InRegister:
		return c.Register(int(pieces[0].Value))
	case pieces[0].Where == InMemory || pieces[0].Where == Computed:
		return pieces[0].Value, nil
	}
	return 0, ErrOptimizedOut
}

// Locate evaluates a location description. It returns at least one piece, which is valid until the context's next use.
func (c *Context) Locate(code []byte, initial ...uint64) ([]Piece, error) {
	if c.outermost == nil || c.outermost.Context != c {
		c.outermost = new(evaluator)
	}
	c.steps = maxSteps
	return c.locate(c.outermost, code, initial)
}

// maxSteps bounds an expression together with those inside it.
const maxSteps = 10_000

func (c *Context) locate(e *evaluator, code []byte, initial []uint64) ([]Piece, error) {
	e.Context, e.code, e.at, e.typed, e.err = c, code, 0, false, nil
	e.stack, e.current, e.pieces = append(e.room[:0], initial...), Piece{}, e.pieces[:0]
	for e.at < len(code) && e.err == nil {
		c.steps--
		if c.steps < 0 {
			return nil, errMalformed
		}
		e.step(byte(e.fixed(1, false)))
	}
	if len(e.pieces) == 0 {
		e.endPiece(0)
	}
	return e.pieces, e.err
}

type evaluator struct {
	*Context
	code    []byte
	at      int
	stack   []uint64
	room    [8]uint64
	current Piece
	pieces  []Piece
	// typed says that the stack has had the bits of a value that need not be an integer.
	typed bool
	err   error
}

func (e *evaluator) fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

func (e *evaluator) take(n uint64) []byte {
	if n > uint64(len(e.code)-e.at) {
		e.fail(errMalformed)
		return nil
	}
	e.at += int(n)
	return e.code[e.at-int(n) : e.at]
}

func (e *evaluator) fixed(size int, signed bool) uint64 {
	return cexpr.LoadInt(e.take(uint64(size)), signed).Bits
}

func (e *evaluator) leb128(signed bool) (value uint64) {
	for shift := uint(0); e.err == nil; {
		b := e.fixed(1, false)
		value |= b & 0x7f << shift
		shift += 7
		if b < 0x80 {
			if signed && b&0x40 != 0 {
				value |= math.MaxUint64 << shift
			}
			break
		}
	}
	return value
}

func (e *evaluator) push(value uint64) {
	e.stack = append(e.stack, cexpr.MakeInt(value, e.WordSize, false).Bits)
}

func (e *evaluator) checked(value uint64, err error) uint64 {
	e.fail(err)
	return value
}

func (e *evaluator) pick(depth uint64) uint64 {
	if depth >= uint64(len(e.stack)) {
		e.fail(errMalformed)
		return 0
	}
	return e.stack[len(e.stack)-1-int(depth)]
}

func (e *evaluator) pop() uint64 {
	top := e.pick(0)
	e.stack = e.stack[:max(0, len(e.stack)-1)]
	return top
}

func (e *evaluator) load(size uint64) {
	buffer := make([]byte, min(size, 8))
	e.fail(e.Read(arch.Addr(e.pop()), buffer))
	e.push(cexpr.LoadInt(buffer, false).Bits)
}

func (e *evaluator) jump(taken bool) {
	if offset := int(e.fixed(2, true)); taken {
		e.at += offset
		if e.at < 0 || e.at > len(e.code) {
			e.fail(errMalformed)
		}
	}
}

func (e *evaluator) endPiece(size int) {
	if e.current.Where == Nowhere && len(e.stack) > 0 {
		e.current = Piece{Where: InMemory, Value: e.pop()}
	}
	e.current.Size = size
	e.pieces, e.current = append(e.pieces, e.current), Piece{}
}

// The operations that C has too, and whether DWARF takes their operands as signed.
var arithmetic = [256]struct {
	op     string
	signed bool
}{
	0x1a: {"&", false}, 0x1b: {"/", true}, 0x1c: {"-", false}, 0x1d: {"%", false}, 0x1e: {"*", false},
	0x21: {"|", false}, 0x22: {"+", false}, 0x24: {"<<", false}, 0x25: {">>", false}, 0x26: {">>", true},
	0x27: {"^", false}, 0x29: {"==", true}, 0x2a: {">=", true}, 0x2b: {">", true}, 0x2c: {"<=", true},
	0x2d: {"<", true}, 0x2e: {"!=", true},
}

// integerOperations are the others that compute: abs, neg, not and plus_uconst.
var integerOperations = []byte{0x19, 0x1f, 0x20, 0x23}

var errTyped = errors.New("computed with DWARF's typed operations")

func (e *evaluator) step(op byte) {
	const const1u, const8s, lit0, reg0, breg0, regx = 0x08, 0x0f, 0x30, 0x50, 0x70, 0x90
	switch row := arithmetic[op]; {
	case e.typed && (row.op != "" || slices.Contains(integerOperations, op)):
		e.fail(errTyped)
	case row.op != "":
		right := cexpr.MakeInt(e.pop(), e.WordSize, row.signed)
		result, err := right.With(e.pop()).Binary(row.op, right)
		e.push(e.checked(result.Bits, err))
	case const1u <= op && op <= const8s:
		e.push(e.fixed(1<<((op-const1u)/2), op&1 != 0))
	case lit0 <= op && op < reg0:
		e.push(uint64(op - lit0))
	case reg0 <= op && op < breg0:
		e.current = Piece{Where: InRegister, Value: uint64(op - reg0)}
	case breg0 <= op && op < regx:
		e.push(e.checked(e.Register(int(op-breg0))) + e.leb128(true))
	case !e.stackOperation(op) && !e.placeOperation(op) && !e.typedOperation(op):
		e.fail(fmt.Errorf("unsupported DWARF operation %#x", op))
	}
}

func (e *evaluator) stackOperation(op byte) bool {
	switch op {
	case 0x06: // deref
		e.load(uint64(e.WordSize))
	case 0x94: // deref_size
		e.load(e.fixed(1, false))
	case 0x10, 0x11: // constu, consts
		e.push(e.leb128(op == 0x11))
	case 0x12: // dup
		e.push(e.pick(0))
	case 0x13: // drop
		e.pop()
	case 0x14: // over
		e.push(e.pick(1))
	case 0x15: // pick
		e.push(e.pick(e.fixed(1, false)))
	case 0x16: // swap
		e.stack = append(e.stack[:max(0, len(e.stack)-2)], e.pick(0), e.pick(1))
	case 0x17: // rot
		e.stack = append(e.stack[:max(0, len(e.stack)-3)], e.pick(0), e.pick(2), e.pick(1))
	case 0x19: // abs
		value := int64(cexpr.MakeInt(e.pop(), e.WordSize, true).Bits)
		e.push(uint64(max(value, -value)))
	case 0x1f: // neg
		e.push(-e.pop())
	case 0x20: // not
		e.push(^e.pop())
	case 0x23: // plus_uconst
		e.push(e.pop() + e.leb128(false))
	case 0x28: // bra
		e.jump(e.pop() != 0)
	case 0x2f: // skip
		e.jump(true)
	case 0x96: // nop
	default:
		return false
	}
	return true
}

func (e *evaluator) placeOperation(op byte) bool {
	switch {
	case op == 0x03: // addr
		e.push(e.fixed(e.WordSize, false) + uint64(e.Bias))
	case op == 0x90: // regx
		e.current = Piece{Where: InRegister, Value: e.leb128(false)}
	case op == 0x91 && e.FrameBase != nil: // fbreg
		e.push(e.checked(e.FrameBase()) + e.leb128(true))
	case op == 0x92: // bregx
		e.push(e.checked(e.Register(int(uint16(e.leb128(false))))) + e.leb128(true))
	case op == 0x93: // piece
		e.endPiece(int(uint16(e.leb128(false))))
	case (op == 0x9b || op == 0xe0) && e.ThreadLocal != nil: // form_tls_address, GNU_push_tls_address
		e.push(e.checked(e.ThreadLocal(e.pop())))
	case op == 0x9c && e.CFA != nil: // call_frame_cfa
		e.push(e.checked(e.CFA()))
	case op == 0x9e: // implicit_value
		e.current = Piece{Where: Literal, Bytes: e.take(e.leb128(false))}
	case op == 0x9f: // stack_value
		e.current = Piece{Where: Computed, Value: e.pop()}
	case (op == 0xa1 || op == 0xfb) && e.Indexed != nil: // addrx, GNU_addr_index
		e.push(e.checked(e.Indexed(e.leb128(false))) + uint64(e.Bias))
	case (op == 0xa2 || op == 0xfc) && e.Indexed != nil: // constx, GNU_const_index
		e.push(e.checked(e.Indexed(e.leb128(false))))
	case op == 0xa3 || op == 0xf3: // entry_value
		e.entryValue(e.take(e.leb128(false)))
	case op == 0xfa && e.Passed != nil: // GNU_parameter_ref
		e.push(e.checked(e.Passed(Parameter{Entry: e.fixed(4, false)})))
	case op == 0xfa || op == 0xa0 || op == 0xf2: // and implicit_pointer
		e.fail(ErrOptimizedOut)
	case op == 0xf0: // GNU_uninit
	default:
		return false
	}
	return true
}

func (e *evaluator) entryValue(code []byte) {
	register, isRegister := RegisterOf(code)
	var bits uint64
	switch {
	case e.AtEntry:
		inner := new(evaluator)
		bits = e.checked(e.valueOf(e.locate(inner, code, nil)))
		e.typed = e.typed || inner.typed
	case isRegister && e.Passed != nil:
		bits = e.checked(e.Passed(Parameter{Register: register}))
		e.typed = e.typed || code[0] == regvalType || code[0] == gnuRegvalType
	default:
		e.fail(ErrOptimizedOut)
	}
	if e.typed {
		e.stack = append(e.stack, bits)
	} else {
		e.push(bits)
	}
}

// typedOperation serves those that only fetch a value of up to 8 bytes, for which its type does not matter.
func (e *evaluator) typedOperation(op byte) bool {
	var data []byte
	switch op {
	case 0xa4, 0xf4: // const_type
		e.leb128(false)
		data = e.take(e.fixed(1, false))
	case regvalType, gnuRegvalType:
		data = binary.LittleEndian.AppendUint64(nil, e.checked(e.Register(int(uint16(e.leb128(false))))))
		e.leb128(false)
	case 0xa6, 0xf6: // deref_type
		data = make([]byte, e.fixed(1, false))
		e.leb128(false)
		e.fail(e.Read(arch.Addr(e.pop()), data))
	case 0xa8, 0xf7, 0xa9, 0xf9: // convert, reinterpret
		e.fail(errTyped)
	default:
		return false
	}
	if len(data) > 8 {
		e.fail(errTyped)
	}
	e.stack, e.typed = append(e.stack, arch.Word(data)), true
	return true
}
