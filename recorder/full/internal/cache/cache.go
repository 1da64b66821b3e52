package cache

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Cache holds the translations of one program.
type Cache struct {
	arena
	emitter
	routines
	vdso VDSO

	memory   *ptrace.Memory
	mappings *space.Space
	version  space.Version
	pages    map[arch.Addr]*page

	entries map[arch.Addr]*entry
	chains  map[uint16][]*entry // the targets of indirect branches, by their low bits
	marks   []mark              // sorted by host
	fetched [maxBlockBytes]byte
	work    translator // kept for its buffers

	breakpoints map[arch.Addr][]patch
	edition     int
	guards      guards
	tracing     tracing
	scratch     []arch.Range // borrowed, sorted
	lanesTaken  [laneCount]bool
	ranX87      bool
}

// block is the translation of consecutive guest instructions. It has one entry and many exits.
type block struct {
	guest               arch.Range
	body                offset
	firstMark, lastMark int
	retired             bool
}

// entry is a guest address that translated code goes to.
type entry struct {
	block *block
	links []link
	// check compares an indirect branch's target with this address; mismatch is its way on.
	check, mismatch offset
}

// link is a direct branch, and the exit that it leads to while its target has no block.
type link struct{ site, exit offset }

// New makes a cache in the memfd that the target has mapped, or will map, at base.
func New(fd int, base arch.Addr, vdso VDSO) (*Cache, error) {
	a, err := mapArena(fd, base)
	if err != nil {
		return nil, err
	}
	c := &Cache{arena: a, vdso: vdso, breakpoints: map[arch.Addr][]patch{}}
	c.code = a.memory[:0:ExecutableSize]
	c.marks = make([]mark, 0, 1<<20) // untouched pages cost nothing, and copying would
	c.emitRoutines()
	c.flush()
	return c, nil
}

// Close unmaps the stub's view.
func (c *Cache) Close() { _ = unix.Munmap(c.arena.memory) } // cannot fail for a whole mapping

// flush drops every translation.
func (c *Cache) flush() {
	c.code = c.code[:blocksAt]
	c.marks = append(c.marks[:0], mark{host: c.indirectMiss, kind: exitIndirect, state: rcxSpilled | r10Spilled})
	c.pages, c.entries, c.chains = map[arch.Addr]*page{}, map[arch.Addr]*entry{}, map[uint16][]*entry{}
	for addr := range c.breakpoints {
		c.breakpoints[addr] = nil
	}
	for low := range 1 << 16 {
		c.setTable(uint16(low), c.indirectMiss)
	}
}

func (c *Cache) setTable(low uint16, to offset) {
	binary.LittleEndian.PutUint64(c.arena.memory[tableAt+8*int(low):], uint64(c.addr(to)))
}

const (
	// An exit costs as much as translating some hundred instructions, so blocks are
	// translated ahead of need: this many at most, and this many branches away.
	eagerBlocks = 48
	eagerDepth  = 5
	roomNeeded  = 2 * eagerBlocks * maxBlockSize
)

func (c *Cache) mustFlush() bool {
	return int(c.here())+roomNeeded > ExecutableSize || c.guards.wanted != c.guards.level || c.tracing.wanted != c.tracing.on
}

// Translated reports whether the block at pc is there to be entered.
func (c *Cache) Translated(pc arch.Addr) bool {
	e := c.entries[pc]
	return e != nil && e.block != nil && !c.mustFlush()
}

// wanted is a block to translate.
type wanted struct {
	pc       arch.Addr
	indirect bool
	depth    int
}

// prepare returns the block at pc, which is translated if need be, with its likely successors.
func (c *Cache) prepare(pc arch.Addr, indirect bool) *block {
	if c.mustFlush() {
		c.guards.level, c.tracing.on = c.guards.wanted, c.tracing.wanted
		c.flush()
	}
	first := c.entryAt(pc)
	if first.block != nil {
		c.admitIndirect(wanted{pc: pc, indirect: indirect}, first)
		return first.block
	}
	queue := []wanted{{pc: pc, indirect: indirect}}
	for done := 0; len(queue) > 0 && done < eagerBlocks; {
		next := queue[0]
		queue = queue[1:]
		e := c.entryAt(next.pc)
		if e.block != nil { // a return address, say, that has been jumped to
			c.admitIndirect(next, e)
		}
		if e.block != nil || next.depth > 0 && !c.predictable(next.pc) {
			continue
		}
		done++
		for _, successor := range c.translate(next, e) {
			if successor.depth = next.depth + 1; successor.depth <= eagerDepth {
				queue = append(queue, successor)
			}
		}
	}
	return first.block
}

// admitIndirect lets indirect branches reach a block that was translated for direct ones.
func (c *Cache) admitIndirect(w wanted, e *entry) {
	if w.indirect && e.check == 0 {
		c.emitCheck(w.pc, e)
		c.jump(e.block.body)
		c.chain(w.pc, e, w.depth == 0)
	}
}

// predictable reports whether code can be translated before it is about to run.
func (c *Cache) predictable(pc arch.Addr) bool {
	kind := c.pageAt(pc).kind
	return kind != notCode && kind != volatileCode
}

func (c *Cache) entryAt(pc arch.Addr) *entry {
	e := c.entries[pc]
	if e == nil {
		e = &entry{}
		c.entries[pc] = e
	}
	return e
}

// install makes a new block reachable.
func (c *Cache) install(b *block, e *entry) {
	e.block = b
	for _, l := range e.links {
		c.retarget(l.site, b.body)
	}
	for addr := b.guest.Start.PageDown(); addr < b.guest.End; addr += arch.PageSize {
		p := c.pageAt(addr)
		if p.kind != fixedCode {
			p.blocks = slices.DeleteFunc(p.blocks, func(old *block) bool { return old.retired })
		}
		p.blocks = append(p.blocks, b)
	}
	c.patchBreakpointsIn(b)
}

// retire makes a block unreachable.
func (c *Cache) retire(b *block) {
	if b.retired {
		return
	}
	b.retired = true
	e := c.entries[b.guest.Start]
	e.block = nil
	for _, l := range e.links {
		c.retarget(l.site, l.exit)
	}
	if e.check != 0 {
		low := uint16(b.guest.Start)
		c.chains[low] = slices.DeleteFunc(c.chains[low], func(other *entry) bool { return other == e })
		e.check = 0
		c.relink(low)
	}
}

// chain lets indirect branches find e, before or after the others with the same low bits.
func (c *Cache) chain(pc arch.Addr, e *entry, first bool) {
	low := uint16(pc)
	if first {
		c.chains[low] = slices.Insert(c.chains[low], 0, e)
	} else {
		c.chains[low] = append(c.chains[low], e)
	}
	c.relink(low)
}

func (c *Cache) relink(low uint16) {
	next := c.indirectMiss
	for _, e := range slices.Backward(c.chains[low]) {
		c.retarget(e.mismatch, next)
		next = e.check
	}
	c.setTable(low, next)
}
