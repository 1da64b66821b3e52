// Package hostio serves the vFile packets, by which a client uses the server's files or those of an archive.
//
// A packet is parsed whole into a call before anything is done. A call that fails is answered
// with an errno, in the protocol's numbers; only a malformed or unknown packet is an error.
package hostio

import (
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// call is an operation, with those of the arguments that it has.
type call struct {
	operation, path      string
	pid, fd, flags, mode int
	size, offset         int64 // size is at most a packet's
	data                 []byte
}

func serve(args *wire.Args, out *wire.Reply, perform func(call) (result, error)) error {
	c := call{operation: args.Until(":")}
	args.Expect(":")
	switch c.operation {
	case "setfs":
		c.pid = args.Int()
	case "open":
		c.path, c.flags, c.mode = string(args.Hex()), args.Expect(",").Int(), args.Expect(",").Int()
	case "close", "fstat":
		c.fd = args.Int()
	case "pread":
		c.fd, c.size, c.offset = args.Int(), int64(min(args.Expect(",").Number(), wire.MaxPacket)), int64(args.Expect(",").Number())
	case "pwrite":
		c.fd, c.offset, c.data = args.Int(), int64(args.Expect(",").Number()), args.Expect(",").Binary()
	case "stat", "lstat", "unlink", "readlink":
		c.path = string(args.Hex())
	default:
		return wire.ErrUnsupported
	}
	if err := args.End(); err != nil {
		return err
	}
	switch result, err := perform(c); {
	case errors.Is(err, wire.ErrUnsupported):
		return wire.ErrUnsupported
	case err != nil:
		out.Printf("F-1,%x", protocolErrno(err))
	case result.data != nil:
		out.Printf("F%x;", result.value).Binary(result.data)
	default:
		out.Printf("F%x", result.value)
	}
	return nil
}

// result is a call's value, and the data that goes with it, if any.
type result struct {
	value int
	data  []byte
}

func withData(data []byte, err error) (result, error) { return result{len(data), data}, err }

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

func encodeStat(s *unix.Stat_t) (result, error) {
	return withData(binary.Append(nil, binary.BigEndian, struct {
		Dev, Ino, Mode, Nlink, UID, GID, Rdev uint32
		Size, Blksize, Blocks                 int64
		Atime, Mtime, Ctime                   uint32
	}{
		uint32(s.Dev), uint32(s.Ino), s.Mode, uint32(s.Nlink), s.Uid, s.Gid, uint32(s.Rdev),
		s.Size, int64(s.Blksize), s.Blocks, uint32(s.Atim.Sec), uint32(s.Mtim.Sec), uint32(s.Ctim.Sec),
	}))
}
