//go:build amd64

package replay

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// mapper shapes a clone's address space. Files and shared memory become private anonymous
// memory with the same bytes, so that replay neither reads nor writes anything outside.
type mapper struct {
	history *history.History
	clone   *history.Clone   // open
	cache   *codecache.Cache // that the clone has mapped
}

// newMapper opens a clone, or else kills it.
func newMapper(h *history.History, c *history.Clone) (*mapper, error) {
	return &mapper{h, c, h.Clones.Arena.Cache}, c.Open()
}

// forkMapper returns that of a new copy of a clone.
func forkMapper(h *history.History, of *history.Clone) (*mapper, error) {
	copied, err := h.Clones.ForkSibling(of, h.Clones.Arena.Cache)
	if err != nil {
		return nil, err
	}
	return newMapper(h, copied)
}

func (m *mapper) inject(requests ...codecache.Request) error {
	_, err := m.clone.Inject(m.cache, requests)
	return errors.Join(err, cpu.Failure(requests...))
}

// create maps each mapping anew, with its file's contents.
func (m *mapper) create(mappings ...space.Mapping) error {
	var requests []codecache.Request
	for _, mapping := range mappings {
		flags := uint64(unix.MAP_FIXED | unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE)
		if mapping.Has(space.GrowsDown) {
			flags |= unix.MAP_GROWSDOWN
		}
		requests = append(requests, cpu.Request(unix.SYS_MMAP, uint64(mapping.Start), mapping.Len(), uint64(mapping.Prot), flags))
	}
	if err := m.inject(requests...); err != nil {
		return fmt.Errorf("map memory for replay: %w", err)
	}
	return m.fill(mappings...)
}

// fill copies in what the mappings have of their files.
func (m *mapper) fill(mappings ...space.Mapping) error {
	for _, mapping := range mappings {
		if mapping.File == space.NoFile || mapping.Has(space.ExternallyWritable) {
			continue
		}
		if err := m.history.Files.Get(mapping.File).Contents(mapping.Offset, mapping.Len(), func(at uint64, data []byte) error {
			return m.clone.Memory.Write(mapping.Start+arch.Addr(at), data)
		}); err != nil {
			return err
		}
	}
	return nil
}

// rebuild makes those of a checkpoint's mappings that it picks, from files and saved pages.
// It also gives the remapped ones their pages back.
func (m *mapper) rebuild(c *history.Checkpoint, pick func(space.Mapping) bool) error {
	var picked []space.Mapping
	for _, mapping := range c.Mappings.All() {
		if pick(mapping) {
			picked = append(picked, mapping)
		}
	}
	if len(picked) > 0 {
		if err := m.create(picked...); err != nil {
			return err
		}
	}
	for addr, page := range c.Pages {
		if mapping, _ := c.Mappings.At(addr); pick(mapping) || slices.Contains(c.Remapped, mapping.Range) {
			if err := m.clone.Memory.Write(addr, page[:]); err != nil {
				return err
			}
		}
	}
	return nil
}

// apply makes a logged change. The model, before, is not yet changed.
func (m *mapper) apply(change space.Change, before *space.Space) error {
	start, size := uint64(change.Start), change.Len()
	switch change.Op {
	case space.Map:
		return m.create(change.Mapping)
	case space.Unmap:
		return m.inject(cpu.Request(unix.SYS_MUNMAP, start, size))
	case space.Protect:
		return m.protect(change, before)
	case space.Move:
		return m.move(change, before)
	case space.Unguard:
		return m.advise(change.Range, syscalls.GuardRemove)
	case space.Discard:
		if err := m.advise(change.Range, unix.MADV_DONTNEED); err != nil {
			return err
		}
		return m.fill(slices.Collect(before.Within(change.Range))...)
	}
	return nil
}

// advise allows for holes in r, which fail the call but do not stop it.
func (m *mapper) advise(r arch.Range, advice uint64) error {
	_, err := m.clone.Inject(m.cache, []codecache.Request{cpu.Request(unix.SYS_MADVISE, uint64(r.Start), r.Len(), advice)})
	return err
}

func (m *mapper) protect(change space.Change, before *space.Space) error {
	prot := uint64(change.Prot)
	// The model has all of a stack's room, of which a fork has only what is in use.
	if stack, _ := before.At(change.Start); stack.Has(space.GrowsDown) && change.Start == stack.Start {
		change.Start, prot = change.End-amd64.PageSize, prot|unix.PROT_GROWSDOWN
	}
	return m.inject(cpu.Request(unix.SYS_MPROTECT, uint64(change.Start), change.Len(), prot))
}

func (m *mapper) move(change space.Change, before *space.Space) error {
	from, to := change.Range, change.To
	after := before.Clone()
	after.Apply(change, 0)
	grown := slices.Collect(after.Within(arch.Range{Start: to.Start + arch.Addr(min(from.Len(), to.Len())), End: to.End}))
	flags := uint64(0)
	if from.Start != to.Start {
		flags = unix.MREMAP_MAYMOVE | unix.MREMAP_FIXED
	}
	err := m.inject(cpu.Request(unix.SYS_MREMAP, uint64(from.Start), from.Len(), to.Len(), flags, uint64(to.Start)))
	switch {
	case err == nil:
		return m.fill(grown...)
	case !errors.As(err, new(ptrace.CallError)):
		return err
	case from.Start == to.Start:
		return m.create(grown...)
	}
	// What was one mapping in the live process is several here, which mremap refuses.
	err = m.create(slices.Collect(after.Within(to))...)
	pages.Read(m.clone.Memory, arch.Span(from.Start, min(from.Len(), to.Len())), func(addr arch.Addr, contents []byte) {
		if err == nil {
			err = m.clone.Memory.Write(addr-from.Start+to.Start, contents)
		}
	})
	return errors.Join(err, m.inject(cpu.Request(unix.SYS_MUNMAP, uint64(from.Start), from.Len())))
}

// empty leaves a new process with nothing but the cache.
func (m *mapper) empty() error {
	own, err := procfs.Maps(m.clone.TID)
	if err != nil {
		return err
	}
	gate, err := procfs.FindSyscall(own, m.clone.Memory, false)
	if err != nil {
		return err
	}
	var all []arch.Range
	for _, mapping := range own {
		all = append(all, mapping.Range)
	}
	if err := errors.Join(m.history.Clones.Arena.MapInto(m.clone, gate), m.clone.BlockSignals()); err != nil {
		return err
	}
	return m.history.Clones.Isolate(m.clone, all)
}

// sealed reports whether the kernel's own pages could not be unmapped from there.
func (m *mapper) sealed(mapping space.Mapping) bool {
	if !mapping.Has(space.VDSO | space.Unknown) {
		return false
	}
	var failure ptrace.CallError
	return errors.As(m.inject(cpu.Request(unix.SYS_MPROTECT, uint64(mapping.Start), mapping.Len(), uint64(mapping.Prot))), &failure) &&
		failure.Errno == unix.EPERM
}

// useCache gives a clone another cache of the same arena. It has no descriptor, so it reaches into the file
// by copying a mapping of its first page, which the arena's last page keeps for that.
func (m *mapper) useCache(next *codecache.Cache) (err error) {
	call := func(number uint64, args ...uint64) (result uint64) {
		if err == nil {
			result, err = m.clone.Syscall(next.SyscallAddr(), number, args...)
		}
		return result
	}
	const size, move = codecache.ArenaSize - amd64.PageSize, unix.MREMAP_MAYMOVE | unix.MREMAP_FIXED
	const code, data = codecache.ExecutableSize, size - codecache.ExecutableSize
	base, skipped := uint64(next.Range().Start), next.FileOffset()
	firstPage := base + size
	if m.cache.FileOffset() == 0 {
		call(unix.SYS_MREMAP, base, 0, amd64.PageSize, move, firstPage)
	}
	copied := call(unix.SYS_MREMAP, firstPage, 0, skipped+size, unix.MREMAP_MAYMOVE) + skipped
	if skipped > 0 {
		call(unix.SYS_MUNMAP, copied-skipped, skipped)
	}
	call(unix.SYS_MPROTECT, copied+code, data, unix.PROT_READ|unix.PROT_WRITE)
	call(unix.SYS_MREMAP, copied+code, data, data, move, base+code)
	call(unix.SYS_MREMAP, copied, code, code, move, base)
	m.cache = next
	if err != nil {
		return fmt.Errorf("map another code cache: %w", err)
	}
	return nil
}
