package codecache

import (
	"encoding/binary"
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// The tables hold no pointers and are made at their full size, since growing them, or having
// the collector scan them, would cost more than translating does. Index 0 of each is none.
type (
	entryID uint32
	blockID uint32
	linkID  uint32
)

// block is the translation of consecutive guest instructions. It has one entry and many exits.
type block struct {
	guest               arch.Range
	entry               entryID // none, once it is retired
	firstMark, lastMark uint32
}

// entry is a guest address that translated code goes to.
type entry struct {
	pc    arch.Addr
	next  entryID // with the same hash
	block blockID
	body  offset // where direct branches lead: the block, or else the entry's miss
	links linkID
	// check compares an indirect branch's target with pc; mismatch is its way on, to nextChecked.
	check, mismatch offset
	nextChecked     entryID
}

// link is a direct branch to an entry.
type link struct {
	site offset
	next linkID
}

const hashBits = 17

// tables say what has been translated.
type tables struct {
	entries []entry
	blocks  []block
	links   []link
	marks   []mark // sorted by host
	hashed  *[1 << hashBits]entryID
	checked *[1 << 16]entryID // the targets of indirect branches, by their low bits
}

func newTables() tables {
	const usual = 1 << 18
	return tables{
		entries: make([]entry, 1, usual), blocks: make([]block, 1, usual), links: make([]link, 1, usual),
		marks: make([]mark, 0, 4*usual), hashed: new([1 << hashBits]entryID), checked: new([1 << 16]entryID),
	}
}

func (t *tables) clearTables() {
	if len(t.entries) > 1 {
		clear(t.hashed[:])
		clear(t.checked[:])
	}
	t.entries, t.blocks, t.links, t.marks = t.entries[:1], t.blocks[:1], t.links[:1], t.marks[:0]
}

// bucket keeps neighbours in the guest together, for the processor's caches.
func (t *tables) bucket(pc arch.Addr) *entryID {
	return &t.hashed[(pc>>1^pc>>(hashBits+1))%(1<<hashBits)]
}

func (t *tables) find(pc arch.Addr) entryID {
	id := *t.bucket(pc)
	for id != 0 && t.entries[id].pc != pc {
		id = t.entries[id].next
	}
	return id
}

func (t *tables) marksOf(b blockID) []mark {
	return t.marks[t.blocks[b].firstMark:t.blocks[b].lastMark]
}

func (c *Cache) entryAt(pc arch.Addr) entryID {
	id := c.find(pc)
	if id == 0 {
		bucket := c.bucket(pc)
		id = entryID(len(c.entries))
		c.entries = append(c.entries, entry{pc: pc, next: *bucket, body: id.miss()})
		*bucket = id
		c.emitMiss(id)
	}
	return id
}

// leadTo makes every direct branch to e go to body.
func (c *Cache) leadTo(e *entry, body offset) {
	e.body = body
	for l := e.links; l != 0; l = c.links[l].next {
		c.retarget(c.links[l].site, body)
	}
}

// install makes a new block reachable.
func (c *Cache) install(b block, body offset) {
	id, e := blockID(len(c.blocks)), &c.entries[b.entry]
	c.blocks, e.block = append(c.blocks, b), id
	for addr := b.guest.Start.PageDown(); addr < b.guest.End; addr += arch.PageSize {
		p := c.pageAt(addr)
		if len(p.blocks) == cap(p.blocks) {
			p.blocks = slices.DeleteFunc(p.blocks, func(old blockID) bool { return c.blocks[old].entry == 0 })
		}
		p.blocks = append(p.blocks, id)
	}
	c.patchBreakpointsIn(id)
	c.leadTo(e, body)
}

// retire makes a block unreachable.
func (c *Cache) retire(b blockID) {
	id := c.blocks[b].entry
	if id == 0 {
		return
	}
	e := &c.entries[id]
	c.blocks[b].entry, e.block = 0, 0
	if c.leadTo(e, id.miss()); e.check == 0 {
		return
	}
	before := c.checkedBefore(e.pc, id)
	c.checkAfter(e.pc, before, e.nextChecked)
	e.check, e.nextChecked = 0, 0
}

// chain lets indirect branches find an entry, before or after the others with the same low bits.
func (c *Cache) chain(id entryID, first bool) {
	pc := c.entries[id].pc
	if first {
		c.checkAfter(pc, id, c.checked[uint16(pc)])
		c.checkAfter(pc, 0, id)
	} else {
		c.checkAfter(pc, c.checkedBefore(pc, 0), id)
	}
}

// checkedBefore returns the entry before id in the chain of pc: none if it is first, and the last if id is none.
func (c *Cache) checkedBefore(pc arch.Addr, id entryID) (before entryID) {
	for next := c.checked[uint16(pc)]; next != id; next = c.entries[next].nextChecked {
		before = next
	}
	return before
}

// checkAfter makes next follow before in the chain of pc.
func (c *Cache) checkAfter(pc arch.Addr, before, next entryID) {
	to := c.indirectMiss
	if next != 0 {
		to = c.entries[next].check
	}
	if before == 0 {
		c.checked[uint16(pc)] = next
		c.setTable(uint16(pc), to)
		return
	}
	c.entries[before].nextChecked = next
	c.retarget(c.entries[before].mismatch, to)
}

func (c *Cache) setTable(low uint16, to offset) {
	binary.LittleEndian.PutUint64(c.arena.memory[tableAt+8*int(low):], uint64(c.addr(to)))
}
