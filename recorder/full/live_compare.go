package full

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// reference is a copy of the program from before a call whose effects nobody has described.
// Its clone is nil if none could be made.
type reference struct {
	clone *history.Clone
	maps  []procfs.Mapping
}

// maxComparedSpan is the most address space whose page tables are worth scanning.
const maxComparedSpan = 256 << 30

func (l *live) newReference() (*reference, error) {
	maps, err := procfs.Maps(l.Current)
	if err != nil {
		return nil, err
	}
	r := &reference{maps: maps}
	if c, err := l.history.Clones.ForkLive(l.Task, l.Space, nil); err == nil && c.Open() == nil {
		r.clone = c
	}
	return r, nil
}

func (r *reference) discard() { r.clone.Kill() }

// changedSince returns the memory that differs from the reference. A page that has been
// written is no longer shared with it, so only such pages are compared.
func (l *live) changedSince(r *reference, c *call) ([]arch.Range, error) {
	maps, err := procfs.Maps(l.Current)
	if err != nil {
		return nil, err
	}
	if !slices.Equal(layout(maps), layout(r.maps)) {
		return nil, spoiled(fmt.Sprintf("had its mappings changed during %v", c))
	}
	var ranges []arch.Range
	span := uint64(0)
	for _, m := range l.Space.All() {
		if m.Writable() && !m.Has(space.ExternallyWritable) {
			ranges, span = append(ranges, m.Range), span+m.Len()
		}
	}
	if r.clone == nil || r.clone.Dead || span > maxComparedSpan {
		return nil, spoiled(fmt.Sprintf("made %v, and its effects could not be found", c))
	}
	unshared, err := pages.Find(l.Current, ranges, pages.Unshared)
	var changed []arch.Range
	old := make([]byte, arch.PageSize)
	for _, run := range unshared {
		pages.Read(l.Memory, run, func(addr arch.Addr, now []byte) {
			if _, err := r.clone.Memory.Read(addr, old); err != nil || !bytes.Equal(old, now) {
				changed = append(changed, arch.Span(addr, arch.PageSize))
			}
		})
	}
	return changed, err
}

// layout leaves out of mappings what changes by itself: the growth of the stack.
func layout(maps []procfs.Mapping) []procfs.Mapping {
	maps = slices.Clone(maps)
	for i := range maps {
		if maps[i].Path == "[stack]" {
			maps[i].Start = 0
		}
		maps[i].Path = ""
	}
	return maps
}
