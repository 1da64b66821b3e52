//go:build amd64

package history

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// ArenaAddresses is the address space that the stub must have left to make a code cache: for
// that, its tables, and its own work.
const ArenaAddresses = codecache.ArenaSize + 512<<20

// Arena is a memfd that holds the code cache. The stub, the program and its clones all map it.
type Arena struct {
	Cache    *codecache.Cache
	FD       int
	VDSO     codecache.VDSO
	scratch  arch.Range
	follower *codecache.Cache // or nil
}

// PlaceArena returns an address for an arena, well away from mappings. It prefers one far below
// the libraries, so that the program's mappings go where they would natively, and in what the
// sanitizers leave to the application.
func PlaceArena(mappings []procfs.Mapping) arch.Addr {
	const preferred, stride = 0x7e90_0000_0000, 16 << 30
	base := arch.Addr(preferred)
	for slices.ContainsFunc(mappings, func(m procfs.Mapping) bool { return m.Overlaps(arch.Span(base-stride/2, stride)) }) {
		base += stride
	}
	return base
}

// NewArena makes one that no process maps yet.
func NewArena(base arch.Addr, vdso codecache.VDSO) (*Arena, error) {
	fd, err := unix.MemfdCreate("backstep", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create memory for translated code: %w", err)
	}
	return openArena(fd, base, vdso)
}

// CreateArena makes one in a stopped task's process, which need not be able to open our
// descriptors. Gate is a syscall instruction there. After an error nothing is mapped.
func CreateArena(task *cpu.Task, memory *ptrace.Memory, gate, base arch.Addr, vdso codecache.VDSO) (*Arena, error) {
	theirs, err := callWithText(task, memory, gate, unix.SYS_MEMFD_CREATE, "backstep", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create memory for translated code: %w", err)
	}
	ours, err := unix.Open(fmt.Sprintf("/proc/%d/fd/%d", task.TID, theirs), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		_, closeErr := task.Syscall(gate, unix.SYS_CLOSE, theirs)
		return nil, fmt.Errorf("open the memory for translated code: %w", errors.Join(err, closeErr))
	}
	if err := mapArena(task, gate, theirs, base); err != nil {
		return nil, errors.Join(err, unix.Close(ours))
	}
	a, err := openArena(ours, base, vdso)
	if err != nil {
		return nil, errors.Join(err, UnmapArena(task, gate, base))
	}
	return a, nil
}

// openArena takes fd over, and closes it if it fails.
func openArena(fd int, base arch.Addr, vdso codecache.VDSO) (*Arena, error) {
	translations, err := codecache.New(fd, base, vdso)
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	scratch, _ := translations.Scratch.Alloc(amd64.PageSize) // the first cannot fail
	return &Arena{Cache: translations, FD: fd, VDSO: vdso, scratch: scratch}, nil
}

// MapInto maps the arena in a process of our own, which must be open.
func (a *Arena) MapInto(c *Clone, gate arch.Addr) error {
	fd, err := callWithText(&c.Task, c.Memory, gate, unix.SYS_OPEN, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), a.FD), unix.O_RDWR)
	if err != nil {
		return err
	}
	return mapArena(&c.Task, gate, fd, a.Cache.Range().Start)
}

// Scratch returns up to a page of zeroed memory in the target, for an injected call's input or
// output. The next call gives the same memory again.
func (a *Arena) Scratch(size uint64) arch.Range {
	r := arch.Span(a.scratch.Start, size)
	clear(a.Cache.Bytes(r))
	return r
}

// FollowerCache returns the cache for a replay that runs beside the program. It lasts as long as the arena.
func (a *Arena) FollowerCache() (_ *codecache.Cache, err error) {
	if a.follower == nil {
		a.follower, err = a.Cache.Spare(a.FD, 1)
	}
	return a.follower, err
}

// WorkerCache makes the cache of a search's nth further worker, from 1 on and in order.
func (a *Arena) WorkerCache(n int) (*codecache.Cache, error) { return a.Cache.Spare(a.FD, 1+n) }

// Close frees the stub's side of the arena.
func (a *Arena) Close() {
	a.Cache.Close()
	if a.follower != nil {
		a.follower.Close()
	}
	// The last close frees the pages, which no process need wait for.
	go func() { _ = unix.Close(a.FD) }() // nothing is buffered
}

// callWithText makes a call whose first argument is a string. That lies on the thread's stack
// for the time of the call, and then the stack is restored.
func callWithText(task *cpu.Task, memory *ptrace.Memory, gate arch.Addr, number uint64, text string, flags uint64) (uint64, error) {
	regs, err := task.TID.Registers()
	if err != nil {
		return 0, err
	}
	const redZone = 128
	text += "\x00"
	addr, saved := regs.SP()-redZone-arch.Addr(len(text)), make([]byte, len(text))
	if _, err := memory.Read(addr, saved); err != nil {
		return 0, err
	}
	if err := memory.Write(addr, []byte(text)); err != nil {
		return 0, err
	}
	result, err := task.Syscall(gate, number, uint64(addr), flags)
	return result, errors.Join(err, memory.Write(addr, saved))
}

// mapArena maps, and closes, the task's descriptor of the arena. After an error nothing is mapped.
func mapArena(task *cpu.Task, gate arch.Addr, fd uint64, base arch.Addr) error {
	at := uint64(base)
	_, err := task.Syscall(gate, unix.SYS_MMAP, at, amd64.PageSize, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_SHARED|unix.MAP_FIXED_NOREPLACE|unix.MAP_NORESERVE, fd, 0)
	if err == nil {
		err = growArena(task, gate, at)
	}
	if err == nil {
		// ThreadSanitizer takes code that is not writable for a library's, and shadows all of it with a file.
		_, protectErr := task.Syscall(gate, unix.SYS_MPROTECT, at, codecache.ExecutableSize, space.ProtBits)
		if protectErr != nil { // a policy forbids writable code
			_, protectErr = task.Syscall(gate, unix.SYS_MPROTECT, at, codecache.ExecutableSize, unix.PROT_READ|unix.PROT_EXEC)
		}
		_, adviseErr := task.Syscall(gate, unix.SYS_MADVISE, at, codecache.ArenaSize, unix.MADV_DONTDUMP)
		if protectErr != nil || adviseErr != nil {
			err = errors.Join(protectErr, adviseErr, UnmapArena(task, gate, base))
		}
	}
	_, closeErr := task.Syscall(gate, unix.SYS_CLOSE, fd)
	if err := errors.Join(err, closeErr); err != nil {
		return fmt.Errorf("map %d MiB for translated code: %w", codecache.ArenaSize>>20, err)
	}
	return nil
}

// growArena gives a mapping of one page its whole size, or else unmaps it. Mapped at once, all of it would be locked after MCL_FUTURE.
func growArena(task *cpu.Task, gate arch.Addr, at uint64) error {
	_, _ = task.Syscall(gate, unix.SYS_MUNLOCK, at, amd64.PageSize) // if that matters, the next fails
	_, err := task.Syscall(gate, unix.SYS_MREMAP, at, amd64.PageSize, codecache.ArenaSize, 0)
	if err != nil {
		_, unmapErr := task.Syscall(gate, unix.SYS_MUNMAP, at, amd64.PageSize)
		err = errors.Join(err, unmapErr)
	}
	return err
}

// UnmapArena takes the arena at base out of a task's process. The task does not return to the gate, which may lie in it.
func UnmapArena(task *cpu.Task, gate, base arch.Addr) error {
	_, err := task.Syscall(gate, unix.SYS_MUNMAP, uint64(base), codecache.ArenaSize)
	return err
}
