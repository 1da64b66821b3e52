package unwind

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/arm"
	"github.com/backstep-dev/backstep/arch/arm64"
	"github.com/backstep-dev/backstep/decode/prologue"
)

const base = 0x1000

// image is a file's bytes, linked at base.
type image []byte

func (m image) Around(arch.Addr, uint64) (arch.Addr, []byte) { return base, m }
func (image) FunctionStart(arch.Addr) arch.Addr              { return 0 }

func (m image) word(addr arch.Addr) uint32 {
	return uint32(arch.Word(m[min(uint64(addr-base), uint64(len(m))):]))
}

func words(list ...uint32) (data image) {
	for _, word := range list {
		data = binary.LittleEndian.AppendUint32(data, word)
	}
	return data
}

func TestIndex(t *testing.T) {
	const outOfLine = 4
	for name, row := range map[string]struct {
		entry []uint32
		want  prologue.Frame
		none  bool
	}{
		"leaf":                   {entry: []uint32{0x80b0b0b0}, want: prologue.Frame{Base: 13}},
		"sub 8; pop r4, lr":      {entry: []uint32{0x8001a8b0}, want: prologue.Frame{Base: 13, Offset: 16, Saved: [16]int32{4: -8, 14: -4}}},
		"from r7; pop r7, lr":    {entry: []uint32{0x80978408}, want: prologue.Frame{Base: 7, Offset: 8, Saved: [16]int32{7: -8, 14: -4}}},
		"large, d8-d9; r3, lr":   {entry: []uint32{outOfLine, 0x8102b281, 0x01c981b1, 0x088400b0}, want: prologue.Frame{Base: 13, Offset: 0x204 + 4*129 + 16 + 8, Saved: [16]int32{14: -4}}},
		"after a personality":    {entry: []uint32{outOfLine, 0x40, 0x00a9b0b0}, want: prologue.Frame{Base: 13, Offset: 12, Saved: [16]int32{4: -12, 5: -8, 14: -4}}},
		"cannot unwind":          {entry: []uint32{cannotUnwind}, none: true},
		"refuses":                {entry: []uint32{0x808000b0}, none: true},
		"ends within an opcode":  {entry: []uint32{0x80010184}, none: true},
		"leads outside the file": {entry: []uint32{0x10000}, none: true},
	} {
		file := words(append([]uint32{0x100}, row.entry...)...)
		index := Index{arch.Span(base, entrySize), file.word}
		row.want.Return = prologue.LR
		if got, ok := index.Frame(base + 0x120); ok == row.none || ok && got != row.want {
			t.Errorf("%s: got %v and %v, want %v", name, got, ok, row.want)
		}
		if _, ok := index.Frame(base + 0xff); ok {
			t.Errorf("%s covers what lies before it", name)
		}
	}
}

func record(parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(words(uint32(len(body))), body...)
}

// signingFunction is .debug_frame as LLVM writes it, for arm64 code that signs its return address, saves it and restores it.
func signingFunction() []byte {
	cie := record(words(0xffffffff), []byte{4, 0, 8, 0, 4, 0x78, link64, 0x0c, 31, 0})
	return append(cie, record(words(0, base, 0, 16, 0), []byte{0x41, opNegateRAState, 0x41, 0x0e, 16, 0x80 | link64, 1, 0x41, 0xc0 | link64, 0x0e, 0})...)
}

func TestSignedReturnAddress(t *testing.T) {
	table := NewTable(arm64.ABI)
	if err := table.Add(signingFunction(), 0); err != nil {
		t.Fatal(err)
	}
	for i, want := range []struct{ frame, saved int }{{0, 0}, {0, 0}, {16, 1}, {0, 0}} {
		row := table.Row(base + 4*arch.Addr(i))
		if row == nil || row.outermost || row.returnColumn != link64 || row.cfa.Offset != int64(want.frame) || len(row.rules) != want.saved {
			t.Errorf("at instruction %d got %+v, want %+v", i, row, want)
		}
	}
}

func FuzzARMUnwindTables(f *testing.F) {
	f.Add([]byte(words(0, 4, 0x8102b281, 0x01c981b1, 0x088400b0)), signingFunction(), uint8(8))
	f.Add([]byte(words(loadRTSigreturn, supervisorCall64)), record(words(0), []byte("\x01zRB\x00\x04\x78\x1e\x01\x1b")), uint8(0))
	f.Fuzz(func(_ *testing.T, file, frames []byte, offset uint8) {
		for _, abi := range []*arch.ABI{arm.ABI, arm64.ABI} {
			text := NewText(image(file), NewTable(abi))
			text.Index = Index{arch.Span(base, uint64(len(file))), image(file).word}
			for _, addr := range []arch.Addr{0, base} {
				_ = text.Add(slices.Clone(frames), addr) // most are malformed
			}
			for flags := range 4 {
				text.IsReturnAddress(Point{base + arch.Addr(offset), flags&1 != 0, flags&2 != 0})
			}
		}
	})
}
