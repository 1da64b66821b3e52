//go:build amd64

package record

import (
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// reference is a copy of the program from before a call whose effects nobody has described.
type reference struct {
	clone  *history.Clone // nil if none could be made
	layout []procfs.Mapping
	// written are the pages that no file backs, and copies has those of them that the clone does not.
	written []arch.Range
	copies  pages.Set
	// stale says that other tasks have run since, so that a page which is as it was may have changed twice.
	stale bool
}

// maxComparedSpan is the most address space whose page tables are worth scanning.
const maxComparedSpan = 256 << 30

func newReference(a *addressSpace) (*reference, error) {
	layout, err := readLayout(a.Current)
	if err != nil {
		return nil, err
	}
	r := &reference{layout: layout}
	if c, err := a.history.Clones.ForkLive(a.Task, a.Space, nil, nil); err == nil && c.Open() == nil {
		r.clone = c
	}
	return r, r.copyUnforked(a)
}

// discard ends a reference, which may be nil.
func (r *reference) discard() {
	if r != nil {
		r.clone.Kill()
	}
}

// changes returns the memory that the call c has made differ from the reference.
func (r *reference) changes(a *addressSpace, c *call) ([]arch.Range, error) {
	var ranges []arch.Range
	span := uint64(0)
	for _, m := range a.Space.All() {
		if (m.Writable() || m.Has(space.Dirtyable)) && !m.Has(space.ExternallyWritable) {
			ranges = append(ranges, m.Range)
			span += m.Len()
		}
	}
	if r.copies == nil || r.clone != nil && r.clone.Dead || span > maxComparedSpan {
		return nil, historyBreak(fmt.Sprintf("made %v, and its effects could not be found", c))
	}
	suspects, err := r.suspects(a.Current, ranges, c)
	var changed []arch.Range
	old := make([]byte, amd64.PageSize)
	for _, run := range suspects {
		pages.Read(a.Memory, run, func(addr arch.Addr, now []byte) {
			if !r.holds(addr, now, old) {
				changed = append(changed, arch.Span(addr, amd64.PageSize))
			}
		})
	}
	return changed, err
}

// suspects returns the pages in ranges that are worth comparing. One that has been written is no longer
// shared with the reference. But a vfork child that forks shares it again, so a small program is compared whole.
func (r *reference) suspects(tid ptrace.TID, ranges []arch.Range, c *call) ([]arch.Range, error) {
	if c.birth.child != 0 && !r.stale && r.isSmall() {
		return pages.Populated(tid, ranges, pages.AnonymousOnly)
	}
	return pages.Find(tid, ranges, pages.Unshared)
}

// readLayout returns a process's mappings without what changes by itself: the growth of the stack, and names.
func readLayout(tid ptrace.TID) ([]procfs.Mapping, error) {
	maps, err := procfs.Maps(tid)
	for i := range maps {
		if maps[i].Path == "[stack]" {
			maps[i].Start = 0
		}
		maps[i].Path = ""
	}
	return maps, err
}
