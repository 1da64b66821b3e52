package dap

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"unicode/utf8"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// stream turns what the program writes to one descriptor into output events.
type stream struct {
	category    string
	client      *client
	ours, their *os.File
	raw         syscall.RawConn // of ours

	mu      sync.Mutex
	partial []byte // the start of a UTF-8 character
}

// openStream uses a pseudo-terminal if there is one, since C buffers what goes into a pipe.
func openStream(client *client, category string) (*stream, error) {
	ours, their, err := openPseudoTerminal()
	if err != nil {
		ours, their, err = os.Pipe()
	}
	if err != nil {
		return nil, err
	}
	s := &stream{category: category, client: client, ours: ours, their: their}
	s.raw, err = ours.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, s.ours.Close(), s.their.Close())
	}
	go func() {
		_ = s.raw.Read(func(fd uintptr) bool { // it ends when the stream is closed
			for s.forward(fd) {
			}
			return false
		})
	}()
	return s, nil
}

func openPseudoTerminal() (master, slave *os.File, err error) {
	master, slave, err = pty.Open()
	if err != nil {
		return nil, nil, err
	}
	fd := int(master.Fd())
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err == nil {
		modes.Oflag &^= unix.OPOST // no carriage returns
		err = errors.Join(unix.IoctlSetTermios(fd, unix.TCSETS, modes), unix.SetNonblock(fd, true))
	}
	if err != nil {
		return nil, nil, errors.Join(err, master.Close(), slave.Close())
	}
	return master, slave, nil
}

// forward sends one read's worth, and reports whether there may be more.
func (s *stream) forward(fd uintptr) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	var buffer [32 << 10]byte
	held := copy(buffer[:], s.partial)
	n, err := unix.Read(int(fd), buffer[held:])
	if n <= 0 {
		return errors.Is(err, unix.EINTR)
	}
	text := buffer[:held+n]
	whole := len(text)
	for i := max(0, len(text)-utf8.UTFMax+1); i < len(text) && whole == len(text); i++ {
		if !utf8.FullRune(text[i:]) {
			whole = i
		}
	}
	s.partial = append(s.partial[:0], text[whole:]...)
	if whole > 0 {
		s.client.show(s.category, string(text[:whole]))
	}
	return true
}

// flush sends all that has been written so far. The bound is for a child that never stops writing.
func (s *stream) flush() {
	const mostReads = 64
	_ = s.raw.Control(func(fd uintptr) { // it may have been closed
		for i := 0; i < mostReads && s.forward(fd); i++ {
		}
	})
}

// Close does not wait for a writer that outlives the session.
func (s *stream) Close() error {
	s.flush()
	go s.ours.Close() //nolint:errcheck // nothing was written to it
	return s.their.Close()
}
