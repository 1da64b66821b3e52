//go:build amd64

package pages

import (
	"cmp"
	"slices"
	"sort"

	"github.com/backstep-dev/backstep/arch"
)

// Runs is a set of addresses, as ranges that are sorted and apart.
type Runs []arch.Range

// Join returns the addresses that are in any of lists.
func Join(lists ...[]arch.Range) (joined Runs) {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b arch.Range) int { return cmp.Compare(a.Start, b.Start) })
	for _, r := range all {
		joined = joined.extend(r)
	}
	return joined
}

// extend adds a range that starts no earlier than the last.
func (rs Runs) extend(r arch.Range) Runs {
	switch last := len(rs) - 1; {
	case r.End <= r.Start:
	case last >= 0 && r.Start <= rs[last].End:
		rs[last].End = max(rs[last].End, r.End)
	default:
		rs = append(rs, r)
	}
	return rs
}

// Len returns how many addresses there are.
func (rs Runs) Len() (sum uint64) {
	for _, r := range rs {
		sum += r.Len()
	}
	return sum
}

// Overlaps reports whether any address of r is among them.
func (rs Runs) Overlaps(r arch.Range) bool {
	i := sort.Search(len(rs), func(i int) bool { return rs[i].End > r.Start })
	return i < len(rs) && rs[i].Overlaps(r)
}

// Without returns the addresses that are not in others.
func (rs Runs) Without(others Runs) (rest Runs) {
	for _, r := range rs {
		for len(others) > 0 && others[0].End <= r.Start {
			others = others[1:]
		}
		for _, hole := range others {
			if hole.Start >= r.End {
				break
			}
			rest = rest.extend(arch.Range{Start: r.Start, End: hole.Start})
			r.Start = hole.End
		}
		rest = rest.extend(r)
	}
	return rest
}

// Within returns the addresses that are also in others.
func (rs Runs) Within(others Runs) Runs { return rs.Without(rs.Without(others)) }
