//go:build amd64

// Package digest sums up a process's memory and vector registers, and finds where another process differs.
//
// A Digest is taken of the recorded process, or of a checkpoint, and compared with a replay at the
// same position. It has a sum for each page that is populated. Anonymous memory that it does not
// list holds zeros, so the comparison covers the pages of both sides. Memory that others can write is left out.
package digest

import (
	"cmp"
	"crypto/subtle"
	"errors"
	"hash/crc32"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Digest is a process's state at one position. The zero value has only zeros.
type Digest struct {
	// Skipped are the pages of which it says nothing.
	Skipped pages.Runs
	Threads []Thread
	pages   []pageSum
	// parity is the XOR of all pages. If one alone differs, it tells which bytes.
	parity pages.Page
	// Original, unless nil, returns what a page of the digest's holds, or nil.
	Original func(arch.Addr) []byte
}

type pageSum struct {
	addr arch.Addr
	sum  uint32
}

// Process is a stopped process.
type Process struct {
	TID    ptrace.TID
	Memory *ptrace.Memory
	Space  *space.Space
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func sum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// Covers reports whether a replay is meant to have a mapping's contents, byte for byte.
func Covers(m space.Mapping) bool {
	return !m.Has(space.ExternallyWritable | space.Unknown | space.VDSO)
}

func (p Process) ranges(wanted func(space.Mapping) bool) (ranges []arch.Range) {
	for m := range p.Space.Within(arch.Range{End: ^arch.Addr(0)}) {
		if Covers(m) && wanted(m) {
			ranges = append(ranges, m.Range)
		}
	}
	return ranges
}

// Populated returns the process's pages that a digest can have.
func (p Process) Populated(backing pages.Backing) (pages.Runs, error) {
	return pages.Populated(p.TID, p.ranges(func(space.Mapping) bool { return true }), backing)
}

const batch = 32 * amd64.PageSize

var batches = sync.Pool{New: func() any { return new([batch]byte) }}

// read yields each page of runs, with nil for one that cannot be read. The slice is reused.
// process_vm_readv would be faster, but it gives the process its own copy of each page that it shares with a fork.
func (p Process) read(runs pages.Runs, use func(arch.Addr, []byte)) error {
	buffer := batches.Get().(*[batch]byte)
	defer batches.Put(buffer)
	for _, r := range runs {
		for addr := r.Start; addr < r.End; {
			n, err := p.Memory.Read(addr, buffer[:min(uint64(r.End-addr), batch)])
			if errors.Is(err, unix.ESRCH) {
				return err
			}
			for page := range slices.Chunk(buffer[:n-n%amd64.PageSize], amd64.PageSize) {
				use(addr, page)
				addr += amd64.PageSize
			}
			if err != nil {
				use(addr, nil)
				addr += amd64.PageSize
			}
		}
	}
	return nil
}

// Page returns the contents of one, or nil.
func (p Process) Page(addr arch.Addr) []byte {
	contents := make([]byte, amd64.PageSize)
	if _, err := p.Memory.Read(addr, contents); err != nil {
		return nil
	}
	return contents
}

// AddPages adds those of a process's pages in runs that are not Skipped.
func (d *Digest) AddPages(p Process, runs pages.Runs) error {
	var unreadable []arch.Range
	err := p.read(runs.Without(d.Skipped), func(addr arch.Addr, contents []byte) {
		if contents == nil {
			unreadable = append(unreadable, arch.Span(addr, amd64.PageSize))
		} else {
			d.AddPage(addr, contents)
		}
	})
	d.Skip(unreadable...)
	return err
}

// AddPage adds a page that the digest does not have yet.
func (d *Digest) AddPage(addr arch.Addr, contents []byte) {
	d.pages = append(d.pages, pageSum{addr, sum(contents)})
	subtle.XORBytes(d.parity[:], d.parity[:], contents)
}

// Skip leaves out the pages that ranges touch.
func (d *Digest) Skip(ranges ...arch.Range) {
	var whole []arch.Range
	for _, r := range ranges {
		if r.Start < r.End && r.End <= userSpaceEnd {
			whole = append(whole, arch.Range{Start: r.Start.PageDown(), End: r.End.PageUp()})
		}
	}
	d.Skipped = pages.Join(d.Skipped, whole)
}

// Blank returns a digest that any state matches.
func Blank() *Digest {
	d := new(Digest)
	d.Skip(arch.Range{End: userSpaceEnd})
	return d
}

// runs sorts the pages, and returns their addresses.
func (d *Digest) runs() (runs pages.Runs) {
	slices.SortFunc(d.pages, func(a, b pageSum) int { return cmp.Compare(a.addr, b.addr) })
	for _, page := range d.pages {
		if last := len(runs) - 1; last >= 0 && runs[last].End == page.addr {
			runs[last].End += amd64.PageSize
		} else {
			runs = append(runs, arch.Span(page.addr, amd64.PageSize))
		}
	}
	return runs
}
