//go:build amd64

package space

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch/amd64"
)

// Handle is the recorder's descriptor of a mapped file.
//
// A *borrowed* one shares the program's open file description. Unlike an open of our own, that
// breaks no lease, keeps none from being granted, and shows in no inotify event. But it keeps the
// program's locks held, so it must not outlast the mapping.
type Handle struct {
	fd       int
	borrowed bool
	pathOnly bool // it is O_PATH, and to read it takes an open
}

// Open returns a handle that is not borrowed.
func Open(path string) (*Handle, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return &Handle{fd: fd}, nil
}

// Borrow takes over a duplicate of the program's descriptor.
func Borrow(fd int) *Handle { return &Handle{fd: fd, borrowed: true} }

// Close frees the handle.
func (h *Handle) Close() { _ = unix.Close(h.fd) } // it was only read

func (h *Handle) path() string { return fmt.Sprintf("/proc/self/fd/%d", h.fd) }

func (h *Handle) stat() (stat unix.Stat_t, err error) {
	err = unix.Fstat(h.fd, &stat)
	return stat, err
}

// sameDescription reports whether two handles are known to share one.
func (h *Handle) sameDescription(other *Handle) bool {
	const kcmpFile = 0
	self := uintptr(os.Getpid())
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, self, self, kcmpFile, uintptr(h.fd), uintptr(other.fd), 0)
	return errno == 0 && order == 0
}

// giveBack trades a borrowed description for one that does not count as open.
func (h *Handle) giveBack() {
	if fd, err := unix.Open(h.path(), unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
		h.Close()
		*h = Handle{fd: fd, pathOnly: true}
	}
}

// chunks passes on the first size bytes, chunk by chunk, for as long as use returns true.
func (h *Handle) chunks(size uint64, use func([]byte) bool) error {
	return h.view(0, size, func(data []byte) bool {
		for chunk := range slices.Chunk(data, chunkSize) {
			if !use(chunk) {
				return false
			}
		}
		return true
	})
}

// view passes on the bytes from offset to end in pieces, for as long as use returns true. It reads
// through a mapping, which neither inotify nor O_DIRECT has a say in.
func (h *Handle) view(offset, end uint64, use func([]byte) bool) (err error) {
	const mostAtOnce = 64 * chunkSize
	if h.pathOnly {
		h, err = Open(h.path())
		if err != nil {
			return err
		}
		defer h.Close()
	}
	for more := true; more && err == nil && offset < end; offset += mostAtOnce {
		more, err = h.viewPiece(offset, min(end-offset, mostAtOnce), use)
	}
	return err
}

func (h *Handle) viewPiece(offset, size uint64, use func([]byte) bool) (more bool, err error) {
	skipped := offset % amd64.PageSize
	mapped, err := unix.Mmap(h.fd, int64(offset-skipped), int(skipped+size), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_POPULATE)
	if err != nil { // a file of huge pages wants other offsets
		data := make([]byte, size)
		err = h.read(data, int64(offset))
		return err == nil && use(data), err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil { // it has been truncated
			err = io.ErrUnexpectedEOF
		}
		_ = unix.Munmap(mapped) // cannot fail for a whole mapping
	}()
	return use(mapped[skipped:]), nil
}

func (h *Handle) read(buffer []byte, offset int64) error {
	for len(buffer) > 0 {
		n, err := unix.Pread(h.fd, buffer, offset)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case n == 0:
			return io.ErrUnexpectedEOF
		default:
			buffer, offset = buffer[n:], offset+int64(n)
		}
	}
	return nil
}

// ReadAt implements io.ReaderAt, for bytes that the file has.
func (h *Handle) ReadAt(buffer []byte, offset int64) (n int, err error) {
	err = h.view(uint64(offset), uint64(offset)+uint64(len(buffer)), func(data []byte) bool {
		n += copy(buffer[n:], data)
		return true
	})
	return n, err
}
