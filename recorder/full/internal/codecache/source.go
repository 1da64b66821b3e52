package codecache

import (
	"bytes"

	"github.com/backstep-dev/backstep/arch"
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
	volatileCode          // likewise, and translated only when it is about to run
	vdsoCode
)

// page is a guest page that has been decoded.
type page struct {
	addr   arch.Addr
	kind   pageKind
	bytes  []byte
	blocks []blockID
}

// Use makes the cache that of another process, or of the same one at another time.
// What was translated from code that differs there is dropped.
func (c *Cache) Use(memory *ptrace.Memory, mappings *space.Space) {
	sameCode := c.mappings != nil && c.version == mappings.Code
	c.memory, c.mappings, c.version = memory, mappings, mappings.Code
	now := make([]byte, arch.PageSize)
	for addr, p := range c.pages {
		valid := p.kind != volatileCode && (sameCode || c.kindOf(addr) == p.kind)
		if valid && !sameCode && p.kind == fixedCode {
			_, err := memory.Read(addr, now)
			valid = err == nil && bytes.Equal(now, p.bytes)
		}
		if !valid {
			c.dropPage(addr)
		}
	}
}

// Uses reports whether the cache is that of the process with these mappings.
func (c *Cache) Uses(mappings *space.Space) bool { return c.mappings == mappings }

// Invalidate drops what was translated from r, after its contents or its mapping changed.
func (c *Cache) Invalidate(r arch.Range) {
	c.version = c.mappings.Code
	if r.Len()/arch.PageSize < uint64(len(c.pages)) {
		for addr := r.Start.PageDown(); addr < r.End; addr += arch.PageSize {
			c.dropPage(addr)
		}
		return
	}
	for addr := range c.pages {
		if r.Overlaps(arch.Span(addr, arch.PageSize)) {
			c.dropPage(addr)
		}
	}
}

func (c *Cache) dropPage(addr arch.Addr) {
	if p := c.pages[addr]; p != nil {
		delete(c.pages, addr)
		c.lastPage = nil
		for _, b := range p.blocks {
			c.retire(b)
		}
	}
}

func (c *Cache) kindOf(addr arch.Addr) pageKind {
	m, _ := c.mappings.At(addr)
	switch {
	case !m.Executable():
		return notCode
	case m.Has(space.VDSO):
		return vdsoCode
	case m.Has(space.ExternallyWritable):
		return volatileCode
	case m.Writable():
		return writableCode
	}
	return fixedCode
}

// pageAt returns the page that holds addr.
func (c *Cache) pageAt(addr arch.Addr) *page {
	if addr = addr.PageDown(); c.lastPage == nil || c.lastPage.addr != addr {
		if c.lastPage = c.pages[addr]; c.lastPage == nil {
			c.lastPage = c.readPage(addr)
		}
	}
	return c.lastPage
}

func (c *Cache) readPage(addr arch.Addr) *page {
	p := &page{addr: addr, kind: c.kindOf(addr)}
	if p.kind == fixedCode {
		p.bytes = make([]byte, arch.PageSize)
		if _, err := c.memory.Read(addr, p.bytes); err != nil {
			p.kind = notCode
		}
	}
	c.pages[addr] = p
	return p
}

// codeAt returns up to size bytes of code, valid until its next call, and the least trusted kind of page among them.
// It goes past the end of a page only as far as one instruction can.
func (c *Cache) codeAt(pc arch.Addr, size int) ([]byte, pageKind) {
	first := c.pageAt(pc)
	if first.kind == notCode {
		return nil, notCode
	}
	kind, rest := first.kind, int(pc.PageDown()+arch.PageSize-pc)
	if size <= rest && kind == fixedCode {
		return first.bytes[pc%arch.PageSize:][:size], kind
	}
	if size > rest {
		if second := c.pageAt(pc + arch.Addr(rest)); second.kind == notCode {
			size = rest
		} else {
			size, kind = min(size, rest+x86.MaxLen-1), max(kind, second.kind)
		}
	}
	code := c.fetched[:size]
	if kind == fixedCode {
		if n := copy(code, first.bytes[pc%arch.PageSize:]); n < size {
			copy(code[n:], c.pageAt(pc+arch.Addr(n)).bytes)
		}
		return code, kind
	}
	n, _ := c.memory.Read(pc, code) // what cannot be read cannot be run
	return code[:n], kind
}

// Fetch decodes the guest instruction at pc.
func (c *Cache) Fetch(pc arch.Addr) Instruction {
	code, _ := c.codeAt(pc, x86.MaxLen)
	var i Instruction
	c.decode(&i, pc, code, c.pageAt(pc))
	return i
}

func (c *Cache) decode(i *Instruction, pc arch.Addr, code []byte, in *page) {
	var err error
	i.PC = pc
	if i.Inst, err = x86.Decode(code, x86.Mode64); err != nil {
		i.Class = Invalid
		return
	}
	copy(i.Code[:], code[:i.Len])
	if i.Class = i.classify(); in.kind != vdsoCode {
		return
	}
	if number, ok := c.vdso.Functions[pc]; ok {
		i.Class, i.Kind, i.Number = Call, eventlog.VDSOCall, number
	} else if i.Class == Ordinary && pc != c.vdso.Return {
		i.Class = Logged
	}
}
