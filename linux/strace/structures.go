package strace

import (
	"bytes"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/syscalls"
)

var structures = map[string]structure{
	"int":    {0, 4, func(f fields) string { return "[" + integer(f.u32(0)) + "]" }},
	"long":   {1, 0, func(f fields) string { return "[" + f.signed(f.word(0)) + "]" }},
	"offset": {0, 8, func(f fields) string { return fmt.Sprintf("[%d]", int64(f.u64(0))) }},
	"pair":   {0, 8, func(f fields) string { return "[" + integer(f.u32(0)) + ", " + integer(f.u32(4)) + "]" }},

	"timespec":     {2, 0, timespec},
	"timespec64":   {0, 16, timespec64},
	"timeval":      {2, 0, timeval},
	"itimerspec":   interval(structure{2, 0, timespec}),
	"itimerspec64": interval(structure{0, 16, timespec64}),
	"itimerval":    interval(structure{2, 0, timeval}),

	"sigset":    {0, 8, func(f fields) string { return signalSet(f.u64(0)) }},
	"sigaction": {3, 8, sigaction},
	"siginfo":   {0, 28, func(f fields) string { return siginfo(f, f.ABI.WordSize) }},
	"status":    {0, 4, exitStatus},
	"stack": {3, 0, func(f fields) string {
		return fmt.Sprintf("{ss_sp=%s, ss_flags=%s, ss_size=%d}", pointer(f.word(0)), named("stackflags", uint64(uint32(f.word(1)))), f.word(2))
	}},

	"rlimit64": {0, 16, func(f fields) string { return rlimit(f.u64(0), f.u64(8), ^uint64(0)) }},
	"rlimit":   {2, 0, func(f fields) string { return rlimit(f.word(0), f.word(1), f.unsigned(^uint64(0))) }},
	"rusage": {4, 0, func(f fields) string {
		return fmt.Sprintf("{ru_utime=%s, ru_stime=%s, ...}", timeval(f), timeval(f.from(2*f.ABI.WordSize)))
	}},
	"utsname": {0, 130, func(f fields) string {
		system, _, _ := bytes.Cut(f.bytes[:65], []byte{0})
		node, _, _ := bytes.Cut(f.bytes[65:], []byte{0})
		return fmt.Sprintf("{sysname=%s, nodename=%s, ...}", Quote(system), Quote(node))
	}},
	"cloneargs": {0, 64, func(f fields) string {
		return fmt.Sprintf("{flags=%s, exit_signal=%s, stack=%s, stack_size=%s, ...}",
			named("clone", f.u64(0)), SignalName(unix.Signal(int32(f.u64(32)))), pointer(f.u64(40)), hex(f.u64(48)))
	}},

	"statx": {0, 48, func(f fields) string {
		return fmt.Sprintf("{stx_mask=%s, stx_attributes=%s, stx_mode=%s, stx_size=%d, ...}",
			named("statxmask", f.u32(0)), hex(f.u64(8)), fileMode(f.u16(28)), f.u64(40))
	}},
	"openhow": {0, 24, func(f fields) string {
		return fmt.Sprintf("{flags=%s, mode=%s, resolve=%s}", f.openFlags(f.u64(0)), octal(f.u64(8)), named("resolve", f.u64(16)))
	}},
	"flock": {3, 0, func(f fields) string {
		return fmt.Sprintf("{l_type=%s, l_whence=%s, l_start=%s, l_len=%s}",
			named("locktype", f.u16(0)), named("whence", f.u16(2)), f.signed(f.word(1)), f.signed(f.word(2)))
	}},
	"winsize": {0, 8, func(f fields) string {
		return fmt.Sprintf("{ws_row=%d, ws_col=%d, ws_xpixel=%d, ws_ypixel=%d}", f.u16(0), f.u16(2), f.u16(4), f.u16(6))
	}},
	"pollfd": {0, 8, func(f fields) string {
		return fmt.Sprintf("{fd=%s, events=%s}", integer(f.u32(0)), named("poll", f.u16(4)))
	}},

	"sentmsg":     {7, 0, func(f fields) string { return f.message(^uint64(0)) }},
	"receivedmsg": {7, 0, func(f fields) string { return f.message(f.Result) }},
}

func timespec(f fields) string {
	return "{tv_sec=" + f.signed(f.word(0)) + ", tv_nsec=" + f.signed(f.word(1)) + "}"
}

func timespec64(f fields) string {
	return fmt.Sprintf("{tv_sec=%d, tv_nsec=%d}", int64(f.u64(0)), f.u32(8))
}

func timeval(f fields) string {
	return "{tv_sec=" + f.signed(f.word(0)) + ", tv_usec=" + f.signed(f.word(1)) + "}"
}

func interval(time structure) structure {
	return structure{2 * time.words, 2 * time.bytes, func(f fields) string {
		return fmt.Sprintf("{it_interval=%s, it_value=%s}", time.show(f), time.show(f.from(time.size(f.printer))))
	}}
}

func rlimit(soft, hard, infinity uint64) string {
	show := func(limit uint64) string {
		switch {
		case limit == infinity:
			return "RLIM64_INFINITY"
		case limit > 1024 && limit%1024 == 0:
			return decimal(limit/1024) + "*1024"
		}
		return decimal(limit)
	}
	return fmt.Sprintf("{rlim_cur=%s, rlim_max=%s}", show(soft), show(hard))
}

// statOffsets are where struct stat has these fields, or for a 32-bit program struct stat64.
var statOffsets = map[*syscalls.ABI]struct{ mode, device, size int }{
	syscalls.AMD64: {24, 40, 48}, syscalls.I386: {16, 32, 44}, syscalls.ARM64: {16, 32, 48}, syscalls.ARM: {16, 32, 48},
}

func (p *printer) stat() structure {
	at := statOffsets[p.ABI]
	return structure{0, at.size + 8, func(f fields) string {
		mode, device := f.u32(at.mode), f.u64(at.device)
		if kind := mode & unix.S_IFMT; kind == unix.S_IFCHR || kind == unix.S_IFBLK {
			return fmt.Sprintf("{st_mode=%s, st_rdev=makedev(%s, %s), ...}", fileMode(mode), hex(uint64(unix.Major(device))), hex(uint64(unix.Minor(device))))
		}
		return fmt.Sprintf("{st_mode=%s, st_size=%d, ...}", fileMode(mode), f.u64(at.size))
	}}
}

func (p *printer) epollEvent() structure {
	dataAt := 4 // x86 packs it
	if p.isARM() {
		dataAt = 8
	}
	return structure{0, dataAt + 8, func(f fields) string {
		return fmt.Sprintf("{events=%s, data={u32=%d, u64=%d}}", named("epoll", f.u32(0)), f.u32(dataAt), f.u64(dataAt))
	}}
}
