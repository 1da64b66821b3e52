//go:build amd64

package space

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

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
	probes   int
	watch    *openWatch // or nil
}

// Open returns a handle that is not borrowed.
func Open(path string) (*Handle, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return &Handle{fd: fd}, nil
}

// Borrow returns a handle for a process's descriptor of the given file, or nil if Linux will not lend it.
func Borrow(pid, fd int, file Inode) *Handle {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = unix.Close(process) }()
	fd, err = unix.PidfdGetfd(process, fd, 0)
	if err != nil {
		return nil
	}
	h := &Handle{fd: fd, borrowed: true}
	if stat, err := h.stat(); err != nil || InodeOf(&stat) != file { // a thread can have descriptors of its own
		h.Close()
		return nil
	}
	return h
}

// Close frees the handle.
func (h *Handle) Close() {
	h.watch.close()
	_ = unix.Close(h.fd) // it was only read
}

func (h *Handle) path() string { return fmt.Sprintf("/proc/self/fd/%d", h.fd) }

func (h *Handle) stat() (stat unix.Stat_t, err error) {
	err = unix.Fstat(h.fd, &stat)
	return stat, err
}

func (h *Handle) fcntl(command, arg int) (int, error) {
	return unix.FcntlInt(uintptr(h.fd), command, arg)
}

func (h *Handle) leased() bool {
	lease, err := h.fcntl(unix.F_GETLEASE, 0)
	return err == nil && lease != unix.F_UNLCK
}

// sameDescription reports whether two handles are known to share one.
func (h *Handle) sameDescription(other *Handle) bool {
	const kcmpFile = 0
	self := uintptr(os.Getpid())
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, self, self, kcmpFile, uintptr(h.fd), uintptr(other.fd), 0)
	return errno == 0 && order == 0
}

// giveBack trades a borrowed description for one of our own, unless that would break a lease.
func (h *Handle) giveBack() {
	if !h.borrowed || h.leased() {
		return
	}
	if own, err := Open(h.path()); err == nil {
		_ = unix.Close(h.fd) // it was only read
		h.fd, h.borrowed = own.fd, false
	}
}

// OpenForWriting reports whether any process has the file open or mapped for writing, and
// whether that could be told. Stores through a mapping need not change the file's times.
func (h *Handle) OpenForWriting() (open, known bool) {
	if h.borrowed {
		flags, _ := h.fcntl(unix.F_GETFL, 0) // these cannot fail
		signal, _ := h.fcntl(unix.F_GETSIG, 0)
		owner, _ := h.fcntl(unix.F_GETOWN, 0)
		switch {
		case flags&unix.O_ACCMODE != unix.O_RDONLY:
			return true, true
		case h.leased():
			return false, true
		case signal != 0 || owner != 0: // the end of our lease would reset them
			return false, false
		}
	}
	// The kernel grants a read lease only if nobody does.
	_, err := h.fcntl(unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = h.fcntl(unix.F_SETLEASE, unix.F_UNLCK) // we hold it
	}
	open = errors.Is(err, unix.EAGAIN)
	return open, open || err == nil
}

// hasHadWriter is OpenForWriting for asking often. A writer's open would be held up or refused
// while we have the lease, so that is taken only after somebody has opened the file.
func (h *Handle) hasHadWriter() bool {
	const beforeWatching = 4 // a library is asked about a few times, and a watch slows our exit
	h.probes++
	if h.watch != nil {
		if opened, written := h.watch.news(); written || !opened {
			return written
		}
	} else if h.probes == beforeWatching {
		h.watch = watchOpens(h.path())
	}
	open, _ := h.OpenForWriting()
	return open
}

// ReadAt implements io.ReaderAt. A borrowed file is read through a mapping, which neither inotify nor O_DIRECT has a say in.
func (h *Handle) ReadAt(buffer []byte, offset int64) (int, error) {
	stat, err := h.stat()
	if err != nil {
		return 0, err
	}
	present := buffer[:max(0, min(int64(len(buffer)), stat.Size-offset))]
	read := h.read
	if h.borrowed {
		read = h.readMapped
	}
	const mostAtOnce = 16 << 20
	for done := 0; done < len(present); done += mostAtOnce {
		if err := read(present[done:min(done+mostAtOnce, len(present))], offset+int64(done)); err != nil {
			return done, err
		}
	}
	if len(present) < len(buffer) {
		return len(present), io.EOF
	}
	return len(buffer), nil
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

func (h *Handle) readMapped(buffer []byte, offset int64) (err error) {
	skipped := offset % amd64.PageSize
	mapped, err := unix.Mmap(h.fd, offset-skipped, int(skipped)+len(buffer), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_POPULATE)
	if err != nil {
		return h.read(buffer, offset)
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil { // it has been truncated
			err = io.ErrUnexpectedEOF
		}
		_ = unix.Munmap(mapped) // cannot fail for a whole mapping
	}()
	copy(buffer, mapped[skipped:])
	return nil
}
