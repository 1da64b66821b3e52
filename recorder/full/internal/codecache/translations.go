//go:build amd64

package codecache

import (
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
)

// Translations are the blocks of a cache, apart from any process. They never change.
//
// Their blocks are linked, but only within a *module*: the pages of one mapping. No indirect branch leads to any.
type Translations struct {
	code    []byte // from blocksAt on
	entries []entry
	blocks  []block
	links   []link
	pcs     []byte // as in packedPCs
	modules []module
	pages   []keptPage
	onPages []blockID
	sites   []arch.Addr
}

// pageSum is only ever compared with that of the same page in another process, so 64 bits are plenty.
type pageSum uint64

func sumOf(page []byte) pageSum { return pageSum(xxhash.Sum64(page)) }

// module is a range of the pages, which are sorted by address within it.
type module struct{ first, end uint32 }

// keptPage is a guest page, and the range of onPages that has its blocks.
type keptPage struct {
	addr       arch.Addr
	sum        pageSum
	first, end uint32
}

func (t *Translations) pagesOf(m module) []keptPage { return t.pages[m.first:m.end] }

func (t *Translations) blocksOf(p keptPage) []blockID { return t.onPages[p.first:p.end:p.end] }

// snapshotter makes Translations of a cache's present tables.
type snapshotter struct {
	*Translations
	// modules of blocks and of pages count from 1. A block without one is not kept.
	blockModules []uint32
	pageModules  map[arch.Addr]uint32
}

func (c *Cache) snapshot() *Translations {
	r, t := &c.reuse, &c.blocks
	s := snapshotter{
		Translations: &Translations{
			code: slices.Concat(r.began.code, r.emitted), entries: slices.Clone(t.entries), blocks: slices.Clone(t.blocks),
			links: slices.Clone(t.links), onPages: make([]blockID, 0, len(t.blocks)),
		},
		blockModules: make([]uint32, len(t.blocks)), pageModules: map[arch.Addr]uint32{},
	}
	s.pcs = c.pack(s.blocks)
	if c.translator.mode.checks != CheckNothing {
		s.sites = slices.Collect(maps.Keys(c.Loads.sites))
	}
	for _, m := range r.began.modules {
		if pages := r.began.pagesOf(m); r.isDormant(pages[0].addr) {
			s.beginModule()
			for _, p := range pages {
				s.addPage(p.addr, p.sum, r.began.blocksOf(p))
			}
		}
	}
	var mapping arch.Range
	for _, addr := range slices.Sorted(maps.Keys(c.guest.pages)) {
		p := c.guest.pages[addr]
		if p.kind != fixedCode || len(p.blocks) == 0 || r.isDormant(addr) {
			continue
		}
		if !mapping.Contains(addr) {
			m, _ := c.guest.mappings.At(addr)
			mapping = m.Range
			s.beginModule()
		}
		s.addPage(addr, p.sum(), p.blocks)
	}
	s.dropDependents()
	s.relink()
	s.chain(c.indirectMiss)
	return s.Translations
}

func (s *snapshotter) beginModule() {
	s.modules = append(s.modules, module{uint32(len(s.pages)), uint32(len(s.pages))})
}

func (s *snapshotter) addPage(addr arch.Addr, sum pageSum, blocks []blockID) {
	first, number := len(s.onPages), uint32(len(s.modules))
	for _, id := range blocks {
		if b := &s.blocks[id]; b.entry != 0 && !b.special {
			s.onPages = append(s.onPages, id)
			if b.guest.Start >= addr {
				s.blockModules[id] = number
			}
		}
	}
	s.pages = append(s.pages, keptPage{addr, sum, uint32(first), uint32(len(s.onPages))})
	s.modules[number-1].end++
	s.pageModules[addr] = number
}

// dropDependents leaves out the blocks that run on into another module, or branch directly to one.
func (s *snapshotter) dropDependents() {
	for id := range s.blocks {
		guest := s.blocks[id].guest
		if guest.End > guest.Start.PageDown()+amd64.PageSize && s.pageModules[guest.End.PageDown()] != s.blockModules[id] {
			s.blockModules[id] = 0
		}
	}
	for _, e := range s.entries {
		for l := e.links; l != 0 && s.blockModules[e.block] != 0; l = s.links[l].next {
			if from := s.links[l].from; s.blockModules[from] != s.blockModules[e.block] {
				s.blockModules[from] = 0
			}
		}
	}
}

// relink unlinks the blocks that are not kept, and gives the code the links that the tables have.
func (s *snapshotter) relink() {
	for id := range s.blocks {
		if s.blockModules[id] == 0 {
			s.blocks[id].entry = 0
		}
	}
	code := assembler{code: s.code}
	for id := range s.entries {
		e := &s.entries[id]
		e.nextLookup = 0
		if s.blockModules[e.block] == 0 {
			*e = entry{pc: e.pc, links: e.links, body: entryID(id).miss()}
		}
		for l := e.links; l != 0; l = s.links[l].next {
			code.retarget(s.links[l].site-blocksAt, e.body-blocksAt)
		}
	}
}

// chain links each module's lookups as waking it would, if it were the only one.
func (s *snapshotter) chain(indirectMiss offset) {
	code, heads := assembler{code: s.code}, new([1 << 16]entryID)
	for _, p := range s.pages {
		for _, id := range s.blocksOf(p) {
			b := s.blocks[id]
			e := &s.entries[b.entry]
			if b.guest.Start < p.addr || e.lookup == 0 {
				continue
			}
			head, next := &heads[uint16(e.pc)], indirectMiss
			if other := s.entries[*head]; s.blockModules[other.block] == s.blockModules[id] {
				e.nextLookup, next = *head, other.lookup
			}
			code.retarget(e.mismatch-blocksAt, next-blocksAt)
			*head = b.entry
		}
	}
}
