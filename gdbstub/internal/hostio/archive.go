package hostio

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// Archive is one client's open files, for a target whose files are not the server's.
// They can only be read, and no path reaches the kernel. The zero value has none.
type Archive struct {
	open map[int]*io.SectionReader
	last int
}

const maxOpen = 1 << 16

// Serve answers one packet, if it knows the operation. find returns a file, or nil.
func (a *Archive) Serve(args *wire.Args, out *wire.Reply, find func(path string) *io.SectionReader) (known bool, err error) {
	var call func() (result, error)
	switch name := args.Until(":"); name {
	case "setfs":
		args.Expect(":").Int()
		call = func() (result, error) { return result{}, nil }
	case "open":
		path, flags, _ := string(args.Expect(":").Hex()), args.Expect(",").Int(), args.Expect(",").Int()
		call = func() (result, error) { return a.openFile(find(path), flags) }
	case "close":
		fd := args.Expect(":").Int()
		call = func() (result, error) { delete(a.open, fd); return result{}, nil }
	case "pread":
		file, size, offset := a.open[args.Expect(":").Int()], args.Expect(",").Number(), args.Expect(",").Number()
		call = func() (result, error) { return readArchived(file, size, offset) }
	case "fstat":
		file := a.open[args.Expect(":").Int()]
		call = func() (result, error) { return describeArchived(file, unix.EBADF) }
	case "stat", "lstat":
		path := string(args.Expect(":").Hex())
		call = func() (result, error) { return describeArchived(find(path), unix.ENOENT) }
	default:
		return false, nil
	}
	return true, answer(args, out, call)
}

func (a *Archive) openFile(file *io.SectionReader, flags int) (result, error) {
	switch {
	case flags != 0:
		return result{}, unix.EROFS
	case file == nil:
		return result{}, unix.ENOENT
	case len(a.open) == maxOpen:
		return result{}, unix.EMFILE
	case a.open == nil:
		a.open = map[int]*io.SectionReader{}
	}
	a.last++
	a.open[a.last] = file
	return result{value: a.last}, nil
}

func readArchived(file *io.SectionReader, size, offset uint64) (result, error) {
	if file == nil {
		return result{}, unix.EBADF
	}
	buffer := make([]byte, min(size, wire.MaxPacket))
	n, err := file.ReadAt(buffer, int64(offset))
	if err != nil && !errors.Is(err, io.EOF) {
		return result{}, unix.EIO
	}
	return withData(wire.Fitting(buffer[:n]), nil)
}

func describeArchived(file *io.SectionReader, missing unix.Errno) (result, error) {
	if file == nil {
		return result{}, missing
	}
	return encodeStat(&unix.Stat_t{Mode: unix.S_IFREG | 0o555, Nlink: 1, Size: file.Size()})
}
