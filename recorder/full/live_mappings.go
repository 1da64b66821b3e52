package full

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// prepareMapping keeps the program from being denied, or from damaging, the addresses that the cache has.
func (l *live) prepareMapping(c *call) error {
	aimed := space.PageSpan(c.args[0], c.args[1])
	switch c.number {
	case unix.SYS_BRK, unix.SYS_SHMAT, unix.SYS_SHMDT:
		return nil
	case unix.SYS_MMAP:
		if c.args[3]&(unix.MAP_FIXED|unix.MAP_FIXED_NOREPLACE) == 0 {
			return nil
		}
	case unix.SYS_MREMAP:
		if c.args[3]&unix.MREMAP_FIXED != 0 {
			aimed = space.PageSpan(c.args[4], c.args[2])
		}
	case unix.SYS_MADVISE:
		c.freesAnonymous = !l.Space.Any(aimed, func(m space.Mapping) bool { return m.File != space.NoFile || m.Has(space.Shared) })
	}
	if aimed.Overlaps(l.Cache.Range()) {
		return unrecordable(fmt.Sprintf("wants the addresses from %v, where the recorder keeps its code", l.Cache.Range().Start))
	}
	return nil
}

var mappingCalls = map[uint64]func(*live, *call) ([]space.Change, error){
	unix.SYS_MMAP:          (*live).mmapChanges,
	unix.SYS_MUNMAP:        (*live).munmapChanges,
	unix.SYS_MPROTECT:      (*live).mprotectChanges,
	unix.SYS_PKEY_MPROTECT: (*live).mprotectChanges,
	unix.SYS_MREMAP:        (*live).mremapChanges,
	unix.SYS_BRK:           (*live).brkChanges,
	unix.SYS_MADVISE:       (*live).madviseChanges,
	unix.SYS_SHMAT:         (*live).shmatChanges,
	unix.SYS_SHMDT:         (*live).shmdtChanges,
}

// withMappings adds what a call did to the mappings to a record, and to the model.
func (l *live) withMappings(record eventlog.Record, c *call) (eventlog.Record, error) {
	number, errno := uint64(uint32(c.number)), syscalls.Errno(c.result)
	// These two do what they can of a range that has holes.
	partly := errno == unix.ENOMEM && (number == unix.SYS_MADVISE || number == unix.SYS_MPROTECT)
	if errno != 0 && !partly {
		return record, nil
	}
	changes, err := mappingCalls[number](l, c)
	for _, change := range changes {
		record = l.withChange(record, change)
	}
	return record, err
}

func (l *live) withChange(record eventlog.Record, change space.Change) eventlog.Record {
	if change.Len() == 0 {
		return record
	}
	wasVolatile := l.Space.HasAny(change.Range, space.ExternallyWritable) || l.Space.HasAny(change.To, space.ExternallyWritable)
	l.markFilesUsed(slices.Collect(l.Space.Within(change.Range))...)
	l.ChangeMappings(change, l.NextVersion())
	record = record.With(eventlog.Mapping, 0, eventlog.Bytes(&change))
	if !wasVolatile && !change.Has(space.ExternallyWritable) || change.Op == space.Protect {
		return record
	}
	l.updateGuards()
	for _, r := range []arch.Range{change.Range, change.To} {
		l.shadow.Drop(r)
		record = l.withChangedPages(record, r)
	}
	return record
}

func (l *live) mmapChanges(c *call) ([]space.Change, error) {
	flags := c.args[3]
	m := space.Mapping{Range: space.PageSpan(c.result, c.args[1]), Prot: uint16(c.args[2] & space.ProtBits)}
	const typeBits, droppable = 0xf, 0x8
	switch {
	case flags&typeBits == droppable:
		return nil, unrecordable("has memory that the kernel may drop at any time (MAP_DROPPABLE)")
	case flags&typeBits != unix.MAP_PRIVATE:
		m.Flags |= space.Shared
	}
	if flags&(unix.MAP_HUGETLB|unix.MAP_GROWSDOWN) != 0 { // only the kernel knows its extent
		return nil, spoiled("mapped huge pages or a growing stack")
	}
	var err error
	if flags&unix.MAP_ANONYMOUS == 0 {
		m.Offset = c.args[5]
		err = l.describeFile(&m, fmt.Sprintf("/proc/%d/fd/%d", l.Current, int32(c.args[4])), l.writtenFiles)
	} else if m.Has(space.Shared) {
		m.Flags |= volatileFlags(m)
	}
	return []space.Change{{Op: space.Map, Mapping: m}}, err
}

func (l *live) munmapChanges(c *call) ([]space.Change, error) {
	return []space.Change{space.NewChange(space.Unmap, space.PageSpan(c.args[0], c.args[1]))}, nil
}

func (l *live) mprotectChanges(c *call) ([]space.Change, error) {
	r := space.PageSpan(c.args[0], c.args[1])
	change := space.NewChange(space.Protect, l.Space.MappedPrefix(r))
	if change.Prot = uint16(c.args[2] & space.ProtBits); c.result != 0 && change.Range == r {
		return nil, spoiled("ran out of mappings in the midst of mprotect")
	}
	if stack, ok := l.Space.At(r.Start); ok && c.args[2]&unix.PROT_GROWSDOWN != 0 {
		change.Start = stack.Start
	}
	return []space.Change{change}, nil
}

func (l *live) mremapChanges(c *call) ([]space.Change, error) {
	change := space.NewChange(space.Move, space.PageSpan(c.args[0], c.args[1]))
	change.To = space.PageSpan(c.result, c.args[2])
	changes := []space.Change{change}
	if m, _ := l.Space.At(change.Start); m.Has(space.ExternallyWritable) && change.To.Len() > maxKeptVolatile {
		changes = []space.Change{space.FlagChange(space.Flag, change.Range, space.Unknown), change}
	}
	return changes, nil
}

func (l *live) brkChanges(c *call) ([]space.Change, error) {
	old, now := l.heap.PageUp(), arch.Addr(c.result).PageUp()
	if l.heap = arch.Addr(c.result); now < old {
		return []space.Change{space.NewChange(space.Unmap, arch.Range{Start: now, End: old})}, nil
	}
	change := space.NewChange(space.Map, arch.Range{Start: old, End: now})
	change.Prot = unix.PROT_READ | unix.PROT_WRITE
	return []space.Change{change}, nil
}

var adviceChanges = map[uint64]space.Change{
	syscalls.GuardRemove: {Op: space.Unguard},
	unix.MADV_DONTFORK:   space.FlagChange(space.Flag, arch.Range{}, space.DontFork),
	unix.MADV_DOFORK:     space.FlagChange(space.Unflag, arch.Range{}, space.DontFork),
	unix.MADV_WIPEONFORK: space.FlagChange(space.Flag, arch.Range{}, space.WipeOnFork),
	unix.MADV_KEEPONFORK: space.FlagChange(space.Unflag, arch.Range{}, space.WipeOnFork),
}

func (l *live) madviseChanges(c *call) ([]space.Change, error) {
	change, ok := adviceChanges[uint64(uint32(c.args[2]))]
	if !ok {
		change.Op = space.Discard
	}
	change.Range = space.PageSpan(c.args[0], c.args[1])
	return []space.Change{change}, nil
}

func (l *live) shmatChanges(c *call) ([]space.Change, error) {
	maps, err := procfs.Maps(l.Current)
	for _, found := range maps {
		if found.Start == arch.Addr(c.result) {
			m := space.Mapping{Range: found.Range, Prot: uint16(found.Prot), Flags: space.Shared}
			m.Flags |= volatileFlags(m)
			return []space.Change{{Op: space.Map, Mapping: m}}, nil
		}
	}
	return nil, err
}

// shmdtChanges finds the shared memory that has gone.
func (l *live) shmdtChanges(*call) ([]space.Change, error) {
	maps, err := procfs.Maps(l.Current)
	remaining := new(space.Space)
	for _, m := range l.Space.All() {
		if m.Has(space.Shared) {
			remaining.Apply(space.Change{Op: space.Map, Mapping: m}, 0)
		}
	}
	for _, m := range maps {
		remaining.Apply(space.NewChange(space.Unmap, m.Range), 0)
	}
	var changes []space.Change
	for _, m := range remaining.All() {
		changes = append(changes, space.NewChange(space.Unmap, m.Range))
	}
	return changes, err
}
