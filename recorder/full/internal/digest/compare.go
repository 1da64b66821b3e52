//go:build amd64

package digest

import (
	"crypto/subtle"
	"iter"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Difference is where a process's memory is not as a digest says.
type Difference struct {
	// First is the lowest byte that differs, or its whole page if the byte cannot be told.
	First arch.Range
	// Pages counts those that differ.
	Pages int
}

// CompareMemory returns how a process's memory differs, or nil.
func (d *Digest) CompareMemory(p Process) (*Difference, error) {
	listed := d.runs()
	found, err := d.compareListed(p, listed)
	if err != nil {
		return nil, err
	}
	// The recording kernel may have been unable to look into a huge mapping.
	zeroFilled := func(m space.Mapping) bool { return m.File == space.NoFile && m.Len() <= pages.MaxWalked }
	populated, err := pages.Populated(p.TID, p.ranges(zeroFilled), pages.AnonymousOnly)
	if err != nil {
		return nil, err
	}
	var zeros pages.Page
	err = p.read(populated.Without(listed).Without(d.Skipped), func(addr arch.Addr, contents []byte) {
		if contents != nil && pages.Page(contents) != zeros {
			found.add(firstSet(addr, contents))
		}
	})
	if err != nil || found.Pages == 0 {
		return nil, err
	}
	return &found, nil
}

func (d *Digest) compareListed(p Process, listed pages.Runs) (found Difference, _ error) {
	var zeros, first pages.Page
	var firstSum uint32
	wanted, residue := d.pages, d.parity
	err := p.read(listed, func(addr arch.Addr, contents []byte) {
		if contents == nil {
			contents = zeros[:]
		}
		subtle.XORBytes(residue[:], residue[:], contents)
		if sum(contents) != wanted[0].sum {
			if found.Pages == 0 {
				first, firstSum = pages.Page(contents), wanted[0].sum
			}
			found.add(arch.Span(addr, uint64(len(contents))))
		}
		wanted = wanted[1:]
	})
	if found.Pages == 0 {
		return found, err
	}
	guesses := partsOf(residue)
	if d.Original != nil {
		var exact pages.Page
		subtle.XORBytes(exact[:], first[:], d.Original(found.First.Start))
		guesses = slices.Values([]pages.Page{exact})
	}
	if offset, ok := mend(first, firstSum, guesses); ok {
		found.First = arch.Span(found.First.Start+arch.Addr(offset), 1)
	}
	return found, err
}

// mend returns the offset of the first wrong byte in a page, if the XOR with one of guesses gives that the right sum.
func mend(page pages.Page, right uint32, guesses iter.Seq[pages.Page]) (offset int, ok bool) {
	for guess := range guesses {
		var mended pages.Page
		subtle.XORBytes(mended[:], page[:], guess[:])
		if sum(mended[:]) == right {
			return slices.IndexFunc(guess[:], isSet), true
		}
	}
	return 0, false
}

// partsOf yields the XOR of the differences in several pages, and then each stretch of it that
// zeros or a page's edge set off. One is a single page's, unless the differences are at the same offsets.
func partsOf(residue pages.Page) iter.Seq[pages.Page] {
	const mostEdges = 64
	edges := []int{0}
	for i := 1; i < len(residue) && len(edges) < mostEdges; i++ {
		if residue[i-1] == 0 && residue[i] != 0 {
			edges = append(edges, i)
		}
	}
	edges = append(edges, len(residue))
	return func(yield func(pages.Page) bool) {
		for i, start := range edges {
			for _, end := range slices.Backward(edges[i+1:]) {
				var part pages.Page
				copy(part[start:], residue[start:end])
				if !yield(part) {
					return
				}
			}
		}
	}
}

func isSet(b byte) bool { return b != 0 }

func (d *Difference) add(r arch.Range) {
	if d.Pages == 0 || r.Start < d.First.Start {
		d.First = r
	}
	d.Pages++
}

// firstSet returns the first byte of a page at addr that is not zero.
func firstSet(addr arch.Addr, contents []byte) arch.Range {
	return arch.Span(addr+arch.Addr(slices.IndexFunc(contents, isSet)), 1)
}
