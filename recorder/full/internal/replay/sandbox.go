//go:build amd64

package replay

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync/atomic"
	"time"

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

// Breakdown is a failure after which the replay of a recording is of no use.
type Breakdown struct{ error }

// contain does work that may run a recording's code. That code can write to the arena, so the
// code cache may find nonsense there and panic, which becomes a Breakdown; or it may never stop,
// which the watchdog ends. A nil File, that of a live history, just does the work.
func (f *File) contain(work func() error) (err error) {
	if f == nil {
		return work()
	}
	stop := f.watchdog.start()
	defer stop()
	defer func() {
		if cause := recover(); cause != nil {
			err = Breakdown{fmt.Errorf("the recording does not replay as any program's would (%v)", cause)}
		}
	}()
	return work()
}

// feedWatchdog does nothing for a nil File.
func (f *File) feedWatchdog() {
	if f != nil {
		f.watchdog.feed()
	}
}

// watchdog gets the stub back from a replay that does not stop: first by a signal, which an
// honest one that copies much memory in few ticks only pauses for, and at last by killing it.
type watchdog struct {
	// group is the process group of every clone, or 0.
	group   atomic.Int32
	starved atomic.Int32 // periods since it was fed
	running bool
}

const watchdogPeriod, watchdogPeriods = time.Second, 15

func (w *watchdog) feed() { w.starved.Store(0) }

// start may be nested.
func (w *watchdog) start() (stop func()) {
	w.feed()
	if w.running {
		return func() {}
	}
	var stopped atomic.Bool
	var timer *time.Timer
	timer = time.AfterFunc(time.Hour, func() { // not due before timer is set
		if stopped.Load() {
			return
		}
		w.expire()
		timer.Reset(watchdogPeriod)
	})
	w.running = true
	timer.Reset(watchdogPeriod)
	return func() {
		stopped.Store(true)
		timer.Stop()
		w.running = false
	}
}

func (w *watchdog) expire() {
	starved, group := w.starved.Add(1), int(w.group.Load())
	switch {
	case group == 0 || starved == 1:
	case starved < watchdogPeriods:
		_ = unix.Kill(-group, unix.SIGSTOP) // the tracer takes it, and drops it
	default:
		_ = unix.Kill(-group, unix.SIGKILL)
	}
}

// fedReader keeps the watchdog from taking the copying of a large file for a hang.
type fedReader struct {
	io.ReaderAt
	watchdog *watchdog
}

func (r fedReader) ReadAt(buffer []byte, offset int64) (int, error) {
	r.watchdog.feed()
	return r.ReaderAt.ReadAt(buffer, offset)
}
