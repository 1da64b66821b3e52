package transport

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// descriptors are waited for in the kernel, by the calling thread. Go's poller would pass each
// packet through a second thread, since the tracer's is locked. Any goroutine may close them.
type descriptors struct {
	fds     []int
	closing int          // an eventfd that ends every wait
	use     sync.RWMutex // keeps a descriptor's number from being reused under a waiter
	closed  bool
	once    sync.Once
}

func own(fds ...int) (*descriptors, error) {
	closing, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		closeAll(fds)
		return nil, fmt.Errorf("create an eventfd: %w", err)
	}
	return &descriptors{fds: fds, closing: closing}, nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd) // nothing is buffered
	}
}

// when calls try whenever one of fds is ready, until it gives another result than "try again".
// If it is hopeful, it tries the first before waiting.
func (d *descriptors) when(fds []int, ready int16, hopeful bool, try func(fd int) error) error {
	d.use.RLock()
	defer d.use.RUnlock()
	if d.closed {
		return os.ErrClosed
	}
	polled := append(make([]unix.PollFd, 0, 2), unix.PollFd{Fd: int32(d.closing), Events: unix.POLLIN})
	for _, fd := range fds {
		polled = append(polled, unix.PollFd{Fd: int32(fd), Events: ready})
	}
	if hopeful {
		polled[1].Revents = ready
	}
	for polled[0].Revents == 0 {
		for _, p := range polled[1:] {
			if p.Revents != 0 {
				if err := try(int(p.Fd)); !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
					return err
				}
			}
		}
		if _, err := unix.Poll(polled, -1); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return os.ErrClosed
}

// Close ends the waits, and then releases the descriptors.
func (d *descriptors) Close() {
	d.once.Do(func() {
		_, _ = unix.Write(d.closing, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // one addition cannot overflow
		d.use.Lock()
		defer d.use.Unlock()
		d.closed = true
		closeAll(append(d.fds, d.closing))
	})
}

// Stream is a connection to a client.
type Stream struct {
	*descriptors // the first is read, and the last written
	// blocking descriptors are shared with other processes, which O_NONBLOCK would surprise.
	blocking bool
}

func newStream(blocking bool, fds ...int) (*Stream, error) {
	owned, err := own(fds...)
	if err != nil {
		return nil, err
	}
	return &Stream{owned, blocking}, nil
}

func (s *Stream) Read(buffer []byte) (n int, err error) {
	err = s.when(s.fds[:1], unix.POLLIN, false, func(fd int) (err error) {
		n, err = unix.Read(fd, buffer)
		return err
	})
	if err == nil && n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

// pipeBuf is what a pipe that polls as writable takes without blocking.
const pipeBuf = 4096

// TryWrite writes as much as needs no waiting. It leaves any error for Write to find.
func (s *Stream) TryWrite(data []byte) (done int) {
	s.use.RLock()
	defer s.use.RUnlock()
	fd := s.fds[len(s.fds)-1]
	for done < len(data) && !s.closed {
		piece := data[done:]
		if s.blocking {
			if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0); ready != 1 {
				break
			}
			piece = piece[:min(len(piece), pipeBuf)]
		}
		n, err := unix.Write(fd, piece)
		if err != nil {
			break
		}
		done += n
	}
	return done
}

func (s *Stream) Write(data []byte) (done int, err error) {
	for done < len(data) && err == nil {
		piece := data[done:]
		if s.blocking {
			piece = piece[:min(len(piece), pipeBuf)]
		}
		err = s.when(s.fds[len(s.fds)-1:], unix.POLLOUT, !s.blocking, func(fd int) error {
			n, err := unix.Write(fd, piece)
			done += max(n, 0)
			return err
		})
	}
	return done, err
}
