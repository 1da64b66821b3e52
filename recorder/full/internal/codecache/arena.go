//go:build amd64

package codecache

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder"
)

// offset is a place in the arena.
type offset uint32

// The layout of the arena: executable up to ExecutableSize, writable after.
const (
	slotsAt        offset = 8 << 10 // before it, the fixed routines
	blocksAt              = slotsAt + slotCount*gateSize
	tracesAt       offset = 68 << 20
	missesAt       offset = 80 << 20
	ExecutableSize        = 96 << 20

	tableAt       = ExecutableSize // aligned to its size: see dispatch
	tableSize     = 8 << 16
	traceTableAt  = tableAt + tableSize
	marksAt       = traceTableAt + tableSize
	valuesAt      = marksAt + markCount
	sharedAt      = marksAt + 512<<10
	stackEnd      = sharedAt + 128<<10
	recordsAt     = sharedAt + 512<<10
	recordsSize   = 1 << 20
	samplesAt     = recordsAt + recordsSize
	samplesSize   = 1 << 20
	checksAt      = samplesAt + samplesSize
	checksSize    = 16 << 20
	slotBuffersAt = checksAt + checksSize
	scratchAt     = slotBuffersAt + slotCount*slotBufferSize
	scratchSize   = 64 << 20
	copySlotsAt   = scratchAt + scratchSize
	copiesAt      = copySlotsAt + 256<<10
	copiesSize    = copyCount*amd64.PageSize + 256<<10

	// ArenaSize is the address space that the cache takes, at a multiple of tableSize. Few of its pages are ever touched,
	// and the last is for a clone that changes to another cache.
	ArenaSize = copiesAt + copiesSize + amd64.PageSize
)

// saved is the part of the guest's state that is, or may be, in memory.
type saved struct {
	// Regs are by encoding: r11 always, the others when spilled.
	Regs     [16]uint64
	Flags    uint64
	Counter  uint64 // while r11 holds the guest's value
	TickBase uint64 // the tick is TickBase less the counter
	FsBase   uint64
	PC       arch.Addr // of a probe
}

func (s *saved) tick() recorder.Tick { return recorder.Tick(s.TickBase - s.Counter) }

// restore gives regs the general registers that were saved.
func (s *saved) restore(regs *arch.Registers) {
	for n, value := range s.Regs {
		*regs.General(n) = value
	}
}

// shared is the state that host code works on.
type shared struct {
	saved
	Borrowed   uint64
	RepStart   uint64  // rcx when the rep instruction began
	HostTarget uint64  // from a shadow jump table
	Mailbox    mailbox // it starts a cache line
	Sampling   sampling
	Stored     agent.Store

	BranchCursor, BranchRoom uint64
	LastX87                  uint32
	Access                   accessState

	// The rest belongs to the call routine.
	Mode      CallMode
	Site      uint64
	CallKind  uint64
	CallNr    uint64
	Args      [6]uint64
	Performed uint64
	Result    uint64
	Extra     uint64
	Gate      uint64
	Buffer    uint64
	Targets   [MaxTargets]arch.Range
	Entered   uint64
	// Thread and Template are for the effect that logs an instruction's registers.
	Thread     uint64
	Template   arch.Registers
	Cursor     uint64
	Limit      uint64
	LastTSC    uint64
	Rules      [ruleCount]rule
	LateErrors [256]bool // by errno: the call may have written its output
	Diverted   [descriptorClasses]bool
	// Intercepted are the descriptors whose calls exit. Checking is 1 if any memory is checked.
	Intercepted descriptorSet
	Checking    uint64
	FaultsHarm  bool
	KeepsMask   bool
	SignalSet   uint64 // the kernel gets the copy that was tested, since another process may write the original
	Slots       [slotCount]uint32
	Batch       [batchSize]Request
}

// arena is the stub's view of the shared memory.
type arena struct {
	base   arch.Addr // in the target
	fd     int
	inFile int64
	memory []byte
	shared *shared
	// borrowsGS says that the last run had another base in gs than the guest's.
	borrowsGS bool
}

func mapArena(fd int, inFile int64, base arch.Addr) (*arena, error) {
	switch err := unix.Ftruncate(fd, inFile+ArenaSize); {
	case errors.Is(err, unix.EFBIG):
		return nil, fmt.Errorf("the limit on a file's size is below the %d MiB of shared memory that translated code needs: raise it with `ulimit -f unlimited`", (inFile+ArenaSize)>>20+1)
	case err != nil:
		return nil, fmt.Errorf("size the code cache: %w", err)
	}
	memory, err := unix.Mmap(fd, inFile, ArenaSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map the code cache: %w", err)
	}
	return &arena{base: base, fd: fd, inFile: inFile, memory: memory, shared: (*shared)(unsafe.Pointer(&memory[sharedAt]))}, nil
}

// Range returns the target's addresses that the arena takes.
func (a *arena) Range() arch.Range { return arch.Span(a.base, ArenaSize) }

// FileOffset returns where the arena lies in its file.
func (a *arena) FileOffset() uint64 { return uint64(a.inFile) }

// Bytes returns the stub's view of a part of the arena.
func (a *arena) Bytes(r arch.Range) []byte { return a.memory[r.Start-a.base : r.End-a.base] }

// Close unmaps the stub's view.
func (a *arena) Close() { _ = unix.Munmap(a.memory) } // cannot fail for a whole mapping

func (a *arena) addr(at offset) arch.Addr { return a.base + arch.Addr(at) }

// populate saves the page faults of memory that is about to be written.
func (a *arena) populate(at offset, size int) {
	_ = unix.Madvise(a.memory[at&^(amd64.PageSize-1):int(at)+size], unix.MADV_POPULATE_WRITE) // since Linux 5.14
}

// write is a copy into the arena. New pages take half the time, as they are neither cleared nor mapped.
func (a *arena) write(at offset, data []byte) {
	n, _ := unix.Pwrite(a.fd, data, a.inFile+int64(at)) // the rest is copied
	n = max(n, 0)
	copy(a.memory[int(at)+n:], data[n:])
}

// field returns where a field of the shared state lies.
func field[T any](a *arena, f *T) offset {
	return offset(uintptr(unsafe.Pointer(f)) - uintptr(unsafe.Pointer(&a.memory[0])))
}

// spillSlot is where a guest register is while it is not in place.
func (a *arena) spillSlot(reg x86.Reg) offset { return field(a, &a.shared.Regs[reg]) }

// saveSlot is where a routine that needs every register saves the host's.
func (a *arena) saveSlot(reg x86.Reg) offset {
	if reg == x86.R11 {
		return field(a, &a.shared.Counter)
	}
	return a.spillSlot(reg)
}

// routineBytes returns the machine code of a routine in routines_amd64.s.
func routineBytes(start *byte) []byte {
	const endMarker = "\x0f\x0b\x0f\x0b\x0f\x0b\x0f\x0b"
	size := 0
	for unsafe.String((*byte)(unsafe.Add(unsafe.Pointer(start), size)), len(endMarker)) != endMarker {
		size++
	}
	return unsafe.Slice(start, size)
}

// copySlots has one more than there are copies, for an access that runs past the last.
func (a *arena) copySlots() *[copyCount + 1]copySlot {
	return (*[copyCount + 1]copySlot)(unsafe.Pointer(&a.memory[copySlotsAt]))
}
