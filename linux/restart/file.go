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

	// Of a socket or a terminal that is being read:
	lowWater int64         // the least that a read waits for
	gap      time.Duration // the longest that it waits for a further byte, or 0
	queued   int64

	// Of a socket:
	opaque      bool // we may not look at it
	packets     bool
	local       bool
	timeout     time.Duration // in the call's direction, or 0
	ended       bool          // a call that has moved a part returns here
	descriptors bool          // some are queued in it
}

func inspect(t thread, row syscalls.Restart) *file {
	if row.Waits == syscalls.NoDescriptor {
		return new(file)
	}
	fd := int(int32(t.Args[row.FD]))
	opened, err := procfs.ReadDescriptor(t.TID, fd)
	stat := &opened.Stat
	if err != nil {
		return new(file)
	}
	f := &file{
		identity: [2]uint64{stat.Dev, stat.Ino}, kind: stat.Mode & unix.S_IFMT, major: unix.Major(stat.Rdev),
		nonblocking: opened.Flags&unix.O_NONBLOCK != 0, descriptors: opened.QueuedDescriptors > 0,
	}
	ptmx := unix.Mkdev(5, 2) // it tells the settings of the other end
	readsTerminal := f.isTerminal() && row.Waits == syscalls.ToReceive && stat.Rdev != ptmx
	if !f.isSocket() && !readsTerminal || f.nonblocking {
		return f
	}
	copied, err := procfs.CopyDescriptor(t.TID, fd)
	if err != nil {
		f.opaque = f.isSocket()
		return f
	}
	defer func() { _ = unix.Close(copied) }() // the program has it still
	if f.isSocket() {
		f.inspectSocket(copied, row.Waits)
	} else {
		f.inspectTerminal(copied)
	}
	if row.Waits == syscalls.ToReceive {
		queued, _ := unix.IoctlGetUint32(copied, unix.TIOCINQ) // else none is
		f.queued = int64(queued)
	}
	return f
}

func (f *file) inspectTerminal(terminal int) {
	const mostAtOnce, timerUnit = 64, 100 * time.Millisecond // since Linux 5.11
	settings, err := unix.IoctlGetTermios(terminal, unix.TCGETS)
	if err == nil && settings.Lflag&unix.ICANON == 0 {
		f.lowWater = min(int64(settings.Cc[unix.VMIN]), mostAtOnce)
		f.gap = time.Duration(settings.Cc[unix.VTIME]) * timerUnit
	}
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
		lowWater, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVLOWAT)
		f.lowWater = int64(lowWater)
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
