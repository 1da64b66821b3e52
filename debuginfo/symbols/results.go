package symbols

import (
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
)

var (
	errUnknownConvention = errors.New("returned by a convention that is not known")
	errAddressNotKept    = errors.New("returned in memory, at an address that ARM does not hand back")
)

// Result says where the function's result is as it returns. Without a type for that, it is a word.
// It returns nil if the function returns nothing that can be shown.
func (s *Scope) Result() *Variable {
	const neverCalled = 3 // DW_CC_nocall: the compiler has changed how it is called
	abi, function := s.source.abi, s.function()
	t := &Type{Kind: Integer, Size: abi.WordSize, Signed: true}
	if function != nil && !s.IsGo() {
		t = function.valueType()
	}
	switch {
	case t.Kind == Void:
		return nil
	case function != nil && function.Val(dwarf.AttrCalling) == int64(neverCalled):
		return &Variable{Type: t, Unavailable: errUnknownConvention}
	case t.Kind == Struct || t.Kind == Array || t.Kind == Float && t.Size > 8:
		return s.compositeResult(t)
	case t.Kind == Float && !s.passesFloatsAsIntegers():
		return InRegister(t, abi.FloatResult(t.Size))
	}
	return s.inIntegerResults(t)
}

func (s *Scope) passesFloatsAsIntegers() bool {
	return s.source.abi.Machine == elf.EM_ARM && s.isVariadic()
}

func (s *Scope) inIntegerResults(t *Type) *Variable {
	abi := s.source.abi
	return inPieces(t, piece{abi.Results[0], abi.WordSize}, piece{abi.Results[1], abi.WordSize})
}

func (s *Scope) inReturnedMemory(t *Type) *Variable {
	if machine := s.source.abi.Machine; machine == elf.EM_ARM || machine == elf.EM_AARCH64 {
		return &Variable{Type: t, Unavailable: errAddressNotKept}
	}
	return &Variable{Type: t, Location: []byte{byte(opBreg0 + s.source.abi.Results[0]), 0}}
}

// piece is some bytes of a value, and their DWARF register. That is noRegister for padding.
type piece struct{ register, size int }

const noRegister = -1

func inPieces(t *Type, pieces ...piece) *Variable {
	v := &Variable{Type: t}
	for _, p := range pieces {
		if p.register != noRegister {
			v.Location = append(v.Location, InRegister(t, p.register).Location...)
		}
		v.Location = binary.AppendUvarint(append(v.Location, opPiece), uint64(p.size))
	}
	return v
}

// The most that any convention returns in registers, and that x86-64 does for anything but a wide vector.
const maxInRegisters, twoEightbytes = 64, 16

func (s *Scope) compositeResult(t *Type) *Variable {
	machine := s.source.abi.Machine
	if t.Size > maxInRegisters || t.isPassedByReference(new(maxParts)) {
		return s.inReturnedMemory(t)
	}
	parts := scalarsOf(t)
	switch {
	case s.function().isIn(languageRust) && t.Size > twoEightbytes:
		return s.inReturnedMemory(t)
	case s.function().isIn(languageRust) && !s.isPairOfWords(parts), parts.unknown:
		return &Variable{Type: t, Unavailable: errUnknownConvention}
	case t.Size == 0 || len(parts.list) == 0:
		return &Variable{Type: t, Location: constant(make([]byte, t.Size))}
	case s.function().isIn(languageRust):
		return s.inIntegerResults(t)
	case machine == elf.EM_X86_64:
		return s.resultAMD64(t, parts)
	case machine == elf.EM_386:
		return s.result386(t)
	}
	return s.resultARM(t, parts)
}

// isPairOfWords recognizes slices and the like, for which Rust's convention is settled.
func (s *Scope) isPairOfWords(parts *scalars) bool {
	isWord := func(p scalar) bool { return !p.isFloating() && p.Size == s.source.abi.WordSize }
	return len(parts.list) == 2 && isWord(parts.list[0]) && isWord(parts.list[1]) && parts.list[0].offset != parts.list[1].offset && !parts.inArray
}

// class is that of eight bytes, in the System V psABI for x86-64 (section 3.2.3). Of two, the greater wins.
type class uint8

const (
	noClass class = iota
	sseUpperClass
	sseClass
	integerClass
)

func (s *Scope) resultAMD64(t *Type, parts *scalars) *Variable {
	abi := s.source.abi
	st0 := abi.FloatResult(twoEightbytes)
	extended := slices.DeleteFunc(slices.Clone(parts.list), func(p scalar) bool { return !p.IsExtended() })
	switch {
	case t.isComplex && len(extended) > 0:
		return inPieces(t, piece{st0, t.Size / 2}, piece{st0 + 1, t.Size / 2})
	case t.Size > twoEightbytes && len(parts.list) == 1 && parts.list[0].isVector: // that depends on -mavx
		return &Variable{Type: t, Unavailable: errUnknownConvention}
	case t.Size > twoEightbytes || parts.misaligned:
		return s.inReturnedMemory(t)
	case len(extended) == len(parts.list):
		return InRegister(t, st0)
	case len(extended) > 0: // a union
		return &Variable{Type: t, Unavailable: errUnknownConvention}
	}
	var classes [2]class
	for _, p := range parts.list {
		first, last := p.offset/8, (p.offset+p.Size-1)/8
		own, upper := integerClass, integerClass
		if p.isFloating() {
			own, upper = sseClass, sseUpperClass
		}
		classes[first] = max(classes[first], own)
		if last != first {
			classes[last] = max(classes[last], upper)
		}
	}
	if classes == [2]class{sseClass, sseUpperClass} {
		return InRegister(t, abi.FloatArguments[0])
	}
	var pieces []piece
	integers, vectors := abi.Results[:], abi.FloatArguments
	for _, c := range classes {
		next := piece{noRegister, 8}
		if c == integerClass {
			next.register, integers = integers[0], integers[1:]
		} else if c != noClass {
			next.register, vectors = vectors[0], vectors[1:]
		}
		pieces = append(pieces, next)
	}
	return inPieces(t, pieces...)
}

func (s *Scope) result386(t *Type) *Variable {
	switch {
	case t.IsExtended():
		return InRegister(t, s.source.abi.FloatResult(t.Size))
	case t.isVector:
		return &Variable{Type: t, Unavailable: errUnknownConvention}
	case t.isComplex && t.Size <= 8:
		return s.inIntegerResults(t)
	}
	return s.inReturnedMemory(t)
}

// resultARM follows both AAPCSs, where up to four floating-point values of one type take a register each.
func (s *Scope) resultARM(t *Type, parts *scalars) *Variable {
	const maxHomogeneous = 4
	abi, first := s.source.abi, parts.list[0]
	offsets := map[int]bool{}
	homogeneous := !s.passesFloatsAsIntegers()
	for _, p := range parts.list {
		offsets[p.offset] = true
		homogeneous = homogeneous && p.isFloating() && p.isVector == first.isVector && p.Size == first.Size
	}
	count := len(offsets)
	switch {
	case first.Size < 4 && homogeneous, t.isVector && (t.Size < 8 || !homogeneous), first.isVector && first.Size != 8 && first.Size != 16:
		return &Variable{Type: t, Unavailable: errUnknownConvention}
	case homogeneous && count <= maxHomogeneous && count*first.Size == t.Size && abi.Machine == elf.EM_ARM:
		return inWords(t, singleRegister0, t.Size/4)
	case homogeneous && count <= maxHomogeneous && count*first.Size == t.Size:
		var pieces []piece
		for _, register := range abi.FloatArguments[:count] {
			pieces = append(pieces, piece{register, first.Size})
		}
		return inPieces(t, pieces...)
	case t.Size <= abi.MaxStructResult:
		return s.inIntegerResults(t)
	}
	return s.inReturnedMemory(t)
}

// scalar is a number, a pointer or a vector, at an offset in a composite.
type scalar struct {
	*Type
	offset int
}

func (p scalar) isFloating() bool { return p.Kind == Float || p.isVector }

// scalars are all that a small composite is made of.
type scalars struct {
	list                         []scalar
	unknown, misaligned, inArray bool
	size, left                   int
}

// maxParts bounds a walk over a type, which in malformed DWARF has no end.
const maxParts = 1024

func scalarsOf(t *Type) *scalars {
	s := &scalars{size: t.Size, left: maxParts}
	s.add(t, 0)
	return s
}

func (s *scalars) add(t *Type, offset int) {
	s.left--
	switch {
	case s.left < 0 || t.Kind == Void || t.entry != nil && t.entry.Has(dwarf.AttrDeclaration):
		s.unknown = true
	case t.Kind == Struct:
		for _, member := range t.Members() {
			if member.Variant != nil {
				s.unknown = true
			} else if member.Bits == 0 {
				s.add(member.Type, offset+member.BitOffset/8)
			} else { // its first byte and its last
				s.add(byteType, offset+member.BitOffset/8)
				s.add(byteType, offset+(member.BitOffset+member.Bits-1)/8)
			}
		}
	case t.Kind == Array && !t.isVector:
		s.inArray = true
		for i := range min(t.Count, maxParts) {
			s.add(t.Elem(), offset+i*t.Elem().Size)
		}
	case t.Size <= 0 || offset < 0 || offset+t.Size > s.size:
		s.unknown = true
	default:
		s.list = append(s.list, scalar{t, offset})
		s.misaligned = s.misaligned || offset%t.Size != 0
	}
}

var byteType = &Type{Kind: Integer, Size: 1}

// isPassedByReference recognizes a C++ class that is not trivial to copy or to destroy, which is never in registers.
func (t *Type) isPassedByReference(left *int) bool {
	const byReference, byValue = 4, 5 // DW_CC_pass_by_
	*left--
	switch {
	case *left < 0:
		return false
	case t.Kind == Array:
		return t.Elem().isPassedByReference(left)
	case t.entry == nil:
		return false
	}
	if convention := t.entry.number(dwarf.AttrCalling); convention == byReference || convention == byValue {
		return convention == byReference
	}
	return t.entry.hasSpecialMembers() || slices.ContainsFunc(t.Members(), func(m Member) bool { return m.Type.isPassedByReference(left) })
}

// hasSpecialMembers reports whether a class has anything virtual, defines how it is copied, moved or destroyed, or forbids the first two.
func (n *node) hasSpecialMembers() bool {
	const defaultedInClass = 1
	constructors, deleted := 0, 0
	for _, member := range n.children {
		if member.number(dwarf.AttrVirtuality) != 0 {
			return true
		}
		if member.Tag != dwarf.TagSubprogram || member.Has(dwarf.AttrArtificial) {
			continue
		}
		copies := member.isCopyOrMoveConstructor()
		if copies {
			constructors++
		}
		if copies && member.Has(dwarf.AttrDeleted) {
			deleted++
		} else if (copies || strings.HasPrefix(member.name(), "~")) && member.number(dwarf.AttrDefaulted) != defaultedInClass {
			return true
		}
	}
	return deleted > 0 && deleted == constructors
}

func (n *node) isCopyOrMoveConstructor() bool {
	class, _, _ := strings.Cut(n.parent.name(), "<")
	parameters := slices.DeleteFunc(slices.Clone(n.children), func(p *node) bool { return p.Tag != dwarf.TagFormalParameter || p.Has(dwarf.AttrArtificial) })
	if n.name() != class || len(parameters) != 1 || parameters[0].valueType().Kind != Reference {
		return false
	}
	source := parameters[0].valueType().Elem().entry
	return source != nil && source.qualifiedName() == n.parent.qualifiedName()
}
