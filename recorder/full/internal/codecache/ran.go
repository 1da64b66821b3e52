//go:build amd64

package codecache

import (
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// A recording says on which pages the program ran in each interval. At an interval's start every page is *detached*: its blocks
// stay, but no branch leads to them. So the first use of a page is a miss, which attaches it again and notes it.

// ranPages has every page on which code may have run since the last RestartRanPages.
type ranPages struct {
	noted, detached map[arch.Addr]bool
	last            arch.Addr // noted, or 0
}

// use comes before the page with pc can be run, or its blocks changed.
func (t *blockTable) use(pc arch.Addr) {
	r, page := &t.ran, pc.PageDown()
	if page == r.last && page != 0 {
		return
	}
	r.noted[page], r.last = true, page
	if r.detached[page] {
		t.attach(page)
	}
}

// eachStartingOn passes on the living blocks that start on a page.
func (t *blockTable) eachStartingOn(page arch.Addr, do func(*block, *entry)) {
	for _, id := range t.guest.pages[page].blocks {
		if b := &t.blocks[id]; b.entry != 0 && b.guest.Start >= page {
			do(b, &t.entries[b.entry])
		}
	}
}

func (t *blockTable) attach(page arch.Addr) {
	delete(t.ran.detached, page)
	t.eachStartingOn(page, func(b *block, e *entry) {
		t.relink(e, b.body)
		if e.lookup != 0 {
			t.chain(b.entry, true)
		}
	})
}

func (t *blockTable) attachAll() {
	for page := range t.ran.detached {
		t.use(page)
	}
}

// RanPages returns the addresses of the pages on which instructions may have run, in order.
func (c *Cache) RanPages() []arch.Addr { return slices.Sorted(maps.Keys(c.blocks.ran.noted)) }

// RestartRanPages forgets those. No thread may be in translated code.
func (c *Cache) RestartRanPages() {
	t := &c.blocks
	c.Traces.drop()
	for page := range t.ran.noted {
		if c.guest.pages[page] == nil {
			continue
		}
		t.ran.detached[page] = true
		t.eachStartingOn(page, func(b *block, e *entry) {
			t.relink(e, b.entry.miss())
			if e.lookup != 0 {
				t.setNextLookup(e.pc, 0, 0)
				e.nextLookup = 0
			}
		})
	}
	clear(t.ran.noted)
	t.ran.last = 0
}
