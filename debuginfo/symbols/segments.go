package symbols

import (
	"debug/elf"

	"github.com/backstep-dev/backstep/arch"
)

// segments is what a file loads into memory.
type segments struct {
	elf *elf.File
	abi *arch.ABI
}

func (g *segments) segment(addr arch.Addr) *elf.Prog {
	for _, p := range g.elf.Progs {
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 && arch.Span(arch.Addr(p.Vaddr), p.Filesz).Contains(addr) {
			return p
		}
	}
	return nil
}

// Code returns the instructions in r, as far as their segment goes, or nil if r starts outside code.
func (g *segments) Code(r arch.Range) []byte {
	const limit = 16 << 20
	p := g.segment(r.Start)
	if p == nil {
		return nil
	}
	code := make([]byte, min(r.Len(), limit))
	n, _ := p.ReadAt(code, int64(uint64(r.Start)-p.Vaddr))
	return code[:n]
}

// Around returns the code within a distance of an address, as far as its segment goes, and where that starts.
func (g *segments) Around(addr arch.Addr, distance uint64) (arch.Addr, []byte) {
	p := g.segment(addr)
	if p == nil {
		return addr, nil
	}
	start := addr - arch.Addr(min(distance, uint64(addr)-p.Vaddr))
	return start, g.Code(arch.Range{Start: start, End: addr + arch.Addr(distance)})
}

// Offset returns where in the file an instruction is.
func (g *segments) Offset(addr arch.Addr) (uint64, bool) {
	if p := g.segment(addr); p != nil {
		return uint64(addr) - p.Vaddr + p.Off, true
	}
	return 0, false
}

// ThreadLocals returns how far from the thread pointer an executable's thread-local block starts.
func (g *segments) ThreadLocals() int64 {
	if block := g.ofType(elf.PT_TLS); block != nil {
		return g.abi.ThreadLocals(block)
	}
	return 0
}

// Dynamic returns where the file's dynamic section is, or 0.
func (g *segments) Dynamic() arch.Addr {
	if p := g.ofType(elf.PT_DYNAMIC); p != nil {
		return arch.Addr(p.Vaddr)
	}
	return 0
}

// ofType returns nil if there is no such segment.
func (g *segments) ofType(kind elf.ProgType) *elf.Prog {
	for _, p := range g.elf.Progs {
		if p.Type == kind {
			return p
		}
	}
	return nil
}

// CodeSegments yields where each executable segment was linked, and its offset in the file.
func (g *segments) CodeSegments(yield func(arch.Range, uint64) bool) {
	for _, p := range g.elf.Progs {
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 && !yield(arch.Span(arch.Addr(p.Vaddr), p.Filesz), p.Off) {
			return
		}
	}
}

func (g *segments) initialWord(addr arch.Addr) arch.Addr {
	word := make([]byte, g.abi.WordSize)
	for _, p := range g.elf.Progs {
		if offset := uint64(addr) - p.Vaddr; p.Type == elf.PT_LOAD && offset < p.Filesz {
			_, _ = p.ReadAt(word, int64(offset)) // zero names no function
		}
	}
	return arch.Addr(arch.Word(word))
}
