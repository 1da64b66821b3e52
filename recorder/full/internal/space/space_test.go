//go:build amd64

package space_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

const (
	readOnly   = unix.PROT_READ
	readWrite  = unix.PROT_READ | unix.PROT_WRITE
	executable = unix.PROT_READ | unix.PROT_EXEC
)

// pages returns the addresses of the pages from first up to end.
func pages(first, end int) arch.Range {
	return arch.Range{Start: arch.Addr(first) * amd64.PageSize, End: arch.Addr(end) * amd64.PageSize}
}

func ofFile(r arch.Range, prot uint16, file space.FileID, page uint64) space.Mapping {
	return space.Mapping{Range: r, Prot: prot, File: file, Offset: page * amd64.PageSize}
}

func mapped(m space.Mapping) space.Change { return space.Change{Op: space.Map, Mapping: m} }

func protected(r arch.Range, prot uint16) space.Change {
	return space.Change{Op: space.Protect, Mapping: space.Mapping{Range: r, Prot: prot}}
}

func TestMappingsSplitAndMerge(t *testing.T) {
	library := ofFile(pages(10, 20), readOnly, 1, 100)
	written := ofFile(pages(12, 14), readOnly, 1, 102)
	written.Flags = space.Dirtyable
	for name, c := range map[string]struct {
		changes []space.Change
		want    []space.Mapping
	}{
		"a hole keeps the offsets on both sides": {
			[]space.Change{{Op: space.Unmap, Mapping: space.Mapping{Range: pages(12, 14)}}},
			[]space.Mapping{ofFile(pages(10, 12), readOnly, 1, 100), ofFile(pages(14, 20), readOnly, 1, 104)},
		},
		"a protection that is undone leaves one mapping": {
			[]space.Change{protected(pages(12, 14), executable), protected(pages(12, 14), readOnly)},
			[]space.Mapping{library},
		},
		"pages that have been writable stay apart": {
			[]space.Change{protected(pages(12, 14), readWrite), protected(pages(12, 14), readOnly)},
			[]space.Mapping{ofFile(pages(10, 12), readOnly, 1, 100), written, ofFile(pages(14, 20), readOnly, 1, 104)},
		},
		"the next pages of a file join it": {
			[]space.Change{mapped(ofFile(pages(20, 22), readOnly, 1, 110))},
			[]space.Mapping{ofFile(pages(10, 22), readOnly, 1, 100)},
		},
		"other pages of a file do not": {
			[]space.Change{mapped(ofFile(pages(20, 22), readOnly, 1, 0))},
			[]space.Mapping{library, ofFile(pages(20, 22), readOnly, 1, 0)},
		},
		"a move that grows takes more of the file": {
			[]space.Change{{Op: space.Move, Mapping: space.Mapping{Range: pages(18, 20)}, To: pages(30, 35)}},
			[]space.Mapping{ofFile(pages(10, 18), readOnly, 1, 100), ofFile(pages(30, 35), readOnly, 1, 108)},
		},
	} {
		var s space.Space
		s.Apply(mapped(library), 1)
		for _, change := range c.changes {
			s.Apply(change, 2)
		}
		if !slices.Equal(s.All(), c.want) {
			t.Errorf("%s: got %+v, want %+v", name, s.All(), c.want)
		}
	}
}

const modelPages = 48

// model is an address space with one entry for each page. That of an unmapped page is zero.
type model [modelPages]space.Mapping

func pageNumbers(r arch.Range) (first, end int) {
	return int(r.Start / amd64.PageSize), int(r.End / amd64.PageSize)
}

func (m *model) within(r arch.Range) []space.Mapping {
	first, end := pageNumbers(r)
	return m[first:end]
}

// pageOf returns the nth page of a mapping, as it is once it stands at page number at.
func pageOf(m space.Mapping, n, at int) space.Mapping {
	m.Range = pages(at, at+1)
	m.Offset += uint64(n) * amd64.PageSize
	if m.File == space.NoFile {
		m.Offset = 0 // it means nothing
	}
	return m
}

// expand returns the model of some mappings.
func expand(mappings []space.Mapping) (m model) {
	for _, mapping := range mappings {
		first, end := pageNumbers(mapping.Range)
		for at := first; at < end; at++ {
			m[at] = pageOf(mapping, at-first, at)
		}
	}
	return m
}

func (m *model) apply(c space.Change) {
	if c.Op == space.Move {
		source := slices.Clone(m.within(c.Range))
		clear(m.within(c.Range))
		first, end := pageNumbers(c.To)
		for n := range end - first {
			from := min(n, len(source)-1)
			m[first+n] = pageOf(source[from], n-from, first+n)
		}
		return
	}
	first, end := pageNumbers(c.Range)
	for at := first; at < end; at++ {
		page := &m[at]
		switch {
		case c.Op == space.Map:
			*page = pageOf(c.Mapping, at-first, at)
		case c.Op == space.Unmap || page.Len() == 0:
			*page = space.Mapping{}
		case c.Op == space.Protect:
			page.Prot = c.Prot
		case c.Op == space.Flag:
			page.Flags |= c.Flags
		case c.Op == space.Unflag:
			page.Flags &^= c.Flags
		}
		if page.Writable() {
			page.Flags |= space.Dirtyable
		}
	}
}

func isHole(page space.Mapping) bool { return page.Len() == 0 }

func randomRange(random *rand.Rand) arch.Range {
	first := random.IntN(modelPages)
	return pages(first, min(first+1+random.IntN(12), modelPages))
}

// randomChange returns one that the kernel could make to m.
func randomChange(random *rand.Rand, m *model) space.Change {
	ops := []space.Op{space.Map, space.Map, space.Unmap, space.Protect, space.Move, space.Discard, space.Flag, space.Unflag}
	prots := []uint16{unix.PROT_NONE, readOnly, readWrite, executable}
	c := space.Change{Op: ops[random.IntN(len(ops))]}
	c.Range = randomRange(random)
	switch c.Op {
	case space.Map:
		c.Prot = prots[random.IntN(len(prots))]
		c.File = space.FileID(random.IntN(3))
		c.Offset = uint64(c.Start) + random.Uint64N(2)*amd64.PageSize // so that neighbours often continue each other
	case space.Protect:
		c.Prot = prots[random.IntN(len(prots))]
	case space.Flag, space.Unflag:
		c.Flags = space.DontFork << random.IntN(2)
	case space.Move:
		c.To = randomRange(random)
		if slices.ContainsFunc(m.within(c.Range), isHole) {
			return randomChange(random, m)
		}
	}
	return c
}

func TestRandomChangesAgreeWithAModelOfPages(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var s space.Space
		var m model
		for version := space.Version(1); version <= 200; version++ {
			change := randomChange(random, &m)
			touchesCode := change.Executable() ||
				slices.ContainsFunc(m.within(change.Range), space.Mapping.Executable) ||
				slices.ContainsFunc(m.within(change.To), space.Mapping.Executable)
			before, modelBefore := s.Clone(), m
			wantCode := s.Code
			if touchesCode {
				wantCode = version
			}

			m.apply(change)
			if got := s.Apply(change, version); got != touchesCode || s.Code != wantCode {
				t.Errorf("Apply returned %v and left version %d, want %v and %d", got, s.Code, touchesCode, wantCode)
			}
			if expand(s.All()) != m {
				t.Errorf("the pages differ from the model's: %+v", m)
			}
			if expand(before.All()) != modelBefore {
				t.Error("a clone has changed with its original")
			}
			checkSortedAndMerged(t, s.All())
			checkQueries(t, &s, &m, randomRange(random))
			if t.Failed() {
				t.Fatalf("seed %d: %+v\nturned %+v\ninto %+v", seed, change, before.All(), s.All())
			}
		}
	}
}

func checkSortedAndMerged(t *testing.T, mappings []space.Mapping) {
	t.Helper()
	for i, m := range mappings {
		if m.Start >= m.End {
			t.Errorf("mapping %d is empty", i)
		}
		if i == 0 {
			continue
		}
		previous := mappings[i-1]
		if previous.End > m.Start {
			t.Errorf("mapping %d begins before the end of the one before", i)
		}
		first, end := pageNumbers(previous.Range)
		if previous.End == m.Start && pageOf(previous, end-first, end) == pageOf(m, 0, end) {
			t.Errorf("mapping %d continues the one before", i)
		}
	}
}

func checkQueries(t *testing.T, s *space.Space, m *model, r arch.Range) {
	t.Helper()
	want := m.within(r)
	if expand(slices.Collect(s.Within(r))) != expand(want) {
		t.Errorf("Within(%v) differs from the model", r)
	}
	prefix := r
	if hole := slices.IndexFunc(want, isHole); hole >= 0 {
		prefix = arch.Span(r.Start, uint64(hole)*amd64.PageSize)
	}
	if got := s.MappedPrefix(r); got != prefix {
		t.Errorf("MappedPrefix(%v) = %v, want %v", r, got, prefix)
	}
	flagged := slices.ContainsFunc(want, func(page space.Mapping) bool { return page.Has(space.DontFork) })
	if got := s.HasAny(r, space.DontFork); got != flagged {
		t.Errorf("HasAny(%v) = %v", r, got)
	}
	lastByte := r.Start + amd64.PageSize - 1
	if got, ok := s.At(lastByte); ok == isHole(want[0]) || ok != got.Contains(lastByte) {
		t.Errorf("At(%v) = %+v, %v", lastByte, got, ok)
	}
}
