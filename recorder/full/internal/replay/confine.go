package replay

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
)

// A recording is code from elsewhere, and it can write to the memory that its process shares
// with the stub. So the process is confined before any of that code is in it, and the stub is
// ready for it to send nonsense, or never to stop.

// allowedCall is a system call that a confined process may make. With values, the low half
// of argument arg, under mask, must be one of them.
type allowedCall struct {
	number    uint64
	arg, mask uint32
	values    []uint32
}

func allowedCalls() []allowedCall {
	const all = ^uint32(0)
	calls := []allowedCall{
		{unix.SYS_MMAP, 3, unix.MAP_ANONYMOUS | unix.MAP_HUGETLB | unix.MAP_LOCKED, []uint32{unix.MAP_ANONYMOUS}},
		{number: unix.SYS_MUNMAP}, {number: unix.SYS_MPROTECT}, {number: unix.SYS_MREMAP},
		{unix.SYS_MADVISE, 2, all, []uint32{unix.MADV_DONTNEED, syscalls.GuardRemove}},
		{unix.SYS_CLONE, 0, all, []uint32{unix.CLONE_PARENT}}, // the child is traced, and never runs unasked
	}
	for _, number := range slices.Sorted(maps.Keys(harmlessCalls)) {
		calls = append(calls, allowedCall{number: number})
	}
	return calls
}

// confinement returns a seccomp filter under which every other call fails with ENOSYS.
func confinement() []unix.SockFilter {
	const numberAt, archAt, argsAt = 0, 4, 16
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	unless := func(value uint32, skip int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: value, Jf: uint8(skip)}
	}
	allow := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}
	refuse := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}
	filter := []unix.SockFilter{load(archAt), {Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.AUDIT_ARCH_X86_64, Jt: 1}, refuse, load(numberAt)}
	for _, call := range allowedCalls() {
		body := []unix.SockFilter{allow}
		if call.values != nil {
			body = []unix.SockFilter{load(argsAt + 8*call.arg), {Code: unix.BPF_ALU | unix.BPF_AND, K: call.mask}}
			for _, value := range call.values {
				body = append(body, unless(value, 1), allow)
			}
			body = append(body, refuse)
		}
		filter = append(append(filter, unless(uint32(call.number), len(body))), body...)
	}
	return append(filter, refuse)
}

// confine leaves a clone, which has no descriptors, unable to reach anything outside itself.
func confine(m *mapper) error {
	const programSize = 16 // of a struct sock_fprog
	filter := confinement()
	area := m.history.Clones.Arena.Scratch(uint64(programSize + binary.Size(filter)))
	data, _ := binary.Append(nil, binary.LittleEndian, []uint64{uint64(len(filter)), uint64(area.Start) + programSize}) // of a fixed size
	data, _ = binary.Append(data, binary.LittleEndian, filter)
	copy(m.cache.Bytes(area), data)
	if err := errors.Join(unix.Prlimit(int(m.clone.TID), unix.RLIMIT_CORE, &unix.Rlimit{}, nil), m.inject(
		cpu.Request(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1),
		// Without the flag, older kernels turn off some speculation, and replay is slower.
		cpu.Request(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uint64(area.Start)),
	)); err != nil {
		return fmt.Errorf("confine the recorded code, which needs a kernel with seccomp filters: %w", err)
	}
	return nil
}
