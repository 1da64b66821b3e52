package hostio

import (
	"bytes"
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// Archive is one client's open files, for a target whose files are not the server's.
// They can only be read, and no path reaches the kernel. The zero value has none.
type Archive struct {
	StandIns StandIns
	open     map[int]*io.SectionReader
	last     int
}

const maxOpen = 1 << 16

// Serve answers one packet. find returns a file, or nil.
func (a *Archive) Serve(args *wire.Args, out *wire.Reply, find func(path string) *io.SectionReader) error {
	return serve(args, out, func(c call) (result, error) {
		if standIn, found := a.StandIns.lookUp(c); found {
			return standIn.answer(c, a.openContents)
		}
		switch c.operation {
		case "setfs":
			return result{}, nil
		case "open":
			return a.openFile(find(c.path), c.flags)
		case "close":
			delete(a.open, c.fd)
			return result{}, nil
		case "pread":
			return readArchived(a.open[c.fd], c.size, c.offset)
		case "fstat":
			return describeArchived(a.open[c.fd], unix.EBADF)
		case "readlink":
			return result{}, unix.ENOENT
		case "stat", "lstat":
			return describeArchived(find(c.path), unix.ENOENT)
		}
		return result{}, wire.ErrUnsupported
	})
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

func (a *Archive) openContents(contents []byte) (result, error) {
	return a.openFile(io.NewSectionReader(bytes.NewReader(contents), 0, int64(len(contents))), 0)
}

func readArchived(file *io.SectionReader, size, offset int64) (result, error) {
	if file == nil {
		return result{}, unix.EBADF
	}
	buffer := make([]byte, size)
	n, err := file.ReadAt(buffer, offset)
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
