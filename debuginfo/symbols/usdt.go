package symbols

import (
	"debug/elf"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// StaticProbe is a USDT probe, from a note of SystemTap's <sys/sdt.h>.
type StaticProbe struct {
	Provider, Name string
	PC             arch.Addr
	// Semaphore, unless 0, is a 16-bit count of tracers. While it is zero the program passes the probe by.
	Semaphore arch.Addr
	// Arguments are each SIZE@OPERAND, in the assembler's syntax.
	Arguments []string
}

// StaticProbes lists the file's probes.
func (f *File) StaticProbes() (probes []StaticProbe) {
	const noteHeader, probeNote = 12, 3
	padded := func(size uint32) uint64 { return (uint64(size) + 3) &^ 3 }
	order := f.elf.ByteOrder
	for notes := section(f.elf, ".note.stapsdt"); len(notes) >= noteHeader; {
		start := noteHeader + padded(order.Uint32(notes))
		end := start + padded(order.Uint32(notes[4:]))
		if end > uint64(len(notes)) {
			break
		}
		if probe, ok := f.staticProbe(notes[start:end]); ok && order.Uint32(notes[8:]) == probeNote {
			probes = append(probes, probe)
		}
		notes = notes[end:]
	}
	return probes
}

func (f *File) staticProbe(note []byte) (p StaticProbe, ok bool) {
	size := f.ABI.WordSize
	if len(note) < 3*size {
		return p, false
	}
	word := func(n int) arch.Addr { return arch.Addr(arch.Word(note[n*size:][:size])) }
	texts := strings.Split(string(note[3*size:]), "\x00")
	if len(texts) < 3 {
		return p, false
	}
	var moved arch.Addr // by prelinking
	if base := f.elf.Section(".stapsdt.base"); base != nil {
		moved = arch.Addr(base.Addr) - word(1)
	}
	p = StaticProbe{Provider: texts[0], Name: texts[1], PC: (word(0) + moved) &^ f.ABI.ModeBit}
	if word(2) != 0 {
		p.Semaphore = word(2) + moved
	}
	for argument := range strings.FieldsSeq(strings.ReplaceAll(texts[2], ", ", ",")) {
		p.Arguments = append(p.Arguments, argument)
	}
	_, writable := f.DataOffset(p.Semaphore)
	return p, f.segment(p.PC) != nil && (p.Semaphore == 0 || writable)
}

// DataOffset returns where in the file a variable's initial value is.
func (g *segments) DataOffset(addr arch.Addr) (uint64, bool) {
	for _, p := range g.elf.Progs {
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_W != 0 && arch.Span(arch.Addr(p.Vaddr), p.Filesz).Contains(addr) {
			return uint64(addr) - p.Vaddr + p.Off, true
		}
	}
	return 0, false
}
