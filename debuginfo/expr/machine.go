package expr

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/cexpr"
	"github.com/backstep-dev/backstep/decode/dwarfop"
	"github.com/backstep-dev/backstep/decode/unwind"
)

// machine is one evaluation's view of a thread.
type machine struct {
	unwind.Frame
	thread Thread
	// A dry run takes every branch, to see all that might be read.
	dryRun *dryRun
	shown  int
	word   [8]byte
}

func (m *machine) reset(t Thread) *machine {
	m.Frame, m.thread, m.dryRun, m.shown = unwind.Innermost(t.Registers(), t), t, nil, 0
	return m
}

// load returns the bytes of a value of at most a few KiB.
func (m *machine) load(v value, size int) ([]byte, error) {
	switch {
	case v.inMemory:
		data := make([]byte, size)
		return data, m.Read(arch.Addr(v.bits), data)
	case v.bytes == nil:
		return littleEndian(v.bits, size), nil
	case size > len(v.bytes) || v.missing != nil && slices.Contains(v.missing[:size], true):
		return nil, dwarfop.ErrOptimizedOut
	}
	return v.bytes[:size], nil
}

func littleEndian(bits uint64, size int) []byte {
	data := make([]byte, max(size, 8))
	binary.LittleEndian.PutUint64(data, bits)
	return data[:size]
}

// part returns what is offset bytes into a value.
func (v value) part(offset int64) value {
	switch {
	case v.inMemory:
		return value{inMemory: true, bits: v.bits + uint64(offset)}
	case offset < 0 || v.bytes != nil && offset > int64(len(v.bytes)):
		return value{bytes: []byte{}}
	case v.bytes == nil:
		return value{bits: v.bits >> (8 * offset)}
	}
	v.bytes = v.bytes[offset:]
	if v.missing != nil {
		v.missing = v.missing[offset:]
	}
	return v
}

func (m *machine) integerOf(t *symbols.Type, v value) (cexpr.Int, error) {
	if !v.inMemory && v.bytes == nil {
		return cexpr.MakeInt(v.bits, t.Size, t.Signed), nil
	}
	if v.inMemory {
		data := m.word[:min(t.Size, 8)]
		clear(data)
		err := m.Read(arch.Addr(v.bits), data)
		return cexpr.LoadInt(data, t.Signed), err
	}
	data, err := m.load(v, min(t.Size, 8))
	return cexpr.LoadInt(data, t.Signed), err
}

func (m *machine) floatOf(t *symbols.Type, v value) (float64, error) {
	const extendedSize, quadSize = 10, 16
	if t.Kind != symbols.Float {
		i, err := m.integerOf(t, v)
		if i.Signed {
			return float64(int64(i.Bits)), err
		}
		return float64(i.Bits), err
	}
	if t.Size == quadSize && (m.ABI.Machine == elf.EM_AARCH64 || !t.IsExtended()) {
		data, err := m.load(v, quadSize)
		if err != nil {
			return 0, err
		}
		return narrowed(quadAsExtended(data))
	}
	data, err := m.load(v, min(t.Size, extendedSize))
	switch {
	case err != nil:
		return 0, err
	case t.Size == 4:
		return float64(math.Float32frombits(uint32(cexpr.LoadInt(data, false).Bits))), nil
	case t.Size == 8:
		return math.Float64frombits(cexpr.LoadInt(data, false).Bits), nil
	case t.IsExtended() && len(data) == extendedSize:
		return narrowed(data)
	}
	return 0, fmt.Errorf("cannot show a %s", t.Name)
}

// quadAsExtended converts IEEE's 128-bit format to the x87's, which has the same exponent.
func quadAsExtended(data []byte) []byte {
	mantissa := arch.Word(data[6:14]) >> 1
	if arch.Word(data[14:16])&maxExponent != 0 {
		mantissa |= 1 << 63
	}
	return append(littleEndian(mantissa, 8), data[14:]...)
}

const maxExponent = 0x7fff

// narrowed refuses to show as zero or infinite what is only out of a double's range.
func narrowed(extended []byte) (float64, error) {
	f := extendedFloat(extended)
	if f == 0 && arch.Word(extended[:8]) != 0 || math.IsInf(f, 0) && arch.Word(extended[8:10])&maxExponent != maxExponent {
		return 0, errors.New("beyond the range of a double")
	}
	return f, nil
}

// extendedFloat converts the x87's 80-bit format.
func extendedFloat(data []byte) float64 {
	const bias = 16383 + 63
	mantissa, top := cexpr.LoadInt(data[:8], false).Bits, cexpr.LoadInt(data[8:10], true)
	if top.Bits&maxExponent == maxExponent && mantissa<<1 != 0 {
		return math.NaN()
	}
	return math.Copysign(math.Ldexp(float64(mantissa), int(top.Bits&maxExponent)-bias), float64(int64(top.Bits)))
}

func (m *machine) integer(t term) (cexpr.Int, error) {
	v, err := t.eval(m)
	if err != nil {
		return cexpr.Int{}, err
	}
	return m.integerOf(t.typ, v)
}

func (m *machine) float(t term) (float64, error) {
	v, err := t.eval(m)
	if err != nil {
		return 0, err
	}
	return m.floatOf(t.typ, v)
}

func (m *machine) truth(t term) (bool, error) {
	f, err := m.float(t)
	return f != 0, err
}

// Register implements dwarfop.Machine. Of a floating-point register it gives the low bits.
func (m *machine) Register(n int) (uint64, error) {
	if n < len(m.ABI.Names) {
		return m.Frame.Register(n)
	}
	state, err := m.thread.ExtraRegisters()
	if err != nil {
		return 0, err
	}
	if data, extended := m.ABI.Vector(state, n); data != nil && !extended {
		return arch.Word(data), nil
	}
	return 0, fmt.Errorf("in DWARF register %d", n)
}

// register returns the contents of any register, as a value of type t.
func (m *machine) register(n int, t *symbols.Type) (value, error) {
	if n < len(m.ABI.Names) {
		bits, err := m.Register(n)
		return value{bits: bits}, err
	}
	state, err := m.thread.ExtraRegisters()
	if err != nil {
		return value{}, err
	}
	switch data, extended := m.ABI.Vector(state, n); {
	case data == nil:
		return value{}, fmt.Errorf("in DWARF register %d", n)
	case extended && t.Size <= 8:
		return floatValue(extendedFloat(data), t), nil
	default:
		return value{bytes: data}, nil
	}
}

func floatValue(f float64, t *symbols.Type) value {
	if t.Size == 4 {
		return value{bits: uint64(math.Float32bits(float32(f)))}
	}
	return value{bits: math.Float64bits(f)}
}

// assemble joins the pieces of a variable.
func (m *machine) assemble(pieces []dwarfop.Piece, t *symbols.Type) (value, error) {
	if len(pieces) == 1 && pieces[0].Size == 0 || pieces[0].Size >= t.Size {
		return m.piece(pieces[0], t)
	}
	const maxAssembled = 1 << 20
	whole := value{bytes: []byte{}}
	for _, piece := range pieces {
		if len(whole.bytes) > maxAssembled {
			return value{}, fmt.Errorf("in pieces of more than %d bytes", maxAssembled)
		}
		v, err := m.piece(piece, t)
		missing := errors.Is(err, dwarfop.ErrOptimizedOut)
		if missing {
			err = nil
		}
		var data []byte
		if err == nil {
			data, err = m.load(v, piece.Size)
		}
		if err != nil {
			return value{}, err
		}
		whole.bytes = append(whole.bytes, data...)
		whole.missing = append(whole.missing, slices.Repeat([]bool{missing}, len(data))...)
	}
	return whole, nil
}

func (m *machine) piece(p dwarfop.Piece, t *symbols.Type) (value, error) {
	switch p.Where {
	case dwarfop.InMemory:
		return value{inMemory: true, bits: p.Value}, nil
	case dwarfop.InRegister:
		return m.register(int(uint16(p.Value)), t)
	case dwarfop.Computed:
		if cmp.Or(p.Size, t.Size) > 8 && t.Kind != symbols.Integer { // only its low bits are known
			return value{}, dwarfop.ErrOptimizedOut
		}
		return value{bits: p.Value}, nil
	case dwarfop.Literal:
		return value{bytes: p.Bytes}, nil
	}
	return value{}, dwarfop.ErrOptimizedOut
}
