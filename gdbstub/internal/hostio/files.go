package hostio

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// Files are one client's open files. The zero value has none.
type Files struct {
	StandIns StandIns
	open     map[int]bool
	root     string // of the file system that paths are in, unless that is the server's
	buffer   []byte
}

// Close closes what the client has left open.
func (f *Files) Close() {
	for fd := range f.open {
		_ = unix.Close(fd) // no one is left to tell
	}
	f.open = nil
}

// Serve answers one packet. It asks root for a process's root directory.
func (f *Files) Serve(args *wire.Args, out *wire.Reply, root func(pid int) (string, error)) error {
	return serve(args, out, func(c call) (result, error) { return f.perform(c, root) })
}

func (f *Files) perform(c call, root func(pid int) (string, error)) (_ result, err error) {
	if !f.open[c.fd] {
		c.fd = -1 // not the client's, so the kernel is to refuse it
	}
	if standIn, found := f.StandIns.lookUp(c); found {
		return standIn.answer(c, f.openContents)
	}
	dir, name := filepath.Split(c.path)
	switch c.operation {
	case "setfs":
		f.root = ""
		if c.pid != 0 {
			f.root, err = root(c.pid)
		}
		return result{}, err
	case "open":
		return f.openFile(c.path, c.flags, c.mode)
	case "close":
		delete(f.open, c.fd)
		return result{}, unix.Close(c.fd)
	case "pread":
		if f.buffer == nil {
			f.buffer = make([]byte, wire.MaxPacket)
		}
		n, err := unix.Pread(c.fd, f.buffer[:c.size], c.offset)
		return withData(wire.Fitting(f.buffer[:max(n, 0)]), err)
	case "pwrite":
		n, err := unix.Pwrite(c.fd, c.data, c.offset)
		return result{value: n}, err
	case "fstat":
		return describe(c.fd)
	case "stat":
		return f.locate(c.path, 0, describe)
	case "lstat":
		return f.locate(c.path, unix.O_NOFOLLOW, describe)
	case "unlink":
		return f.locate(dir+".", 0, func(parent int) (result, error) { return result{}, unix.Unlinkat(parent, name, 0) })
	case "readlink":
		return f.locate(dir+".", 0, func(parent int) (result, error) {
			target := make([]byte, unix.PathMax)
			n, err := unix.Readlinkat(parent, name, target)
			return withData(target[:max(n, 0)], err)
		})
	}
	return result{}, wire.ErrUnsupported
}

// openPath opens a file in the chosen file system, whose symbolic links do not lead out of it.
func (f *Files) openPath(path string, flags int, mode uint32) (int, error) {
	flags |= unix.O_CLOEXEC
	if f.root == "" {
		return unix.Open(path, flags, mode)
	}
	root, err := unix.Open(f.root, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(root) }()
	if flags&unix.O_CREAT == 0 {
		mode = 0
	}
	return unix.Openat2(root, path, &unix.OpenHow{Flags: uint64(flags), Mode: uint64(mode), Resolve: unix.RESOLVE_IN_ROOT})
}

// locate runs use on a descriptor that only names the file.
func (f *Files) locate(path string, flags int, use func(fd int) (result, error)) (result, error) {
	fd, err := f.openPath(path, unix.O_PATH|flags, 0)
	if err != nil {
		return result{}, err
	}
	defer func() { _ = unix.Close(fd) }()
	return use(fd)
}

var openFlags = map[int]int{1: unix.O_WRONLY, 2: unix.O_RDWR, 8: unix.O_APPEND, 0x200: unix.O_CREAT, 0x400: unix.O_TRUNC, 0x800: unix.O_EXCL}

func (f *Files) openFile(path string, wanted, mode int) (result, error) {
	flags := unix.O_NONBLOCK | unix.O_NOCTTY // a FIFO must not hang the server
	for bit, flag := range openFlags {
		if wanted&bit != 0 {
			flags |= flag
			wanted &^= bit
		}
	}
	if wanted != 0 {
		return result{}, unix.EINVAL
	}
	fd, err := f.openPath(path, flags, uint32(mode&0o777))
	if err != nil {
		return result{}, err
	}
	return f.give(fd), nil
}

func (f *Files) openContents(contents []byte) (result, error) {
	fd, err := unix.MemfdCreate("stand-in", unix.MFD_CLOEXEC)
	if err != nil {
		return result{}, err
	}
	if _, err := unix.Write(fd, contents); err != nil {
		return result{}, errors.Join(err, unix.Close(fd))
	}
	return f.give(fd), nil
}

// give makes a descriptor the client's.
func (f *Files) give(fd int) result {
	if f.open == nil {
		f.open = map[int]bool{}
	}
	f.open[fd] = true
	return result{value: fd}
}

// describe returns the protocol's struct stat.
func describe(fd int) (result, error) {
	var s unix.Stat_t
	if err := unix.Fstat(fd, &s); err != nil {
		return result{}, fmt.Errorf("stat: %w", err)
	}
	return encodeStat(&s)
}
