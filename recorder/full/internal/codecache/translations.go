//go:build amd64

package codecache

import (
	"crypto/sha256"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
)

// A cache can start with the translations of an earlier process. Those are *dormant*: their code is in
// place, but nothing leads to it. The first miss in a guest page wakes its blocks, if it has the same bytes.

// Translations are the blocks of a cache, apart from any process. They never change.
type Translations struct {
	code    []byte  // from blocksAt on, with every link leading to its miss
	entries []entry // with no blocks
	blocks  []block // all unlinked
	links   []link
	pcs     []pcMapEntry
	pages   []dormantPage
	dormant []dormantBlock
	sites   []arch.Addr
}

type pageSum [sha256.Size]byte

// dormantPage is a guest page, and the range of its dormant blocks.
type dormantPage struct {
	addr       arch.Addr
	sum        pageSum
	first, end uint32
}

// dormantBlock has what an entry is to get when its block wakes.
type dormantBlock struct {
	id                     blockID
	entry                  entryID
	body, lookup, mismatch offset
}

// Shelf keeps one program's Translations for each level of checks.
type Shelf interface {
	// Get returns nil if it has none.
	Get(CheckLevel) *Translations
	// Put takes nil to forget them.
	Put(CheckLevel, *Translations)
}

// reuse moves translations between a cache and its Shelf.
type reuse struct {
	shelf Shelf // or nil
	// began is what the cache began with, and emitted has the code since. The arena's cannot be trusted, since the program can write it.
	began   *Translations
	emitted []byte
	dormant map[arch.Addr]dormantPage
	// shelved is how much of emitted the shelf has had.
	shelved int
}

// maxShelved is the most code that is kept for one program.
const maxShelved = 24 << 20

// isPlain reports whether translations have nothing in them that only one debugging session wants.
func (m mode) isPlain() bool { return m == mode{checks: m.checks} }

// UseShelf makes the cache start from what a shelf has. Nothing may have been translated yet.
func (c *Cache) UseShelf(shelf Shelf) { c.reuse.shelf = shelf }

// mirror follows the emitting of code that has no breakpoint in it yet.
func (r *reuse) mirror(code []byte) {
	if r.began != nil {
		r.emitted = append(r.emitted, code[int(blocksAt)+len(r.began.code)+len(r.emitted):]...)
	}
}

// restock fills a cache that has just been flushed with dormant blocks.
func (c *Cache) restock() {
	r, t := &c.reuse, &c.blocks
	*r = reuse{shelf: r.shelf}
	if r.shelf == nil || !c.translator.mode.isPlain() {
		return
	}
	r.began = r.shelf.Get(c.translator.mode.checks)
	if r.began == nil {
		r.began = new(Translations)
		return
	}
	t.code = append(t.code, r.began.code...)
	t.blocks, t.links = append(t.blocks[:0], r.began.blocks...), append(t.links[:0], r.began.links...)
	for _, e := range r.began.entries[1:] {
		t.entries[t.addEntry(e.pc)].links = e.links
	}
	c.earlier = r.began.pcs
	r.dormant = make(map[arch.Addr]dormantPage, len(r.began.pages))
	for _, p := range r.began.pages {
		r.dormant[p.addr] = p
	}
	for _, site := range r.began.sites {
		c.Loads.sites[site] = true
	}
}

// wake links the dormant blocks of the page at pc, if it is still the same. It has only one chance.
func (c *Cache) wake(pc arch.Addr) {
	r, t := &c.reuse, &c.blocks
	dormant, found := r.dormant[pc.PageDown()]
	if !found || c.guest.pageAt(pc).kind == notCode {
		return
	}
	delete(r.dormant, dormant.addr)
	if p := c.guest.pageAt(pc); p.kind != fixedCode || p.sum() != dormant.sum || c.Breakpoints.probesIn(p.addr) {
		return
	}
	for _, d := range r.began.dormant[dormant.first:dormant.end] {
		b, e := &t.blocks[d.id], &t.entries[d.entry]
		b.entry = d.entry
		c.ranX87 = c.ranX87 || b.hasX87
		c.Breakpoints.patchBlock(*b)
		t.link(d.id, d.body)
		if d.lookup != 0 {
			e.lookup, e.mismatch = d.lookup, d.mismatch
			t.chain(d.entry, true)
		}
	}
}

// Shelve gives the translations to the shelf, if enough of them are new. No thread may be waiting for one.
func (c *Cache) Shelve() {
	const leastNew, leastShare = 16 << 10, 16
	r := &c.reuse
	if r.began == nil {
		return
	}
	size, added := len(r.began.code)+len(r.emitted), len(r.emitted)-r.shelved
	if added < max(leastNew, size/leastShare) || size > maxShelved {
		return
	}
	r.shelved = len(r.emitted)
	kept := c.snapshot()
	if len(kept.dormant) < len(kept.blocks)/2 { // the rest is of code that has changed, so the next process starts afresh
		kept = nil
	}
	r.shelf.Put(c.translator.mode.checks, kept)
}

func (c *Cache) snapshot() *Translations {
	r, t := &c.reuse, &c.blocks
	kept := &Translations{
		code: slices.Concat(r.began.code, r.emitted), entries: make([]entry, len(t.entries)), blocks: slices.Clone(t.blocks),
		links: slices.Clone(t.links), pcs: slices.Concat(c.earlier, c.entries),
	}
	if c.translator.mode.checks != CheckNothing {
		kept.sites = slices.Collect(maps.Keys(c.Loads.sites))
	}
	code := assembler{code: kept.code}
	for id, e := range t.entries {
		kept.entries[id] = entry{pc: e.pc, links: e.links}
		for l := e.links; l != 0; l = t.links[l].next {
			code.retarget(t.links[l].site-blocksAt, entryID(id).miss()-blocksAt)
		}
	}
	for id := range kept.blocks {
		kept.blocks[id].entry = 0
	}
	for _, p := range r.dormant {
		kept.addPage(p.addr, p.sum, r.began.dormant[p.first:p.end])
	}
	for _, p := range c.guest.pages {
		if _, dormant := r.dormant[p.addr]; !dormant && p.kind == fixedCode {
			kept.addPage(p.addr, p.sum(), t.reusable(p))
		}
	}
	return kept
}

// reusable returns those of a page's blocks that depend on nothing but its bytes.
func (t *blockTable) reusable(p *page) (blocks []dormantBlock) {
	for _, id := range p.blocks {
		b := &t.blocks[id]
		if b.entry != 0 && !b.special && p.addr <= b.guest.Start && b.guest.End <= p.addr+amd64.PageSize {
			e := &t.entries[b.entry]
			blocks = append(blocks, dormantBlock{id, b.entry, e.body, e.lookup, e.mismatch})
		}
	}
	return blocks
}

func (t *Translations) addPage(addr arch.Addr, sum pageSum, blocks []dormantBlock) {
	if first := len(t.dormant); len(blocks) > 0 {
		t.dormant = append(t.dormant, blocks...)
		t.pages = append(t.pages, dormantPage{addr, sum, uint32(first), uint32(len(t.dormant))})
	}
}
