//go:build amd64

package record

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// This file follows the changes to mappings that a call's arguments do not tell, by asking the kernel.

// kernelMappings returns the program's own mappings.
func (k *mappingTracker) kernelMappings() ([]procfs.Mapping, error) {
	maps, err := procfs.Maps(k.Current)
	return slices.DeleteFunc(maps, func(m procfs.Mapping) bool { return m.Overlaps(k.Cache.Range()) || m.Range == vsyscallPage }), err
}

func mappingAt(maps []procfs.Mapping, addr arch.Addr) procfs.Mapping {
	if i := slices.IndexFunc(maps, func(m procfs.Mapping) bool { return m.Contains(addr) }); i >= 0 {
		return maps[i]
	}
	return procfs.Mapping{}
}

// endBelow returns the end of the last mapping that lies wholly below addr.
func endBelow(maps []procfs.Mapping, addr arch.Addr) (end arch.Addr) {
	for _, m := range maps {
		if m.End <= addr {
			end = m.End
		}
	}
	return end
}

// mapsHugePages reports whether the call is an mmap of hugetlbfs.
func (k *mappingTracker) mapsHugePages(c *call) bool {
	if uint32(c.number) != unix.SYS_MMAP {
		return false
	}
	if c.args[3]&unix.MAP_ANONYMOUS != 0 {
		return c.args[3]&unix.MAP_HUGETLB != 0
	}
	const smallest = 2 << 20
	var fs unix.Statfs_t
	return c.result%smallest == 0 && unix.Statfs(fmt.Sprintf("/proc/%d/fd/%d", k.Current, int32(c.args[4])), &fs) == nil && fs.Type == unix.HUGETLBFS_MAGIC
}

// correct makes a change that a call's arguments tell into what the kernel has made of it.
func (k *mappingTracker) correct(c *call, change *space.Change) error {
	isNew := change.Op == space.Map && uint32(c.number) != unix.SYS_MREMAP
	huge := isNew && k.mapsHugePages(c)
	grows := isNew && uint32(c.number) == unix.SYS_MMAP && c.args[3]&unix.MAP_GROWSDOWN != 0
	mayExecute := k.impliesExec && (isNew || change.Op == space.Protect) && change.Len() > 0
	if change.Op == space.Move || change.Op == space.Discard {
		k.roundToHugePages(change)
	}
	if !huge && !grows && !mayExecute {
		return nil
	}
	maps, err := k.kernelMappings()
	found := mappingAt(maps, change.End-1)
	change.Prot |= uint16(found.Prot & unix.PROT_EXEC)
	switch {
	case huge:
		change.End, change.Flags = max(change.End, found.End), change.Flags|adviceFlags["ht"]
	case grows:
		change.Start, change.Flags = stackBottom(k.pid, change.Range, endBelow(maps, change.Start+1)), change.Flags|space.GrowsDown
		if found.Start < arch.Addr(c.result) { // it has merged with another
			change.Start = arch.Addr(c.result)
		}
	}
	return err
}

// roundToHugePages rounds the lengths of an mremap up, and that of an madvise down.
func (k *mappingTracker) roundToHugePages(change *space.Change) {
	if last, _ := k.Space.At(change.End - 1); !last.Has(space.Huge) {
		return
	}
	if change.Op == space.Discard {
		change.End = max(change.Start, change.End&^(pages.SizeAt(k.Current, change.End-1)-1))
		return
	}
	mask := pages.SizeAt(k.Current, change.To.Start) - 1
	change.End, change.To.End = (change.End+mask)&^mask, (change.To.End+mask)&^mask
}

// withRoom follows a change next to a mapping that grows down. The model has all of such a mapping's room.
func (k *mappingTracker) withRoom(record eventlog.Record, change space.Change) (eventlog.Record, error) {
	var grower space.Mapping
	switch change.Op {
	case space.Map:
		grower, _ = k.Space.At(change.Start - 1)
	case space.Move:
		grower, _ = k.Space.At(change.To.Start - 1)
	case space.Unmap:
		for m := range k.Space.Within(arch.Span(change.End, 2*stackGap)) {
			grower, _ = k.Space.At(m.Start)
			break
		}
	}
	if !grower.Has(space.GrowsDown) {
		return record, nil
	}
	maps, err := k.kernelMappings()
	exists := slices.ContainsFunc(maps, func(m procfs.Mapping) bool { return m.Overlaps(grower.Range) })
	switch {
	case err != nil:
		return record, err
	case !exists: // it is room that has been cut off
		return k.log.withChange(record, space.NewChange(space.Unmap, grower.Range)), nil
	case change.Op == space.Unmap && mappingAt(maps, grower.Start-1).Len() == 0:
		grower.Range = arch.Range{Start: stackBottom(k.pid, grower.Range, endBelow(maps, grower.Start)), End: grower.Start}
		return k.log.withChange(record, space.Change{Op: space.Map, Mapping: grower}), nil
	}
	return record, nil
}

// duplicate is mremap for a call that leaves its source mapped.
func (k *mappingTracker) duplicate(c *call) []space.Change {
	from, to := space.PageSpan(c.args[0], c.args[2]), space.PageSpan(c.result, c.args[2])
	if c.args[1] == 0 {
		m, _ := k.Space.At(from.Start)
		m.Range, m.Offset = to, m.Offset+uint64(from.Start-m.Start)
		m.File, m.Flags = space.NoFile, m.Flags|k.objects.of(m.Inode).flags(m)
		return []space.Change{{Op: space.Map, Mapping: m}}
	}
	changes := []space.Change{{Op: space.Move, Mapping: space.Mapping{Range: from}, To: to}}
	for m := range k.Space.Within(from) {
		changes = append(changes, space.Change{Op: space.Map, Mapping: m})
	}
	return changes
}

// processMadvise follows advice that the kernel takes only from a process about itself.
func (k *mappingTracker) processMadvise(c *call) (changes []space.Change, _ error) {
	const iovecSize = 16
	for i, left := uint64(0), c.result; i < c.args[2] && left > 0; i++ {
		iovec := arch.Addr(c.args[1] + i*iovecSize)
		size := min(left, k.Word(iovec+8))
		one, _ := k.madvise(&call{args: syscalls.Args{k.Word(iovec), size, c.args[3]}}) // cannot fail
		changes, left = append(changes, one...), left-size
	}
	return changes, nil
}

// withLayout adds whatever has happened to the mappings since a reference was made, as by a vfork child.
func (k *mappingTracker) withLayout(record eventlog.Record, r *reference) (eventlog.Record, error) {
	before := r.layout
	layout, err := readLayout(k.Current)
	if err != nil || slices.Equal(layout, before) {
		return record, err
	}
	r.layout = layout
	maps, err := k.kernelMappings()
	if err != nil {
		return record, err
	}
	advice, leased := pages.Advice(k.Current), sync.OnceValue(k.files.descriptors.leased)
	gone := k.Space.Clone()
	var changes []space.Change
	for _, found := range maps {
		gone.Apply(space.NewChange(space.Unmap, found.Range), 0)
		for _, piece := range changedPieces(found, before) {
			m := space.Mapping{Range: piece.Range, Offset: piece.Offset, Prot: uint16(piece.Prot)}
			for _, word := range advice[found.Start] {
				m.Flags |= adviceFlags[word]
			}
			old, _ := k.Space.At(m.Start)
			switch grown := m.Has(space.GrowsDown) && old.Has(space.GrowsDown); {
			case grown && old.Prot == m.Prot:
			case grown || piece.sameMemory:
				changes = append(changes, space.Change{Op: space.Protect, Mapping: space.Mapping{Range: m.Range, Prot: m.Prot}})
			default:
				m.Flags |= space.Dirtyable
				if known, err := k.describe(&m, found, leased); err != nil || !known {
					return record, cmp.Or[error](err, unrecordable(fmt.Sprintf("has come to map %q, which cannot be opened", found.Path)))
				}
				changes = append(changes, space.Change{Op: space.Map, Mapping: m})
			}
		}
	}
	for _, m := range gone.All() {
		if !m.Has(space.GrowsDown) {
			changes = append(changes, space.NewChange(space.Unmap, m.Range))
		}
	}
	for _, change := range changes {
		record, err = k.withWrittenPages(k.log.withViewsOf(k.log.withChange(record, change), change.Range), change)
		if err != nil {
			return record, err
		}
	}
	brk, err := k.Task.Syscall(k.Cache.SyscallAddr(), unix.SYS_BRK, 0)
	k.brk = arch.Addr(brk)
	return record, err
}

// withWrittenPages adds what a changed range holds, which it may have got while it had another protection.
func (k *mappingTracker) withWrittenPages(record eventlog.Record, change space.Change) (eventlog.Record, error) {
	if change.Op == space.Unmap || k.Space.HasAny(change.Range, space.ExternallyWritable) {
		return record, nil
	}
	written, err := pages.Find(k.Current, []arch.Range{change.Range}, pages.Anonymous)
	for _, run := range written {
		k.NoteWrite(run, k.NextVersion())
		pages.Read(k.Memory, run, func(addr arch.Addr, contents []byte) { record = record.With(eventlog.Memory, addr, contents) })
	}
	return record, err
}

// piece is a part of a mapping. With sameMemory, only its protection is new.
type piece struct {
	procfs.Mapping
	sameMemory bool
}

// changedPieces returns the parts of a mapping that an earlier layout does not have as they are.
func changedPieces(now procfs.Mapping, before []procfs.Mapping) (pieces []piece) {
	add := func(r arch.Range, sameMemory bool) {
		if r.Start < r.End {
			part := now
			part.Range, part.Offset = r, now.Offset+uint64(r.Start-now.Start)
			pieces = append(pieces, piece{part, sameMemory})
		}
	}
	next := now.Start
	for _, old := range before {
		sameFile := old.Device == now.Device && old.Inode == now.Inode && old.Shared == now.Shared
		samePlace := now.Inode == 0 || old.Offset-uint64(old.Start) == now.Offset-uint64(now.Start)
		isMainStack := old.Start == 0
		if !old.Overlaps(now.Range) || !sameFile || !samePlace || isMainStack {
			continue
		}
		common := old.Intersect(now.Range)
		add(arch.Range{Start: next, End: common.Start}, false)
		if old.Prot != now.Prot {
			add(common, true)
		}
		next = common.End
	}
	add(arch.Range{Start: next, End: now.End}, false)
	return pieces
}

// withDiscards adds the written pages that have been given back since a reference was made.
func (k *mappingTracker) withDiscards(record eventlog.Record, r *reference) (eventlog.Record, error) {
	if r.written == nil {
		return record, nil
	}
	var ranges []arch.Range
	for _, run := range r.written {
		for m := range k.Space.Within(run) {
			ranges = append(ranges, m.Range)
		}
	}
	left, err := pages.Populated(k.Current, ranges, pages.AnonymousOnly) // a read since has mapped the zero page
	if err != nil {
		return record, err
	}
	for _, run := range pages.Join(ranges).Without(left) {
		record = k.log.withChange(record, space.NewChange(space.Discard, run))
	}
	return record, nil
}
