package restart

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// file is what a call's descriptor leads to. The zero file is none.
type file struct {
	identity    [2]uint64
	kind        uint32 // of S_IFMT
	major       uint32
	nonblocking bool

	// Of a socket:
	opaque  bool // we may not look at it
	packets bool
	local   bool
	timeout time.Duration // in the call's direction, or 0
	ended   bool          // a call that has moved a part returns here
}

func inspect(t thread, row syscalls.Restart) *file {
	if row.Waits == syscalls.NoDescriptor {
		return new(file)
	}
	fd := int(int32(t.Args[row.FD]))
	stat, flags, err := procfs.Descriptor(t.TID, fd)
	if err != nil {
		return new(file)
	}
	f := &file{
		identity: [2]uint64{stat.Dev, stat.Ino}, kind: stat.Mode & unix.S_IFMT, major: unix.Major(stat.Rdev),
		nonblocking: flags&unix.O_NONBLOCK != 0,
	}
	if !f.isSocket() || f.nonblocking {
		return f
	}
	socket, err := procfs.CopyDescriptor(t.TID, fd)
	f.opaque = err != nil
	if !f.opaque {
		f.inspectSocket(socket, row.Waits)
		_ = unix.Close(socket) // the program has it still
	}
	return f
}

// inspectSocket leaves at 0 what the socket will not tell.
func (f *file) inspectSocket(socket int, waits syscalls.Wait) {
	kind, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_TYPE)
	domain, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	f.packets, f.local = kind != unix.SOCK_STREAM, domain == unix.AF_UNIX

	state := []unix.PollFd{{Fd: int32(socket)}}
	_, _ = unix.Poll(state, 0)
	option, ending := unix.SO_SNDTIMEO, int16(unix.POLLHUP)
	if waits == syscalls.ToReceive {
		option, ending = unix.SO_RCVTIMEO, unix.POLLHUP|unix.POLLERR
		atMark, _ := unix.IoctlGetInt(socket, unix.SIOCATMARK)
		f.ended = atMark == 1
	}
	f.ended = f.ended || state[0].Revents&ending == ending
	if timeout, err := unix.GetsockoptTimeval(socket, unix.SOL_SOCKET, option); err == nil {
		f.timeout = time.Duration(max(0, timeout.Nano()))
	}
}

func (f *file) isSocket() bool { return f.kind == unix.S_IFSOCK }

func (f *file) isPipe() bool { return f.kind == unix.S_IFIFO }

// isMemoryDevice is true of /dev/zero, /dev/urandom and their kin.
func (f *file) isMemoryDevice() bool { return f.kind == unix.S_IFCHR && f.major == 1 }

func (f *file) isTerminal() bool {
	const console, auxiliary, firstPty, lastPty, modem, usbSerial, serial = 4, 5, 136, 143, 166, 188, 204
	switch f.major {
	case console, auxiliary, modem, usbSerial, serial:
		return f.kind == unix.S_IFCHR
	}
	return f.kind == unix.S_IFCHR && firstPty <= f.major && f.major <= lastPty
}

// movesAll reports whether a call on the file returns a part only for a signal, a timeout, or a cause that the rest will meet too.
func (f *file) movesAll(row syscalls.Restart) bool {
	switch {
	case f.isMemoryDevice():
		return true
	case f.kind == unix.S_IFREG || f.kind == unix.S_IFBLK:
		return row.Data == syscalls.Spliced
	case f.nonblocking || f.ended || row.Waits == syscalls.ToReceive && row.Flags == 0:
		return false
	case f.isSocket():
		return f.packets == (row.Data == syscalls.Messages)
	}
	return f.isTerminal() || f.isPipe() && row.Data != syscalls.Spliced
}
