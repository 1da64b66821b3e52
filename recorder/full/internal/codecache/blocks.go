//go:build amd64

package codecache

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/decode/x86"
)

// These index the tables.
type (
	entryID uint32
	blockID uint32
	linkID  uint32
)

// block is the translation of consecutive guest instructions. It has one entry and many exits.
type block struct {
	guest           arch.Range
	entry           entryID // none, once it is unlinked
	body            offset
	firstPC, lastPC uint32 // its part of the pcMap
	hasX87          bool
	// special says that it depends on more than its own bytes.
	special bool
}

// entry is a guest address that translated code goes to.
type entry struct {
	pc    arch.Addr
	next  entryID // with the same hash
	block blockID
	body  offset // where direct branches lead: the block, or else the entry's miss
	links linkID
	// lookup compares an indirect branch's target with pc; mismatch is its way on, to nextLookup.
	lookup, mismatch offset
	nextLookup       entryID
}

// link is a direct branch to an entry.
type link struct {
	site offset
	from blockID
	next linkID
}

const hashBits = 17

// blockTable says what has been translated, and links the blocks to each other. A direct branch
// jumps straight to its entry's body. An indirect one goes by the low 16 bits of its target through
// the arena's table to a chain of lookups, each of which compares the target with one entry's pc.
type blockTable struct {
	*routines
	guest *guestCode
	// wake comes before any use of the entry at an address.
	wake   func(arch.Addr)
	traces *Traces
	lists
	ran     ranPages
	hashed  *[1 << hashBits]entryID
	lookups *[1 << 16]entryID // the heads of the chains
}

func newBlockTable(code *routines, guest *guestCode, room *tables, wake func(arch.Addr), traces *Traces) blockTable {
	return blockTable{
		routines: code, guest: guest, wake: wake, traces: traces, hashed: &room.hashed, lookups: &room.lookups,
		lists: lists{room.entries[:1], room.blocks[:1], room.links[:1]},
		ran:   ranPages{noted: map[arch.Addr]bool{}, detached: map[arch.Addr]bool{}},
	}
}

// lists are indexed by ids.
type lists struct {
	entries []entry
	blocks  []block
	links   []link
}

// fill overwrites the table's memory with translations, and returns the lists that go with that.
// It changes no field, so the stub can do other work meanwhile.
func (t *blockTable) fill(kept *Translations) lists {
	if len(t.entries) > 1 {
		clear(t.hashed[:])
		clear(t.lookups[:])
	}
	t.populate(tableAt, tableSize)
	table := t.memory[tableAt:][:tableSize]
	binary.LittleEndian.PutUint64(table, uint64(t.addr(t.indirectMiss)))
	for size := wordSize; size < tableSize; size *= 2 {
		copy(table[size:], table[:size])
	}
	t.write(blocksAt, kept.code)
	t.populate(missesAt, len(kept.entries)*missSize)
	l := lists{refill(t.entries, kept.entries), refill(t.blocks, kept.blocks), refill(t.links, kept.links)}
	for id := entryID(1); int(id) < len(l.entries); id++ {
		t.hash(id, &l.entries[id])
		t.emitMiss(id)
	}
	return l
}

// refill copies a list, which may lack even its element 0.
func refill[T any](list, from []T) []T {
	if len(from) == 0 {
		return list[:1]
	}
	if len(from) <= cap(list) {
		prefault(list[:len(from)])
	}
	return append(list[:0], from...)
}

// bucket keeps neighbours in the guest together, for the processor's caches.
func (t *blockTable) bucket(pc arch.Addr) *entryID {
	return &t.hashed[(pc>>1^pc>>(hashBits+1))%(1<<hashBits)]
}

func (t *blockTable) find(pc arch.Addr) entryID {
	t.wake(pc)
	t.use(pc)
	id := *t.bucket(pc)
	for id != 0 && t.entries[id].pc != pc {
		id = t.entries[id].next
	}
	return id
}

// blockAt returns the block that starts at pc, or none.
func (t *blockTable) blockAt(pc arch.Addr) blockID { return t.entries[t.find(pc)].block }

// eachBlockAt passes on the blocks that hold addr.
func (t *blockTable) eachBlockAt(addr arch.Addr, do func(blockID)) {
	if p := t.guest.pages[addr.PageDown()]; p != nil {
		for _, b := range p.blocks {
			if t.blocks[b].entry != 0 && t.blocks[b].guest.Contains(addr) {
				do(b)
			}
		}
	}
}

// entryAt returns the entry at pc. A new one leads to its miss.
func (t *blockTable) entryAt(pc arch.Addr) entryID {
	if id := t.find(pc); id != 0 {
		return id
	}
	id := entryID(len(t.entries))
	t.entries = append(t.entries, entry{pc: pc, body: id.miss()})
	t.hash(id, &t.entries[id])
	t.emitMiss(id)
	return id
}

func (t *blockTable) hash(id entryID, e *entry) {
	bucket := t.bucket(e.pc)
	e.next, *bucket = *bucket, id
}

// emitMiss writes `mov $id, Asked(%rip); jmp ask`. The assembler would take most of the time of fill.
func (t *blockTable) emitMiss(id entryID) {
	const ripRelative, storeEnd, jumpEnd = 5, 10, 15
	code := (*[missSize]byte)(t.memory[id.miss():])
	code[0], code[1], code[storeEnd] = byte(opStoreImmediate), ripRelative, opJmp
	binary.LittleEndian.PutUint32(code[2:], uint32(field(t.arena, &t.shared.Mailbox.Asked)-id.miss()-storeEnd))
	binary.LittleEndian.PutUint32(code[6:], uint32(id))
	binary.LittleEndian.PutUint32(code[storeEnd+1:], uint32(t.ask-id.miss()-jumpEnd))
}

// linkTo ends a branch instruction with the distance to a guest address, and reports whether that has a block.
func (t *blockTable) linkTo(pc arch.Addr) bool {
	id := t.entryAt(pc)
	e := &t.entries[id]
	t.links = append(t.links, link{t.rel32(e.body), blockID(len(t.blocks)), e.links})
	e.links = linkID(len(t.links) - 1)
	return e.block != 0
}

// relink makes every direct branch to e go to body.
func (t *blockTable) relink(e *entry, body offset) {
	e.body = body
	t.traces.relink(e.pc, body)
	for l := e.links; l != 0; l = t.links[l].next {
		t.retarget(t.links[l].site, body)
	}
}

// install makes a new block reachable.
func (t *blockTable) install(b block) {
	t.wake(b.guest.End - 1)
	id, e := blockID(len(t.blocks)), &t.entries[b.entry]
	t.blocks = append(t.blocks, b)
	e.block = id
	for addr := b.guest.Start.PageDown(); addr < b.guest.End; addr += amd64.PageSize {
		p := t.guest.pageAt(addr)
		if len(p.blocks) == cap(p.blocks) { // it may be shared with Translations
			p.blocks = slices.DeleteFunc(append(make([]blockID, 0, 2*len(p.blocks)+1), p.blocks...), func(old blockID) bool { return t.blocks[old].entry == 0 })
		}
		p.blocks = append(p.blocks, id)
	}
	t.relink(e, b.body)
}

// unlink makes a block unreachable.
func (t *blockTable) unlink(b blockID) {
	id := t.blocks[b].entry
	if id == 0 {
		return
	}
	e := &t.entries[id]
	t.use(e.pc)
	t.blocks[b].entry, e.block = 0, 0
	t.relink(e, id.miss())
	if e.lookup == 0 {
		return
	}
	before := t.lookupBefore(e.pc, id)
	t.setNextLookup(e.pc, before, e.nextLookup)
	e.lookup, e.nextLookup = 0, 0
}

// unlinkPage forgets a page of the guest's, and unlinks its blocks.
func (t *blockTable) unlinkPage(addr arch.Addr) {
	t.traces.forgetPage(addr)
	if t.ran.detached[addr] {
		t.use(addr)
	}
	for _, b := range t.guest.forget(addr) {
		t.unlink(b)
	}
}

// admitIndirect lets indirect branches reach a block that was translated for direct ones.
func (t *blockTable) admitIndirect(w wanted, id entryID) {
	if e := &t.entries[id]; w.indirect && e.lookup == 0 {
		t.emitLookup(e)
		t.jump(e.body)
		t.chain(id, w.depth == 0)
	}
}

func (t *blockTable) emitLookup(e *entry) { e.lookup, e.mismatch = t.lookup(e.pc, t.indirectMiss) }

// lookup emits what dispatch jumps to. It falls through if r10 is pc, and else goes on at next, by the branch at mismatch.
func (a *assembler) lookup(pc arch.Addr, next offset) (start, mismatch offset) {
	if hasFastLoop { // a match then takes no branch
		jump := a.here()
		mismatch, start = a.jump(next), jump+jumpSize
		a.subtractFromTarget(pc - 1)
		a.bytes(opLoop, byte(jump-(a.here()+2)))
	} else {
		start = a.here()
		a.subtractFromTarget(pc)
		match := a.forward(opJrcxz)
		mismatch = a.jump(next)
		a.land(match)
	}
	a.local(qword, opLoad, x86.RCX, a.spillSlot(x86.RCX))
	a.local(qword, opLoad, x86.R10, a.spillSlot(x86.R10))
	return start, mismatch
}

const jumpSize = 5

// hasFastLoop is true of AMD's processors. Intel's take seven steps for a loop instruction.
var hasFastLoop = amd64.Vendor() == "AuthenticAMD"

// subtractFromTarget leaves the difference in rcx, and the flags alone.
func (a *assembler) subtractFromTarget(pc arch.Addr) {
	if pc <= math.MaxInt32 {
		a.operand(qword, opLea, x86.RCX, at(x86.R10, -int32(pc)))
		return
	}
	a.constant(x86.RCX, -uint64(pc))
	a.operand(qword, opLea, x86.RCX, operand{x86.RCX, x86.R10, 1, 0})
}

// chainKept is chain for an entry of Translations, whose lookup most often leads to the right one already. That saves a page fault.
func (t *blockTable) chainKept(id entryID) {
	pc := t.entries[id].pc
	if t.lookups[uint16(pc)] == t.entries[id].nextLookup {
		t.setNextLookup(pc, 0, id)
	} else {
		t.chain(id, true)
	}
}

// chain lets indirect branches find an entry, before or after the others with the same low bits.
func (t *blockTable) chain(id entryID, first bool) {
	pc := t.entries[id].pc
	if first {
		t.setNextLookup(pc, id, t.lookups[uint16(pc)])
		t.setNextLookup(pc, 0, id)
	} else {
		t.setNextLookup(pc, t.lookupBefore(pc, 0), id)
	}
}

// lookupBefore returns the entry before id in the chain of pc: none if it is first, and the last if id is none.
func (t *blockTable) lookupBefore(pc arch.Addr, id entryID) (before entryID) {
	for next := t.lookups[uint16(pc)]; next != id; next = t.entries[next].nextLookup {
		before = next
	}
	return before
}

// setNextLookup makes next follow before in the chain of pc.
func (t *blockTable) setNextLookup(pc arch.Addr, before, next entryID) {
	to := t.indirectMiss
	if next != 0 {
		to = t.entries[next].lookup
	}
	if before == 0 {
		t.lookups[uint16(pc)] = next
		t.setTable(uint16(pc), to)
		return
	}
	t.entries[before].nextLookup = next
	t.retarget(t.entries[before].mismatch, to)
}

func (t *blockTable) setTable(low uint16, to offset) { t.setAddress(tableAt+8*offset(low), to) }

// missAt returns the pc map entry that stands for a thread which is in the midst of a miss, and gives it back its rcx.
func (t *blockTable) missAt(host *arch.Registers) (pcMapEntry, bool) {
	var id entryID
	switch pc := host.PC(); {
	case t.addr(entryID(1).miss()) <= pc && pc < t.addr(entryID(len(t.entries)).miss()):
		id = entryID((pc - t.addr(missesAt)) / missSize)
	case pc < t.addr(t.indirectMiss) || pc > t.addr(t.giveUp):
		return pcMapEntry{}, false
	case pc > t.addr(t.ask):
		host.Rcx = t.shared.Mailbox.Rcx
		fallthrough
	case pc == t.addr(t.ask):
		id = t.shared.Mailbox.Asked
	}
	if id == 0 {
		return pcMapEntry{pc: arch.Addr(host.R10), kind: exitIndirect, state: rcxSpilled | r10Spilled}, true
	}
	if int(id) >= len(t.entries) {
		return pcMapEntry{}, false
	}
	return pcMapEntry{pc: t.entries[id].pc, kind: exitDirect}, true
}
