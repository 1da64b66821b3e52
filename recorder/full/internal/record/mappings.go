//go:build amd64

package record

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/aio"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// mappingTracker keeps the Machine's model of the mappings equal to the kernel's. It reads them
// from /proc where a history begins, and from then on follows the calls that change them.
type mappingTracker struct {
	*addressSpace
	log      *eventWriter
	files    *fileTracker
	unmapped *fileReleaser
	brk      arch.Addr
	complete bool // as load has found it
}

// load builds the model from what the kernel says. It reports whether files and
// written pages tell all of the memory, as an image needs.
func (k *mappingTracker) load() (complete bool, err error) {
	maps, err := procfs.Maps(k.Current)
	if err != nil {
		return false, err
	}
	advice := pages.Advice(k.Current)
	k.files.descriptors.scan()
	k.mapped.count(k.Space, -1, cpu.Everything)
	k.Space, k.shadow = &space.Space{Code: k.NextVersion()}, newShadow(&k.Cache.Loads)
	leased := sync.OnceValue(k.files.descriptors.leased)
	complete = true
	var below space.Mapping
	var foundBelow procfs.Mapping
	for _, found := range maps {
		if found.Overlaps(k.Cache.Range()) || found.Path == "[vsyscall]" {
			continue
		}
		m := space.Mapping{Range: found.Range, Offset: found.Offset, Prot: uint16(found.Prot), Flags: space.Dirtyable}
		for _, word := range advice[found.Start] {
			m.Flags |= adviceFlags[word]
		}
		if m.Has(space.GrowsDown) {
			m.Start = stackBottom(k.pid, m.Range, below.End)
		}
		if below.File != space.NoFile && k.objects.byInode[below.Inode] == nil && arePrivateViews(found, foundBelow) {
			k.files.describeLike(&m, below)
		} else {
			known, err := k.describe(&m, found, leased)
			if err != nil {
				return false, err
			}
			complete = complete && known
		}
		below, foundBelow = m, found
		k.Space.Apply(space.Change{Op: space.Map, Mapping: m}, k.NextVersion())
	}
	k.mapped.count(k.Space, 1, cpu.Everything)
	k.objects.indexAll(k.Space)
	for _, o := range k.objects.byInode {
		for _, view := range o.views {
			for _, change := range o.corrections(view) {
				k.Space.Apply(change, k.NextVersion())
			}
		}
	}
	k.objects.indexAll(k.Space)
	k.unmapped.releaseUnmapped()
	k.updateChecks()
	brk, err := k.Task.Syscall(k.Cache.SyscallAddr(), unix.SYS_BRK, 0)
	k.brk = arch.Addr(brk)
	return complete, err
}

// arePrivateViews reports whether two mappings are private ones of the same file, as the segments of a library are.
func arePrivateViews(a, b procfs.Mapping) bool {
	return !a.Shared && !b.Shared && a.Device == b.Device && a.Inode == b.Inode && a.Path == b.Path
}

// adviceFlags translates the VmFlags of /proc/PID/smaps.
var adviceFlags = map[string]space.Flags{"dc": space.DontFork, "wf": space.WipeOnFork, "gd": space.GrowsDown, "ht": space.Huge | space.Unforked}

// stackGap is what the kernel keeps free below a mapping that grows down.
const stackGap = 1 << 20

// stackBottom returns how far down a stack can grow, towards a mapping that ends at below.
func stackBottom(pid ptrace.TID, stack arch.Range, below arch.Addr) arch.Addr {
	const roomiest = 1 << 30
	limit := unix.Rlimit{Max: roomiest}
	_ = unix.Prlimit(int(pid), unix.RLIMIT_STACK, nil, &limit) // else the roomiest
	size := min(arch.Addr(min(limit.Max, roomiest)).PageDown(), stack.End)
	return min(stack.Start, max(stack.End-size, below+stackGap))
}

// describe completes a mapping that was there before recording, and reports whether its file is known.
func (k *mappingTracker) describe(m *space.Mapping, found procfs.Mapping, leased func() map[space.Inode]int) (bool, error) {
	if found.Shared {
		m.Flags |= space.Shared
	}
	switch {
	case found.Path == "[vdso]":
		m.Flags |= space.VDSO
	case strings.HasPrefix(found.Path, "[vvar"): // only the vDSO reads it
		m.Flags = space.Unknown
	case aio.IsRing(found):
		return false, errAsynchronous
	case found.Path == "/anon_hugepage (deleted)" && !found.Shared:
	case found.Inode != 0 || found.Shared:
		for _, path := range []string{
			fmt.Sprintf("/proc/%d/map_files/%x-%x", k.Current, uint64(found.Start), uint64(found.End)),
			fmt.Sprintf("/proc/%d/root%s", k.Current, found.Path),
			fmt.Sprintf("/proc/%d/exe", k.Current),
		} {
			var stat unix.Stat_t
			if unix.Stat(path, &stat) != nil || stat.Ino != found.Inode {
				continue
			}
			fd := noDescriptor
			if !space.IsSystemFile(found.Path) {
				if holder, has := leased()[space.InodeOf(&stat)]; has { // an open of ours would break the lease
					fd = holder
				}
			}
			if err := k.files.describe(m, path, fd); err == nil || errors.As(err, new(unrecordable)) {
				return true, err
			}
		}
		known := k.objects.byInode[space.Inode{Device: found.Device, Number: found.Inode}] != nil
		if known || found.Shared && (m.Writable() || !space.IsSystemFile(found.Path)) {
			return true, k.files.describeMemory(m, true)
		}
		return false, nil
	}
	return true, nil
}

// unmaps returns the addresses whose mappings a call may end or move.
func (k *mappingTracker) unmaps(c *call) []arch.Range {
	switch aimed := space.PageSpan(c.args[0], c.args[1]); {
	case c.number == unix.SYS_MREMAP && c.args[3]&unix.MREMAP_FIXED != 0:
		return []arch.Range{aimed, space.PageSpan(c.args[4], c.args[2])}
	case c.number == unix.SYS_MUNMAP, c.number == unix.SYS_MREMAP, c.number == unix.SYS_MMAP && c.args[3]&unix.MAP_FIXED != 0:
		return []arch.Range{aimed}
	case c.number == unix.SYS_SHMDT:
		m, _ := k.Space.At(aimed.Start)
		return []arch.Range{m.Range}
	}
	return nil
}

// prepare keeps a call from being denied, or from damaging, the addresses that the code cache has.
func (k *mappingTracker) prepare(c *call) error {
	aimed := space.PageSpan(c.args[0], c.args[1])
	switch c.number {
	case unix.SYS_BRK, unix.SYS_SHMAT, unix.SYS_SHMDT, unix.SYS_PROCESS_MADVISE:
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
		c.advisesAnonymous = !k.Space.Any(aimed, func(m space.Mapping) bool { return m.File != space.NoFile || m.Has(space.Shared) })
	}
	if aimed.Overlaps(k.Cache.Range()) {
		return unrecordable(fmt.Sprintf("wants the addresses from %v, where the recorder keeps its code", k.Cache.Range().Start))
	}
	return nil
}

// withChanges adds what a call did to the mappings to a record, and to the model.
func (k *mappingTracker) withChanges(record eventlog.Record, c *call) (eventlog.Record, error) {
	number, errno := uint32(c.number), syscalls.Errno(c.result)
	find := mappingCalls[number]
	if errno != 0 {
		find = (*mappingTracker).leftHalfDone
	}
	changes, err := find(k, c)
	for _, change := range changes {
		if err == nil {
			err = k.correct(c, &change)
		}
		record = k.log.withViewsOf(k.log.withChange(record, change), change.Range, change.To)
		if err == nil {
			record, err = k.withRoom(record, change)
		}
	}
	return record, err
}

// mappingCalls has a row for each call of the kind syscalls.Maps, which tells what it has done.
var mappingCalls = map[uint32]func(*mappingTracker, *call) ([]space.Change, error){
	unix.SYS_MMAP:          (*mappingTracker).mmap,
	unix.SYS_MUNMAP:        (*mappingTracker).munmap,
	unix.SYS_MPROTECT:      (*mappingTracker).mprotect,
	unix.SYS_PKEY_MPROTECT: (*mappingTracker).mprotect,
	unix.SYS_MREMAP:        (*mappingTracker).mremap,
	unix.SYS_BRK:           (*mappingTracker).moveBreak,
	unix.SYS_MADVISE:       (*mappingTracker).madvise,
	unix.SYS_SHMAT:         (*mappingTracker).shmat,
	unix.SYS_SHMDT:         (*mappingTracker).shmdt,

	unix.SYS_PROCESS_MADVISE: (*mappingTracker).processMadvise,
}

func (k *mappingTracker) mmap(c *call) ([]space.Change, error) {
	flags := c.args[3]
	m := space.Mapping{Range: space.PageSpan(c.result, c.args[1]), Prot: uint16(c.args[2] & space.ProtBits)}
	const typeBits, droppable = 0xf, 0x8
	switch {
	case flags&typeBits == droppable:
		return nil, unrecordable("has memory that the kernel may drop at any time (MAP_DROPPABLE)")
	case flags&typeBits != unix.MAP_PRIVATE:
		m.Flags |= space.Shared
	}
	var err error
	if flags&unix.MAP_ANONYMOUS == 0 {
		m.Offset = c.args[5]
		fd := int(int32(c.args[4]))
		err = k.files.describe(&m, fmt.Sprintf("/proc/%d/fd/%d", k.Current, fd), fd)
	} else if m.Has(space.Shared) {
		err = k.files.describeMemory(&m, false)
		k.objects.of(m.Inode).closed = err == nil
	}
	if external := m.Flags & (space.ExternallyWritable | space.Exposed); external != 0 && m.File != space.NoFile { // replay fills it in first
		m.Flags &^= external
		return []space.Change{{Op: space.Map, Mapping: m}, space.FlagChange(space.Flag, m.Range, external)}, err
	}
	return []space.Change{{Op: space.Map, Mapping: m}}, err
}

func (k *mappingTracker) munmap(c *call) ([]space.Change, error) {
	return []space.Change{space.NewChange(space.Unmap, space.PageSpan(c.args[0], c.args[1]))}, nil
}

func (k *mappingTracker) mprotect(c *call) ([]space.Change, error) {
	r := space.PageSpan(c.args[0], c.args[1])
	change := space.NewChange(space.Protect, k.Space.MappedPrefix(r))
	change.Prot = uint16(c.args[2] & space.ProtBits)
	if stack, ok := k.Space.At(r.Start); ok && c.args[2]&unix.PROT_GROWSDOWN != 0 {
		change.Start = stack.Start
	}
	return []space.Change{change}, nil
}

func (k *mappingTracker) mremap(c *call) ([]space.Change, error) {
	if c.args[1] == 0 || c.args[3]&unix.MREMAP_DONTUNMAP != 0 {
		return k.duplicate(c), nil
	}
	change := space.NewChange(space.Move, space.PageSpan(c.args[0], c.args[1]))
	change.To = space.PageSpan(c.result, c.args[2])
	if change.Start != change.To.Start && change.Len() == change.To.Len() && k.Space.MappedPrefix(change.Range) != change.Range {
		return k.movedAroundHoles(change), nil
	}
	if m, _ := k.Space.At(change.Start); m.Has(space.ExternallyWritable) && change.To.Len() > maxKeptExternal { // until its flags are corrected
		return []space.Change{space.FlagChange(space.Flag, change.Range, space.Unknown), change}, nil
	}
	return []space.Change{change}, nil
}

func (k *mappingTracker) moveBreak(c *call) ([]space.Change, error) {
	old, now := k.brk.PageUp(), arch.Addr(c.result).PageUp()
	k.brk = arch.Addr(c.result)
	if now < old {
		return []space.Change{space.NewChange(space.Unmap, arch.Range{Start: now, End: old})}, nil
	}
	m := space.Mapping{Range: arch.Range{Start: old, End: now}, Prot: unix.PROT_READ | unix.PROT_WRITE}
	return []space.Change{{Op: space.Map, Mapping: m}}, nil
}

// adviceChanges lists the advice that reaches the mappingTracker and does not discard pages.
var adviceChanges = map[uint32]space.Change{
	syscalls.GuardRemove: {Op: space.Unguard},
	unix.MADV_DONTFORK:   space.FlagChange(space.Flag, arch.Range{}, space.DontFork),
	unix.MADV_DOFORK:     space.FlagChange(space.Unflag, arch.Range{}, space.DontFork),
	unix.MADV_WIPEONFORK: space.FlagChange(space.Flag, arch.Range{}, space.WipeOnFork),
	unix.MADV_KEEPONFORK: space.FlagChange(space.Unflag, arch.Range{}, space.WipeOnFork),
}

func (k *mappingTracker) madvise(c *call) ([]space.Change, error) {
	change, ok := adviceChanges[uint32(c.args[2])]
	if !ok {
		change.Op = space.Discard
	}
	change.Range = space.PageSpan(c.args[0], c.args[1])
	return []space.Change{change}, nil
}

func (k *mappingTracker) shmat(c *call) ([]space.Change, error) {
	found, err := procfs.MappingAt(k.Current, arch.Addr(c.result))
	if err != nil {
		return nil, err
	}
	m := space.Mapping{Range: found.Range, Prot: uint16(found.Prot), Flags: space.Shared}
	err = k.files.describeMemory(&m, !k.files.descriptors.isPrivate(segmentInode(c.args[0])))
	return []space.Change{{Op: space.Map, Mapping: m}}, err
}

// shmdt finds the shared memory that has gone.
func (k *mappingTracker) shmdt(*call) ([]space.Change, error) {
	maps, err := procfs.Maps(k.Current)
	missing := k.Space.Clone()
	for _, m := range maps {
		missing.Apply(space.NewChange(space.Unmap, m.Range), 0)
	}
	var changes []space.Change
	for _, m := range missing.All() {
		if m.Has(space.Shared) {
			changes = append(changes, space.NewChange(space.Unmap, m.Range))
		}
	}
	return changes, err
}
