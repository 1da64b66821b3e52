// Package hostio serves the vFile packets, by which a client uses the server's files.
package hostio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// Files are one client's open files. The zero value has none.
type Files struct {
	open   map[int]bool
	root   string // of the file system that paths are in, unless that is the server's
	buffer []byte
}

// Close closes what the client has left open.
func (f *Files) Close() {
	for fd := range f.open {
		_ = unix.Close(fd) // no one is left to tell
	}
	f.open = nil
}

// result is a call's value, and the data that goes with it, if any.
type result struct {
	value int
	data  []byte
}

func withData(data []byte, err error) (result, error) { return result{len(data), data}, err }

// An operation parses its arguments, and returns the call to make if they were good.
type operation func(*Files, *wire.Args) func() (result, error)

var operations = map[string]operation{
	"open": (*Files).openFile, "close": (*Files).closeFile, "pread": (*Files).read, "pwrite": (*Files).write,
	"fstat": (*Files).fstat, "stat": statPath(0), "lstat": statPath(unix.O_NOFOLLOW),
	"unlink": (*Files).unlink, "readlink": (*Files).readlink,
}

// Serve answers one packet, if it knows the operation. It asks root for a process's root directory.
func (f *Files) Serve(args *wire.Args, out *wire.Reply, root func(pid int) (string, error)) (known bool, err error) {
	name := args.Until(":")
	parse, known := operations[name]
	if name == "setfs" {
		parse, known = setRoot(root), true
	}
	if !known {
		return false, nil
	}
	return true, answer(args, out, parse(f, args.Expect(":")))
}

// answer makes a call, if its arguments were good.
func answer(args *wire.Args, out *wire.Reply, call func() (result, error)) error {
	if err := args.End(); err != nil {
		return err
	}
	switch result, err := call(); {
	case err != nil:
		out.Printf("F-1,%x", protocolErrno(err))
	case result.data != nil:
		out.Printf("F%x;", result.value).Binary(result.data)
	default:
		out.Printf("F%x", result.value)
	}
	return nil
}

// sharedErrnos have the same numbers in the protocol as in Linux.
var sharedErrnos = []unix.Errno{
	unix.EPERM, unix.ENOENT, unix.EINTR, unix.EIO, unix.EBADF, unix.EACCES, unix.EFAULT, unix.EBUSY, unix.EEXIST, unix.ENODEV,
	unix.ENOTDIR, unix.EISDIR, unix.EINVAL, unix.ENFILE, unix.EMFILE, unix.EFBIG, unix.ENOSPC, unix.ESPIPE, unix.EROFS,
}

func protocolErrno(err error) int {
	const nameTooLong, unknown = 91, 9999
	errno, _ := errors.AsType[unix.Errno](err)
	switch {
	case slices.Contains(sharedErrnos, errno):
		return int(errno)
	case errno == unix.ENAMETOOLONG:
		return nameTooLong
	}
	return unknown
}

func setRoot(root func(pid int) (string, error)) operation {
	return func(f *Files, args *wire.Args) func() (result, error) {
		pid := args.Int()
		return func() (_ result, err error) {
			if f.root = ""; pid != 0 {
				f.root, err = root(pid)
			}
			return result{}, err
		}
	}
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

func (f *Files) openFile(args *wire.Args) func() (result, error) {
	path, wanted, mode := string(args.Hex()), args.Expect(",").Int(), args.Expect(",").Int()
	return func() (result, error) {
		flags := unix.O_NONBLOCK | unix.O_NOCTTY // a FIFO must not hang the server
		for bit, flag := range openFlags {
			if wanted&bit != 0 {
				flags, wanted = flags|flag, wanted&^bit
			}
		}
		if wanted != 0 {
			return result{}, unix.EINVAL
		}
		fd, err := f.openPath(path, flags, uint32(mode&0o777))
		if err == nil {
			if f.open == nil {
				f.open = map[int]bool{}
			}
			f.open[fd] = true
		}
		return result{value: fd}, err
	}
}

// descriptor parses a descriptor. One that the client did not open becomes -1, which the kernel refuses.
func (f *Files) descriptor(args *wire.Args) int {
	if fd := args.Int(); f.open[fd] {
		return fd
	}
	return -1
}

func (f *Files) closeFile(args *wire.Args) func() (result, error) {
	fd := f.descriptor(args)
	return func() (result, error) {
		delete(f.open, fd)
		return result{}, unix.Close(fd)
	}
}

func (f *Files) read(args *wire.Args) func() (result, error) {
	fd, size, offset := f.descriptor(args), args.Expect(",").Number(), args.Expect(",").Number()
	return func() (result, error) {
		if f.buffer == nil {
			f.buffer = make([]byte, wire.MaxPacket)
		}
		n, err := unix.Pread(fd, f.buffer[:min(size, wire.MaxPacket)], int64(offset))
		return withData(wire.Fitting(f.buffer[:max(n, 0)]), err)
	}
}

func (f *Files) write(args *wire.Args) func() (result, error) {
	fd, offset, data := f.descriptor(args), args.Expect(",").Number(), args.Expect(",").Binary()
	return func() (result, error) {
		n, err := unix.Pwrite(fd, data, int64(offset))
		return result{value: n}, err
	}
}

func (f *Files) fstat(args *wire.Args) func() (result, error) {
	fd := f.descriptor(args)
	return func() (result, error) { return describe(fd) }
}

func statPath(flags int) operation {
	return func(f *Files, args *wire.Args) func() (result, error) {
		path := string(args.Hex())
		return func() (result, error) { return f.locate(path, flags, describe) }
	}
}

// describe returns the protocol's struct stat.
func describe(fd int) (result, error) {
	var s unix.Stat_t
	if err := unix.Fstat(fd, &s); err != nil {
		return result{}, fmt.Errorf("stat: %w", err)
	}
	return encodeStat(&s)
}

func encodeStat(s *unix.Stat_t) (result, error) {
	return withData(binary.Append(nil, binary.BigEndian, struct {
		Dev, Ino, Mode, Nlink, UID, GID, Rdev uint32
		Size, Blksize, Blocks                 int64
		Atime, Mtime, Ctime                   uint32
	}{
		uint32(s.Dev), uint32(s.Ino), s.Mode, uint32(s.Nlink), s.Uid, s.Gid, uint32(s.Rdev),
		s.Size, s.Blksize, s.Blocks, uint32(s.Atim.Sec), uint32(s.Mtim.Sec), uint32(s.Ctim.Sec),
	}))
}

// inParent makes a call on the last part of a path, without following that.
func (f *Files) inParent(args *wire.Args, call func(dir int, name string) (result, error)) func() (result, error) {
	dir, name := filepath.Split(string(args.Hex()))
	return func() (result, error) {
		return f.locate(dir+".", 0, func(fd int) (result, error) { return call(fd, name) })
	}
}

func (f *Files) unlink(args *wire.Args) func() (result, error) {
	return f.inParent(args, func(dir int, name string) (result, error) { return result{}, unix.Unlinkat(dir, name, 0) })
}

func (f *Files) readlink(args *wire.Args) func() (result, error) {
	return f.inParent(args, func(dir int, name string) (result, error) {
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(dir, name, target)
		return withData(target[:max(n, 0)], err)
	})
}
