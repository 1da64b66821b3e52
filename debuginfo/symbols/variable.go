package symbols

import (
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/dwarfop"
)

// ErrPrologue says that a variable has no place until its function has set up a frame.
var ErrPrologue = errors.New("not yet set up")

// Variable says where a variable is at one instruction.
type Variable struct {
	Type *Type
	// Location and FrameBase are DWARF expressions. An empty location means optimized out.
	Location, FrameBase []byte
	// Indexed serves dwarfop.Context.
	Indexed func(uint64) (uint64, error)
	// Unavailable, unless nil, says why the location cannot be used.
	Unavailable error

	entry *node // or nil
}

// The DWARF operations that are made or recognized here.
const (
	opAddr, opConst8, opBreg0, opRegx, opFbreg = 0x03, 0x0e, 0x70, 0x90, 0x91
	opTLS, opCFA, opImplicitValue, opPlusConst = 0x9b, 0x9c, 0x9e, 0x23
	opPiece                                    = 0x93
)

// InRegister returns a variable that is in a DWARF register.
func InRegister(t *Type, register int) *Variable {
	return &Variable{Type: t, Location: binary.AppendUvarint([]byte{opRegx}, uint64(register))}
}

// OnStack returns a variable that the caller put offset bytes above its stack pointer.
func OnStack(t *Type, offset int) *Variable {
	return &Variable{Type: t, Location: binary.AppendUvarint([]byte{opCFA, opPlusConst}, uint64(offset))}
}

func constant(data []byte) []byte {
	return append(binary.AppendUvarint([]byte{opImplicitValue}, uint64(len(data))), data...)
}

// symbolVariable takes a symbol of unknown type for an integer, or else for bytes.
func symbolVariable(s *Symbol, t *Type, wordSize int) *Variable {
	switch size := int(s.Len()); {
	case t != nil:
	case s.isCode():
		t = &Type{}
	case size == 1 || size == 2 || size == 4 || size == 8:
		t = &Type{Kind: Integer, Size: size, Signed: true}
	default:
		t = &Type{Kind: Array, Size: size, Count: size, Elem: func() *Type { return &Type{Kind: Integer, Size: 1} }}
	}
	value := binary.LittleEndian.AppendUint64(nil, uint64(s.Start))
	if s.Type == elf.STT_TLS {
		return &Variable{Type: t, Location: append(append([]byte{opConst8}, value...), opTLS)}
	}
	return &Variable{Type: t, Location: append([]byte{opAddr}, value[:wordSize]...)}
}

func (s *Scope) variable(n *node) *Variable {
	v := &Variable{Type: n.valueType(), Location: n.Expression(dwarf.AttrLocation, s.PC), Indexed: n.indexedAddress, entry: n}
	s.source.settleThreadLocal(n, v)
	if n.Tag == dwarf.TagEnumerator {
		v.Type = n.parent.asType()
	}
	switch value := n.inherited(dwarf.AttrConstValue).(type) {
	case int64:
		v.Location = constant(binary.LittleEndian.AppendUint64(nil, uint64(value)))
	case []byte:
		v.Location = constant(value)
	case string:
		v.Location = constant(append([]byte(value), 0))
	}
	if function := s.function(); function != nil {
		v.FrameBase = function.Expression(dwarf.AttrFrameBase, s.PC)
	}
	if _, fixed := n.Val(dwarf.AttrLocation).([]byte); fixed && v.inOwnFrame() && s.inPrologue() {
		if passed := s.argument(n); passed != nil {
			return passed
		}
		v.Unavailable = ErrPrologue
	}
	return v
}

// settleThreadLocal mends what GCC's split DWARF has: the address that a thread-local variable
// was linked at, in place of its offset in the block.
func (src *sourceInfo) settleThreadLocal(n *node, v *Variable) {
	const opConstx, opGNUConstIndex = 0xa2, 0xfc
	block := src.code.ofType(elf.PT_TLS)
	if len(v.Location) == 0 || v.Location[0] != opConstx && v.Location[0] != opGNUConstIndex || block == nil {
		return
	}
	index, _ := binary.Uvarint(v.Location[1:])
	number, _ := n.Unit.Address(index)
	offset := number - block.Vaddr
	isOwnSymbol := func(s Symbol) bool {
		return s.Type == elf.STT_TLS && uint64(s.Start) == offset && strings.Contains(s.Name, n.name())
	}
	if offset < block.Memsz && (number >= block.Memsz || slices.ContainsFunc(src.table.symbols(), isOwnSymbol)) {
		v.Indexed = func(uint64) (uint64, error) { return offset, nil }
	}
}

// inOwnFrame reports whether the variable is in a slot of the frame, and not where a caller put it.
func (v *Variable) inOwnFrame() bool {
	if len(v.Location) < 2 {
		return false
	}
	op := v.Location[0]
	if op == opFbreg && len(v.FrameBase) == 1 && v.FrameBase[0] == opCFA {
		_, length := binary.Uvarint(v.Location[1:])
		return length > 0 && v.Location[length]&0x40 != 0 // a negative offset
	}
	return op == opFbreg || opBreg0 <= op && op < opRegx
}

func (n *node) indexedAddress(index uint64) (uint64, error) {
	if addr, ok := n.Unit.Address(index); ok {
		return addr, nil
	}
	return 0, errors.New("malformed .debug_addr")
}

// noMachine serves expressions that must be constant.
type noMachine struct{}

func (noMachine) Register(int) (uint64, error) { return 0, dwarfop.ErrOptimizedOut }
func (noMachine) Read(arch.Addr, []byte) error { return dwarfop.ErrOptimizedOut }
