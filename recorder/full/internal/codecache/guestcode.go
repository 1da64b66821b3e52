//go:build amd64

package codecache

import (
	"bytes"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// VDSO describes the kernel's user-mode calls, whose code reads memory that the kernel
// changes. Entering one counts as a single instruction, which makes the real system call
// and jumps to Return.
type VDSO struct {
	Functions map[arch.Addr]int // to system call numbers
	Return    arch.Addr         // a ret instruction
}

// pageKind says how far a page's code can be trusted.
type pageKind uint8

const (
	notCode      pageKind = iota
	fixedCode             // changes only by calls that the stub sees
	writableCode          // verified on every entry
	sharedCode            // likewise, and as others can write it, translated only when it is about to run
	vdsoCode
)

// page is a guest page that has been decoded.
type page struct {
	addr   arch.Addr
	kind   pageKind
	bytes  []byte // of fixed code; nil if only its sum is known yet
	blocks []blockID
	summed *pageSum // or nil
}

func (p *page) sum() pageSum {
	if p.summed == nil {
		p.summed = new(sumOf(p.bytes))
	}
	return *p.summed
}

func (p *page) holds(data []byte) bool {
	if p.bytes == nil {
		return p.sum() == sumOf(data)
	}
	return bytes.Equal(data, p.bytes)
}

// guestCode reads and decodes the code of one process at a time.
type guestCode struct {
	vdso     VDSO
	memory   *ptrace.Memory
	mappings *space.Space
	version  space.Version // of the code that pages hold
	pages    map[arch.Addr]*page
	lastPage *page
	fetched  [maxBlockBytes]byte
}

// use changes to another process, and passes to drop each page that may differ there.
func (g *guestCode) use(memory *ptrace.Memory, mappings *space.Space, drop func(arch.Addr)) {
	sameCode := g.mappings != nil && g.version == mappings.Code
	g.memory, g.mappings, g.version = memory, mappings, mappings.Code
	now := make([]byte, amd64.PageSize)
	for addr, p := range g.pages {
		valid := p.kind != sharedCode && (sameCode || g.kindOf(addr) == p.kind)
		if valid && !sameCode && p.kind == fixedCode {
			_, err := memory.Read(addr, now)
			valid = err == nil && p.holds(now)
		}
		if !valid {
			drop(addr)
		}
	}
}

// changed takes the mappings' new version, and passes to drop at least the known pages in r.
func (g *guestCode) changed(r arch.Range, drop func(arch.Addr)) {
	g.version = g.mappings.Code
	if r.Len()/amd64.PageSize < uint64(len(g.pages)) {
		for addr := r.Start.PageDown(); addr < r.End; addr += amd64.PageSize {
			drop(addr)
		}
		return
	}
	for addr := range g.pages {
		if r.Overlaps(arch.Span(addr, amd64.PageSize)) {
			drop(addr)
		}
	}
}

// forget removes a page, and returns the blocks that were translated from it.
func (g *guestCode) forget(addr arch.Addr) []blockID {
	p := g.pages[addr]
	if p == nil {
		return nil
	}
	delete(g.pages, addr)
	g.lastPage = nil
	return p.blocks
}

// predictable reports whether code can be translated before it is about to run.
func (g *guestCode) predictable(pc arch.Addr) bool {
	kind := g.pageAt(pc).kind
	return kind != notCode && kind != sharedCode
}

func (g *guestCode) kindOf(addr arch.Addr) pageKind {
	m, _ := g.mappings.At(addr)
	switch {
	case !m.Executable():
		return notCode
	case m.Has(space.VDSO):
		return vdsoCode
	case m.Has(space.ExternallyWritable):
		return sharedCode
	case m.Writable():
		return writableCode
	}
	return fixedCode
}

// pageAt returns the page that holds addr.
func (g *guestCode) pageAt(addr arch.Addr) *page {
	addr = addr.PageDown()
	if g.lastPage == nil || g.lastPage.addr != addr {
		g.lastPage = g.readPage(addr)
	}
	return g.lastPage
}

func (g *guestCode) readPage(addr arch.Addr) *page {
	if known := g.pages[addr]; known != nil {
		return known
	}
	p := &page{addr: addr, kind: g.kindOf(addr)}
	g.fill(p)
	g.pages[addr] = p
	return p
}

// fill gives a page of fixed code its bytes.
func (g *guestCode) fill(p *page) *page {
	if p.kind == fixedCode && p.bytes == nil {
		p.bytes = make([]byte, amd64.PageSize)
		if _, err := g.memory.Read(p.addr, p.bytes); err != nil {
			p.kind = notCode
		}
	}
	return p
}

// codeAt returns up to size bytes of code, valid until its next call, and the least trusted kind of page among them.
// It goes past the end of a page only as far as one instruction can.
func (g *guestCode) codeAt(pc arch.Addr, size int) ([]byte, pageKind) {
	first := g.fill(g.pageAt(pc))
	if first.kind == notCode {
		return nil, notCode
	}
	kind, rest := first.kind, int(pc.PageDown()+amd64.PageSize-pc)
	if size <= rest && kind == fixedCode {
		return first.bytes[pc%amd64.PageSize:][:size], kind
	}
	if size > rest {
		if second := g.fill(g.pageAt(pc + arch.Addr(rest))); second.kind == notCode {
			size = rest
		} else {
			size, kind = min(size, rest+x86.MaxLen-1), max(kind, second.kind)
		}
	}
	code := g.fetched[:size]
	if kind == fixedCode {
		if n := copy(code, first.bytes[pc%amd64.PageSize:]); n < size {
			copy(code[n:], g.pageAt(pc+arch.Addr(n)).bytes)
		}
		return code, kind
	}
	n, _ := g.memory.Read(pc, code) // what cannot be read cannot be run
	return code[:n], kind
}

func (g *guestCode) decode(i *Instruction, pc arch.Addr, code []byte, in *page) {
	var err error
	i.PC = pc
	i.Inst, err = x86.Decode(code, x86.Mode64)
	if err != nil {
		i.Class = Invalid
		return
	}
	copy(i.Code[:], code[:i.Len])
	i.Class = i.classify()
	if in.kind != vdsoCode {
		return
	}
	if number, ok := g.vdso.Functions[pc]; ok {
		i.Class, i.Kind, i.Number = Call, eventlog.VDSOCall, number
	} else if i.Class == Ordinary && pc != g.vdso.Return {
		i.Class = Logged
	}
}
