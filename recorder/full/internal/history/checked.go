//go:build amd64

package history

import (
	"slices"
	"sort"

	"github.com/backstep-dev/backstep/recorder"
)

// Checked is the part of a history that has been replayed, and found to end as the program did.
// Its spans are sorted and apart.
type Checked []span

// span has the positions after from, up to and including to.
type span struct{ from, to recorder.Position }

// firstReaching returns the index of the first span that ends at or after p.
func (c Checked) firstReaching(p recorder.Position) int {
	return sort.Search(len(c), func(i int) bool { return !c[i].to.Before(p) })
}

// Has reports whether the way to p has been checked.
func (c Checked) Has(p recorder.Position) bool {
	i := c.firstReaching(p)
	return i < len(c) && c[i].from.Before(p)
}

// Reach returns how far on from p everything has been checked. That may be p itself.
func (c Checked) Reach(p recorder.Position) recorder.Position {
	if i := c.firstReaching(p); i < len(c) && !p.Before(c[i].from) {
		return c[i].to
	}
	return p
}

// Add notes that the positions after from, up to and including to, have been checked.
func (c *Checked) Add(from, to recorder.Position) {
	first := c.firstReaching(from)
	joined, end := span{from, to}, first
	for ; end < len(*c) && !to.Before((*c)[end].from); end++ {
		if old := (*c)[end]; old.from.Before(joined.from) {
			joined.from = old.from
		}
		if old := (*c)[end]; joined.to.Before(old.to) {
			joined.to = old.to
		}
	}
	*c = slices.Replace(*c, first, end, joined)
}
