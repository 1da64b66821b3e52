//go:build amd64

package record

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// leftHalfDone returns what a call that has failed did to the mappings all the same. The kernel works
// through a range one mapping at a time, clears the way for a new one first, and undoes neither.
func (k *mappingTracker) leftHalfDone(c *call) ([]space.Change, error) {
	r := space.PageSpan(c.args[0], c.args[1])
	if r.Start != r.Start.PageDown() {
		return nil, nil
	}
	switch uint32(c.number) {
	case unix.SYS_MPROTECT, unix.SYS_PKEY_MPROTECT:
		return k.changedProtections(r)
	case unix.SYS_MADVISE:
		return k.takenAdvice(r, uint32(c.args[2]))
	case unix.SYS_MMAP:
		if c.args[3]&unix.MAP_FIXED != 0 {
			return k.vanished(r)
		}
	case unix.SYS_MREMAP:
		if c.args[3]&unix.MREMAP_FIXED != 0 {
			return k.partlyMoved(r, space.PageSpan(c.args[4], c.args[2]))
		}
	}
	return nil, nil
}

// modelled returns the parts of r that the model has mappings in.
func (k *mappingTracker) modelled(r arch.Range) []space.Mapping {
	if r.End <= r.Start {
		return nil
	}
	return slices.Collect(k.Space.Within(r))
}

// actual returns the kernel's mappings, as far as they lie in r, with only their protections.
func (k *mappingTracker) actual(r arch.Range) (*space.Space, error) {
	maps, err := procfs.Maps(k.Current)
	found := new(space.Space)
	for _, m := range maps {
		if m.Overlaps(r) {
			found.Apply(space.Change{Op: space.Map, Mapping: space.Mapping{Range: m.Intersect(r), Prot: uint16(m.Prot)}}, 0)
		}
	}
	return found, err
}

func (k *mappingTracker) changedProtections(r arch.Range) (changes []space.Change, err error) {
	before := k.modelled(r)
	if len(before) == 0 {
		return nil, nil
	}
	now, err := k.actual(r)
	for _, was := range before {
		for m := range now.Within(was.Range) {
			if m.Prot != was.Prot {
				change := space.NewChange(space.Protect, m.Range)
				change.Prot = m.Prot
				changes = append(changes, change)
			}
		}
	}
	return changes, err
}

// vanished unmaps what the kernel no longer has in r.
func (k *mappingTracker) vanished(r arch.Range) (changes []space.Change, err error) {
	before := k.modelled(r)
	if len(before) == 0 {
		return nil, nil
	}
	now, err := k.actual(r)
	for _, was := range before {
		if was.Has(space.GrowsDown) { // the model has all of its room
			continue
		}
		start := was.Start
		for m := range now.Within(was.Range) {
			changes = append(changes, space.NewChange(space.Unmap, arch.Range{Start: start, End: m.Start}))
			start = m.End
		}
		changes = append(changes, space.NewChange(space.Unmap, arch.Range{Start: start, End: was.End}))
	}
	return slices.DeleteFunc(changes, func(change space.Change) bool { return change.Len() == 0 }), err
}

// partlyMoved follows an mremap that has cleared its destination, cut its source short, or moved the first of several mappings.
func (k *mappingTracker) partlyMoved(from, to arch.Range) ([]space.Change, error) {
	changes, err := k.vanished(to)
	if err != nil {
		return nil, err
	}
	gone, err := k.vanished(from)
	for _, change := range gone {
		if from.Len() == to.Len() {
			change.Op, change.To = space.Move, arch.Span(change.Start-from.Start+to.Start, change.Len())
		}
		changes = append(changes, change)
	}
	return changes, err
}

// movedAroundHoles splits the move of a range that has holes. What lies opposite them stays.
func (k *mappingTracker) movedAroundHoles(whole space.Change) (changes []space.Change) {
	for m := range k.Space.Within(whole.Range) {
		part := space.NewChange(space.Move, m.Range)
		part.To = arch.Span(m.Start-whole.Start+whole.To.Start, m.Len())
		changes = append(changes, part)
	}
	return changes
}

func (k *mappingTracker) takenAdvice(r arch.Range, advice uint32) ([]space.Change, error) {
	before := k.modelled(r)
	if len(before) == 0 {
		return nil, nil
	}
	r = arch.Range{Start: before[0].Start, End: before[len(before)-1].End}
	switch change, keepsPages := adviceChanges[advice]; {
	case advice == syscalls.GuardRemove: // a replay has no use for guard pages
		return []space.Change{space.NewChange(space.Unguard, r)}, nil
	case keepsPages:
		return k.changedFlags(r, change)
	case advice == unix.MADV_FREE:
		k.freeAtOnce(before)
	}
	return k.discarded(before)
}

// changedFlags returns a change of flags for those of the kernel's mappings in r that have had it.
func (k *mappingTracker) changedFlags(r arch.Range, change space.Change) (changes []space.Change, err error) {
	maps, err := procfs.Maps(k.Current)
	advice := pages.Advice(k.Current)
	for _, m := range maps {
		has := slices.ContainsFunc(advice[m.Start], func(word string) bool { return adviceFlags[word] == change.Flags })
		if m.Overlaps(r) && has == (change.Op == space.Flag) {
			change.Range = m.Intersect(r)
			changes = append(changes, change)
		}
	}
	return changes, err
}

// freeAtOnce discards what MADV_FREE has left to the kernel's choice: the memory before the first mapping that it refused.
func (k *mappingTracker) freeAtOnce(mappings []space.Mapping) {
	for _, m := range mappings {
		if m.File != space.NoFile || m.Has(space.Shared) {
			return
		}
		if _, err := k.Task.Syscall(k.Cache.SyscallAddr(), unix.SYS_MADVISE, uint64(m.Start), m.Len(), unix.MADV_DONTNEED); err != nil {
			return
		}
	}
}

// discarded returns a Discard of the mappings, up to the first page that the program still has a copy of its own of.
func (k *mappingTracker) discarded(mappings []space.Mapping) (changes []space.Change, err error) {
	for _, m := range mappings {
		if !m.Has(space.Dirtyable) || m.Has(space.VDSO) {
			continue
		}
		kept, err := pages.Find(k.Current, []arch.Range{m.Range}, pages.Anonymous)
		if len(kept) > 0 {
			m.End = kept[0].Start
		}
		changes = append(changes, space.NewChange(space.Discard, m.Range))
		if len(kept) > 0 || err != nil {
			return changes, err
		}
	}
	return changes, nil
}
