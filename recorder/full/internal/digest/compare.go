//go:build amd64

package digest

import (
	"crypto/subtle"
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
	subtle.XORBytes(first[:], first[:], residue[:])
	if found.Pages > 0 && sum(first[:]) == firstSum { // the residue mends the page, so it is that page's alone
		found.First = firstSet(found.First.Start, residue[:])
	}
	return found, err
}

func (d *Difference) add(r arch.Range) {
	if d.Pages == 0 || r.Start < d.First.Start {
		d.First = r
	}
	d.Pages++
}

// firstSet returns the first byte of a page at addr that is not zero.
func firstSet(addr arch.Addr, contents []byte) arch.Range {
	return arch.Span(addr+arch.Addr(slices.IndexFunc(contents, func(b byte) bool { return b != 0 })), 1)
}
