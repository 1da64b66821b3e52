//go:build amd64

package replay

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// harmlessCalls are made for real in any diversion: they touch nothing outside it.
var harmlessCalls = map[uint64]bool{
	unix.SYS_CLOCK_GETTIME: true, unix.SYS_CLOCK_GETRES: true, unix.SYS_GETTIMEOFDAY: true, unix.SYS_TIME: true,
	unix.SYS_GETCPU: true, unix.SYS_GETRANDOM: true, unix.SYS_UNAME: true, unix.SYS_GETUID: true, unix.SYS_GETEUID: true,
	unix.SYS_GETGID: true, unix.SYS_GETEGID: true, unix.SYS_SYSINFO: true,
}

// optionalCalls are those that the C library does without, so their failure is not worth a message.
var optionalCalls = map[uint64]bool{
	unix.SYS_RT_SIGPROCMASK: true, unix.SYS_RT_SIGACTION: true, unix.SYS_MADVISE: true, unix.SYS_MREMAP: true,
}

// query is a call that only reads. A live program's diversion makes it for real; a recording's is confined.
// The fields count arguments from 1, and are 0 where the call has no such argument.
type query struct{ descriptor, path, openFlags int }

var queries = map[uint64]query{
	unix.SYS_OPEN: {path: 1, openFlags: 2}, unix.SYS_OPENAT: {descriptor: 1, path: 2, openFlags: 3},
	unix.SYS_STAT: {path: 1}, unix.SYS_LSTAT: {path: 1}, unix.SYS_ACCESS: {path: 1}, unix.SYS_READLINK: {path: 1}, unix.SYS_STATFS: {path: 1},
	unix.SYS_NEWFSTATAT: {descriptor: 1, path: 2}, unix.SYS_STATX: {descriptor: 1, path: 2}, unix.SYS_READLINKAT: {descriptor: 1, path: 2},
	unix.SYS_FACCESSAT: {descriptor: 1, path: 2}, unix.SYS_FACCESSAT2: {descriptor: 1, path: 2},
	unix.SYS_READ: {descriptor: 1}, unix.SYS_PREAD64: {descriptor: 1}, unix.SYS_READV: {descriptor: 1}, unix.SYS_LSEEK: {descriptor: 1},
	unix.SYS_FSTAT: {descriptor: 1}, unix.SYS_FSTATFS: {descriptor: 1}, unix.SYS_GETDENTS64: {descriptor: 1}, unix.SYS_CLOSE: {descriptor: 1},
	unix.SYS_GETCWD: {}, unix.SYS_GETGROUPS: {}, unix.SYS_GETRESUID: {}, unix.SYS_GETRESGID: {}, unix.SYS_GETRLIMIT: {},
}

var errRefused = errors.New("not made in the past")

// divertedCalls makes the system calls of a function that runs in a diversion, as far as they change nothing outside it.
type divertedCalls struct {
	d *Diversion
	// opened are the function's descriptors. The program's are not in the copy.
	opened map[int32]bool
	// refused are the calls that the user has been told of.
	refused     map[uint64]bool
	inDirectory bool // the program's working directory
}

func newDivertedCalls(d *Diversion) *divertedCalls {
	return &divertedCalls{d: d, opened: map[int32]bool{}, refused: map[uint64]bool{}}
}

// perform returns the call's result, which is ENOSYS for one that cannot be made.
func (c *divertedCalls) perform(number uint64, notify func(string)) (uint64, error) {
	var args syscalls.Args
	for n := range args {
		args[n] = *c.d.Guest.Regs.SyscallArg(n)
	}
	result, err := c.attempt(number, args, notify)
	if !errors.Is(err, errRefused) {
		return result, err
	}
	probesOutput := isOutput(args[0]) && (number == unix.SYS_FSTAT || number == unix.SYS_NEWFSTATAT) // stdio, choosing a buffer
	if !optionalCalls[number] && !probesOutput && !c.refused[number] {
		c.refused[number] = true
		notify(fmt.Sprintf("the function's system call %s cannot be made in the past, and fails with ENOSYS", syscalls.Host(false).Lookup(number, args).Name))
	}
	return syscalls.Failure(unix.ENOSYS), nil
}

func isOutput(fd uint64) bool { return fd == 1 || fd == 2 }

func (c *divertedCalls) attempt(number uint64, args syscalls.Args, notify func(string)) (uint64, error) {
	pid, tid := uint64(c.d.source.History().Clones.PID), uint64(c.d.Current)
	live := c.d.source.File() == nil
	q, isQuery := queries[number]
	switch {
	case harmlessCalls[number], live && number == unix.SYS_PRLIMIT64 && args[0] == 0 && args[2] == 0:
		return c.inject(number, args[:]...)
	case live && isQuery:
		return c.query(number, args, q)
	}
	switch number {
	case unix.SYS_WRITE, unix.SYS_WRITEV:
		return c.print(number, args, notify)
	case unix.SYS_GETPID:
		return pid, nil
	case unix.SYS_GETTID:
		return tid, nil
	case unix.SYS_GETPPID, unix.SYS_GETPGRP:
		return c.relative(number)
	case unix.SYS_BRK: // never grows, so that malloc turns to mmap
		return 0, nil
	case unix.SYS_SCHED_YIELD, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP:
		return 0, nil
	case unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT:
		return c.changeMappings(number, args)
	case unix.SYS_FUTEX:
		if waits, _ := syscalls.FutexRole(args); waits {
			return 0, errors.New("the function waits for another thread, which does not run during a call in the past")
		}
		return 0, nil
	case unix.SYS_KILL:
		return c.raise(args[0] == pid, args[1])
	case unix.SYS_TKILL:
		return c.raise(args[0] == tid, args[1])
	case unix.SYS_TGKILL:
		return c.raise(args[1] == tid, args[2])
	case unix.SYS_EXIT, unix.SYS_EXIT_GROUP:
		return 0, fmt.Errorf("the function exits with status %d, which a call in the past cannot do", int32(args[0]))
	}
	return 0, errRefused
}

func (c *divertedCalls) inject(number uint64, args ...uint64) (uint64, error) {
	requests := []codecache.Request{cpu.Request(number, args...)}
	_, err := c.d.Task.Inject(c.d.Cache, requests)
	return uint64(requests[0].Result), err
}

// print shows the user what is written to standard output or error.
func (c *divertedCalls) print(number uint64, args syscalls.Args, notify func(string)) (uint64, error) {
	const maxOutput, iovecSize, maxVectors = 64 << 10, 16, 1024
	if !isOutput(args[0]) {
		return 0, errRefused
	}
	var text []byte
	add := func(addr, size uint64) {
		text = append(text, c.d.ReadSome(arch.Span(arch.Addr(addr), min(size, uint64(maxOutput-len(text)))))...)
	}
	if number == unix.SYS_WRITE {
		add(args[1], args[2])
	} else {
		vectors := c.d.ReadSome(arch.Span(arch.Addr(args[1]), min(args[2], maxVectors)*iovecSize))
		for ; len(vectors) >= iovecSize; vectors = vectors[iovecSize:] {
			add(binary.LittleEndian.Uint64(vectors), binary.LittleEndian.Uint64(vectors[wordSize:]))
		}
	}
	notify(fmt.Sprintf("the function writes %q", text))
	return uint64(len(text)), nil
}

// relative returns the live program's parent or group, which are not the copy's.
func (c *divertedCalls) relative(number uint64) (uint64, error) {
	pid := c.d.source.History().Clones.PID
	if c.d.source.File() != nil || !procfs.InOurPIDNamespace(pid) {
		return 0, errRefused
	}
	stat, err := procfs.ReadStat(pid)
	switch {
	case err != nil:
		return 0, errRefused
	case number == unix.SYS_GETPPID:
		return uint64(stat.Parent), nil
	}
	return uint64(stat.Group), nil
}

// raise stops the function with a signal that it sends to itself, as abort does.
func (c *divertedCalls) raise(toItself bool, signal uint64) (uint64, error) {
	const lastSignal = 64
	if !toItself || signal > lastSignal {
		return 0, errRefused
	}
	if signal != 0 {
		c.d.Task.Signals = append(c.d.Task.Signals, ptrace.NewSiginfo(unix.Signal(signal)))
	}
	return 0, nil
}

func (c *divertedCalls) changeMappings(number uint64, args syscalls.Args) (uint64, error) {
	if number == unix.SYS_MMAP && args[3]&(unix.MAP_ANONYMOUS|unix.MAP_FIXED) != unix.MAP_ANONYMOUS {
		return 0, errRefused
	}
	result, err := c.inject(number, args[:]...)
	if err != nil || syscalls.Errno(result) != 0 {
		return result, err
	}
	change := space.NewChange(space.Protect, space.PageSpan(args[0], args[1]))
	change.Prot = uint16(args[2] & space.ProtBits)
	switch number {
	case unix.SYS_MUNMAP:
		change.Op = space.Unmap
	case unix.SYS_MMAP:
		change.Op, change.Range = space.Map, space.PageSpan(result, args[1])
		c.d.results.mapped = append(c.d.results.mapped, change.Range)
	}
	c.d.ChangeMappings(change, c.d.newVersion())
	return result, nil
}

func (c *divertedCalls) query(number uint64, args syscalls.Args, q query) (uint64, error) {
	if q.descriptor != 0 {
		if fd := int32(args[q.descriptor-1]); fd != unix.AT_FDCWD && !c.opened[fd] {
			return 0, errRefused
		}
	}
	if q.path != 0 && c.namesItself(arch.Addr(args[q.path-1])) {
		return 0, errRefused
	}
	if q.path != 0 || number == unix.SYS_GETCWD {
		if err := c.enterDirectory(); err != nil {
			return 0, err
		}
	}
	if q.openFlags != 0 {
		return c.open(number, args, q.openFlags-1)
	}
	if number == unix.SYS_CLOSE {
		delete(c.opened, int32(args[0]))
	}
	return c.inject(number, args[:]...)
}

// namesItself reports whether a path would describe the copy, where the program is meant.
func (c *divertedCalls) namesItself(path arch.Addr) bool {
	const self, threadSelf = "/proc/self", "/proc/thread-self"
	start := c.d.ReadSome(arch.Span(path, uint64(len(threadSelf))))
	return bytes.HasPrefix(start, []byte(self)) || bytes.HasPrefix(start, []byte(threadSelf))
}

// enterDirectory takes the copy from the root, where it keeps nothing mounted, to where the program is now.
func (c *divertedCalls) enterDirectory() error {
	if c.inDirectory {
		return nil
	}
	clones := c.d.source.History().Clones
	path, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", clones.PID))
	if err != nil {
		return errRefused
	}
	text := clones.Arena.Scratch(uint64(len(path) + 1))
	copy(c.d.Cache.Bytes(text), path+"\x00")
	result, err := c.inject(unix.SYS_CHDIR, uint64(text.Start))
	c.inDirectory = err == nil && result == 0
	if err == nil && !c.inDirectory {
		return errRefused
	}
	return err
}

// open opens only files and directories, and only to read: even opening a FIFO or a device has effects.
func (c *divertedCalls) open(number uint64, args syscalls.Args, flagsArg int) (uint64, error) {
	const firstDescriptor = 900 // clear of those that the program is likely to have
	flags := args[flagsArg]
	if flags&(unix.O_ACCMODE|unix.O_CREAT|unix.O_TRUNC) != unix.O_RDONLY {
		return 0, errRefused
	}
	args[flagsArg] = flags | unix.O_PATH
	fd, err := c.inject(number, args[:]...)
	if err != nil || syscalls.Errno(fd) != 0 {
		return fd, err
	}
	info, statErr := os.Stat(fmt.Sprintf("/proc/%d/fd/%d", c.d.Task.TID, fd))
	if _, err := c.inject(unix.SYS_CLOSE, fd); err != nil {
		return 0, err
	}
	if statErr != nil || !info.Mode().IsRegular() && !info.IsDir() {
		return 0, errRefused
	}
	args[flagsArg] = flags | unix.O_NONBLOCK
	fd, err = c.inject(number, args[:]...)
	if err != nil || syscalls.Errno(fd) != 0 {
		return fd, err
	}
	moved, err := c.inject(unix.SYS_FCNTL, fd, unix.F_DUPFD, firstDescriptor)
	if err == nil && syscalls.Errno(moved) == 0 {
		c.opened[int32(moved)] = true
	}
	_, closeErr := c.inject(unix.SYS_CLOSE, fd)
	return moved, errors.Join(err, closeErr)
}
