package full

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
)

// preferredArena lies far below the libraries, so that the program's mappings go where they
// would natively, and in what the sanitizers leave to the application.
const preferredArena arch.Addr = 0x7e90_0000_0000

func placeArena(mappings []procfs.Mapping) arch.Addr {
	const stride = 16 << 30
	base := preferredArena
	for slices.ContainsFunc(mappings, func(m procfs.Mapping) bool { return m.Overlaps(arch.Span(base-stride/2, stride)) }) {
		base += stride
	}
	return base
}

// withText puts text on a thread's stack for the time of a call, and then restores the stack.
func withText(task *cpu.Task, memory *ptrace.Memory, text string, call func(addr uint64) (uint64, error)) (uint64, error) {
	regs, err := task.TID.Registers()
	if err != nil {
		return 0, err
	}
	const redZone = 128
	addr, saved := regs.SP()-redZone-arch.Addr(len(text)), make([]byte, len(text))
	if _, err := memory.Read(addr, saved); err != nil {
		return 0, err
	}
	if err := memory.Write(addr, []byte(text)); err != nil {
		return 0, err
	}
	result, err := call(uint64(addr))
	return result, errors.Join(err, memory.Write(addr, saved))
}

// mapArena maps, and closes, the task's descriptor of the arena. After an error nothing is mapped.
func mapArena(task *cpu.Task, gate arch.Addr, fd uint64, base arch.Addr) error {
	at := uint64(base)
	_, err := task.Syscall(gate, unix.SYS_MMAP, at, codecache.ArenaSize, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_SHARED|unix.MAP_FIXED_NOREPLACE|unix.MAP_NORESERVE, fd, 0)
	if err == nil {
		// ThreadSanitizer takes code that is not writable for a library's, and shadows all of it with a file.
		_, protectErr := task.Syscall(gate, unix.SYS_MPROTECT, at, codecache.ExecutableSize, protBits)
		if protectErr != nil { // a policy forbids writable code
			_, protectErr = task.Syscall(gate, unix.SYS_MPROTECT, at, codecache.ExecutableSize, unix.PROT_READ|unix.PROT_EXEC)
		}
		_, adviseErr := task.Syscall(gate, unix.SYS_MADVISE, at, codecache.ArenaSize, unix.MADV_DONTDUMP)
		if err = errors.Join(protectErr, adviseErr); err != nil {
			err = errors.Join(err, unmapArena(task, gate, base))
		}
	}
	_, closeErr := task.Syscall(gate, unix.SYS_CLOSE, fd)
	if err := errors.Join(err, closeErr); err != nil {
		return fmt.Errorf("map %d MiB for translated code: %w", codecache.ArenaSize>>20, err)
	}
	return nil
}

func unmapArena(task *cpu.Task, gate, base arch.Addr) error {
	_, err := task.Syscall(gate, unix.SYS_MUNMAP, uint64(base), codecache.ArenaSize)
	return err
}

// createArena makes the memory that the task's process shares with the stub, and returns the stub's descriptor.
func createArena(task *cpu.Task, memory *ptrace.Memory, gate, base arch.Addr) (int, error) {
	theirs, err := withText(task, memory, "backstep\x00", func(name uint64) (uint64, error) {
		return task.Syscall(gate, unix.SYS_MEMFD_CREATE, name, unix.MFD_CLOEXEC)
	})
	if err != nil {
		return -1, fmt.Errorf("create memory for translated code: %w", err)
	}
	ours, err := unix.Open(fmt.Sprintf("/proc/%d/fd/%d", task.TID, theirs), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		_, closeErr := task.Syscall(gate, unix.SYS_CLOSE, theirs)
		return -1, fmt.Errorf("open the memory for translated code: %w", errors.Join(err, closeErr))
	}
	if err := mapArena(task, gate, theirs, base); err != nil {
		return -1, errors.Join(err, unix.Close(ours))
	}
	return ours, nil
}

// vdsoGetrandom selects no Rule, since the stub must refuse the form that sets up its state.
const vdsoGetrandom = 500

var vdsoFunctions = map[string]int{
	"__vdso_clock_gettime": unix.SYS_CLOCK_GETTIME,
	"__vdso_clock_getres":  unix.SYS_CLOCK_GETRES,
	"__vdso_gettimeofday":  unix.SYS_GETTIMEOFDAY,
	"__vdso_time":          unix.SYS_TIME,
	"__vdso_getcpu":        unix.SYS_GETCPU,
	"__vdso_getrandom":     vdsoGetrandom,
}

// findVDSO describes the vDSO. If it cannot, each instruction there is logged, which is only slower.
func findVDSO(mappings []procfs.Mapping, memory *ptrace.Memory) codecache.VDSO {
	i := slices.IndexFunc(mappings, func(m procfs.Mapping) bool { return m.Path == "[vdso]" })
	if i < 0 {
		return codecache.VDSO{}
	}
	base, image := mappings[i].Start, make([]byte, mappings[i].Len())
	if _, err := memory.Read(base, image); err != nil {
		return codecache.VDSO{}
	}
	file, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return codecache.VDSO{}
	}
	symbols, _ := file.DynamicSymbols() // none, then
	vdso := codecache.VDSO{Functions: map[arch.Addr]int{}}
	for _, symbol := range symbols {
		if number, ok := vdsoFunctions[symbol.Name]; ok && symbol.Value+symbol.Size <= uint64(len(image)) {
			vdso.Functions[base+arch.Addr(symbol.Value)] = number
			if offset, ok := firstReturn(image[symbol.Value:][:symbol.Size]); ok {
				vdso.Return = base + arch.Addr(symbol.Value) + offset
			}
		}
	}
	if vdso.Return == 0 {
		return codecache.VDSO{}
	}
	return vdso
}

func firstReturn(code []byte) (arch.Addr, bool) {
	for at := 0; ; {
		inst, err := x86.Decode(code[at:], x86.Mode64)
		if err != nil || inst.Flow == x86.Return {
			return arch.Addr(at), err == nil
		}
		at += inst.Len
	}
}
