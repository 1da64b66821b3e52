//go:build amd64

package codecache

import (
	"cmp"
	"slices"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
)

// A cache can start with the Translations of an earlier process. Their modules are *dormant*: the code is in place,
// but nothing leads to it. The first use of one of its pages wakes a module, less the pages that have other bytes now.

// Variant is what sets apart translations of the same code.
type Variant struct {
	Checks              CheckLevel
	Unlimited, Profiled bool
}

// Shelf keeps one program's Translations for each Variant.
type Shelf interface {
	// Get returns nil if it has none.
	Get(Variant) *Translations
	// Put takes nil to forget them.
	Put(Variant, *Translations)
}

// reuse moves translations between a cache and its Shelf.
type reuse struct {
	shelf Shelf // or nil
	// began is what the cache began with, and emitted has the code since. The arena's cannot be trusted, since the program can write it.
	began   *Translations
	emitted []byte
	dormant map[arch.Addr]module // by page
	// shelved is how much of emitted the shelf has had.
	shelved int
}

// maxShelved is the most code that is kept for one program.
const maxShelved = 24 << 20

func (m mode) variant() Variant { return Variant{m.checks, m.unlimited, m.profiled} }

// isPlain reports whether translations have nothing in them that only one debugging session wants.
func (m mode) isPlain() bool {
	return m == mode{checks: m.checks, unlimited: m.unlimited, profiled: m.profiled}
}

// UseShelf makes a new cache start from what a shelf has, which another core fetches if one is free.
// Until finish has been called, no guest code may be looked up, fetched or run.
func (c *Cache) UseShelf(shelf Shelf) (finish func()) {
	stocked := sync.OnceValue(func() stock { return c.stock(shelf, mode{}) })
	go stocked()
	return func() { c.restart(stocked()) }
}

// mirror follows the emitting of code that has no breakpoint in it yet.
func (r *reuse) mirror(code []byte) {
	if r.began != nil {
		r.emitted = append(r.emitted, code[int(blocksAt)+len(r.began.code)+len(r.emitted):]...)
	}
}

func (r *reuse) isDormant(page arch.Addr) bool {
	_, dormant := r.dormant[page]
	return dormant
}

// stock is what the memory of a cache has been filled with.
type stock struct {
	mode  mode
	kept  *Translations // perhaps empty
	lists lists
	reuse reuse
}

// stock fills the cache's memory with the dormant modules of a shelf, which may be nil. It changes no field.
func (c *Cache) stock(shelf Shelf, m mode) stock {
	s := stock{mode: m, kept: new(Translations), reuse: reuse{shelf: shelf}}
	if shelf != nil && m.isPlain() {
		s.kept = cmp.Or(shelf.Get(m.variant()), s.kept)
		s.reuse.began, s.reuse.dormant = s.kept, make(map[arch.Addr]module, len(s.kept.pages))
	}
	for _, m := range s.kept.modules {
		for _, p := range s.kept.pagesOf(m) {
			s.reuse.dormant[p.addr] = m
		}
	}
	s.lists = c.blocks.fill(s.kept)
	return s
}

// wake wakes the module at pc, if that is dormant. It has only one chance.
func (c *Cache) wake(pc arch.Addr) {
	r := &c.reuse
	m, dormant := r.dormant[pc.PageDown()]
	if !dormant {
		return
	}
	pages := r.began.pagesOf(m)
	c.guest.sumPages(pages)
	for _, kept := range pages {
		delete(r.dormant, kept.addr)
		c.blocks.use(kept.addr)
		p := c.guest.pageAt(kept.addr)
		p.blocks = appendShared(p.blocks, r.began.blocksOf(kept))
		for _, id := range r.began.blocksOf(kept) {
			b := &c.blocks.blocks[id]
			c.ranX87 = c.ranX87 || b.hasX87
			if b.guest.Start >= kept.addr && c.blocks.entries[b.entry].lookup != 0 {
				c.blocks.chainKept(b.entry)
			}
		}
	}
	for _, kept := range pages {
		if p := c.guest.pageAt(kept.addr); p.kind != fixedCode || p.sum() != kept.sum {
			for _, id := range r.began.blocksOf(kept) {
				c.blocks.unlink(id)
			}
		}
	}
	c.Breakpoints.armAgain(arch.Range{Start: pages[0].addr, End: pages[len(pages)-1].addr + amd64.PageSize})
}

// appendShared saves a copy if list is empty. shared must be at its capacity.
func appendShared(list, shared []blockID) []blockID {
	if len(list) == 0 {
		return shared
	}
	return slices.Concat(list, shared)
}

// sumPages learns those of some pages that are fixed code, with few reads and without keeping their bytes.
func (g *guestCode) sumPages(pages []keptPage) {
	const mostAtOnce = 16
	buffer := make([]byte, mostAtOnce*amd64.PageSize)
	for len(pages) > 0 {
		start, count := pages[0].addr, 1
		for count < min(len(pages), mostAtOnce) && pages[count].addr == start+arch.Addr(count*amd64.PageSize) {
			count++
		}
		pages = pages[count:]
		size, _ := g.memory.Read(start, buffer[:count*amd64.PageSize]) // the rest is read page by page
		for data := range slices.Chunk(buffer[:size&^(amd64.PageSize-1)], amd64.PageSize) {
			if g.pages[start] == nil && g.kindOf(start) == fixedCode {
				g.pages[start] = &page{addr: start, kind: fixedCode, summed: new(sumOf(data))}
			}
			start += amd64.PageSize
		}
	}
}

// Shelve gives the translations to the shelf, if enough of them are new. No thread may be waiting for one.
func (c *Cache) Shelve() {
	const leastNew, leastShare = 4 << 10, 64
	r := &c.reuse
	if r.began == nil {
		return
	}
	size, added := len(r.began.code)+len(r.emitted), len(r.emitted)-r.shelved
	if added < max(leastNew, size/leastShare) || size > maxShelved {
		return
	}
	r.shelved = len(r.emitted)
	c.blocks.attachAll()
	kept := c.snapshot()
	if len(kept.onPages) < len(kept.blocks)/2 { // the rest is of code that has changed, so the next process starts afresh
		kept = nil
	}
	r.shelf.Put(c.translator.mode.variant(), kept)
}
