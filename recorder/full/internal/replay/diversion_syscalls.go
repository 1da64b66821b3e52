package replay

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// harmlessCalls are made for real in a diversion: they touch nothing outside it.
var harmlessCalls = map[uint64]bool{
	unix.SYS_CLOCK_GETTIME: true, unix.SYS_CLOCK_GETRES: true, unix.SYS_GETTIMEOFDAY: true, unix.SYS_TIME: true,
	unix.SYS_GETCPU: true, unix.SYS_GETRANDOM: true, unix.SYS_UNAME: true, unix.SYS_GETUID: true, unix.SYS_GETEUID: true,
	unix.SYS_GETGID: true, unix.SYS_GETEGID: true, unix.SYS_SYSINFO: true,
}

// divertSyscall makes a call of the function's, as far as it stays inside the copy. Others fail with ENOSYS.
func divertSyscall(d *Diversion, number uint64, notify func(string)) (uint64, error) {
	var args syscalls.Args
	for n := range args {
		args[n] = *d.Guest.Regs.SyscallArg(n)
	}
	const maxOutput = 64 << 10
	change := space.NewChange(space.Protect, space.PageSpan(args[0], args[1]))
	change.Prot = uint16(args[2] & space.ProtBits)
	switch {
	case number == unix.SYS_WRITE && (args[0] == 1 || args[0] == 2):
		text := d.ReadSome(arch.Span(arch.Addr(args[1]), min(args[2], maxOutput)))
		notify(fmt.Sprintf("the function writes %q", text))
		return uint64(len(text)), nil
	case number == unix.SYS_GETPID:
		return uint64(d.source.History().Clones.PID), nil
	case number == unix.SYS_GETTID:
		return uint64(d.Current), nil
	case number == unix.SYS_BRK: // never grows, so that malloc turns to mmap
		return 0, nil
	case number == unix.SYS_MUNMAP:
		change.Op = space.Unmap
	case number == unix.SYS_MMAP && args[3]&(unix.MAP_ANONYMOUS|unix.MAP_FIXED) == unix.MAP_ANONYMOUS:
		change.Op = space.Map
	case number != unix.SYS_MPROTECT && !harmlessCalls[number]:
		return syscalls.Failure(unix.ENOSYS), nil
	}
	requests := []codecache.Request{cpu.Request(number, args[:]...)}
	_, err := d.Task.Inject(d.Cache, requests)
	result := uint64(requests[0].Result)
	if change.Op == space.Map {
		change.Range = space.PageSpan(result, args[1])
	}
	if !harmlessCalls[number] && syscalls.Errno(result) == 0 {
		d.ChangeMappings(change, d.newVersion())
	}
	return result, err
}
