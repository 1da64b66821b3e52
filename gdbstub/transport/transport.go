// Package transport brings clients to the stub: over TCP, a Unix socket, a serial device or stdio.
package transport

import (
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

// Listener yields one client after another.
type Listener interface {
	// Announce logs that a client can connect.
	Announce()
	// Accept waits for a client that is allowed in.
	Accept() (*Stream, error)
	// Close ends Accept. Any goroutine may call it, any number of times.
	Close()
}

// Kind is a way to connect.
type Kind uint8

// The kinds.
const (
	TCP Kind = iota
	Unix
	Serial
	Stdio
)

const unixPrefix = "unix:"

// KindOf tells the kind from the COMM argument of the command line.
func KindOf(comm string) Kind {
	switch {
	case comm == "-" || comm == "stdio":
		return Stdio
	case strings.HasPrefix(comm, unixPrefix):
		return Unix
	case !strings.Contains(comm, "/") && (strings.Contains(comm, ":") || strings.Trim(comm, "0123456789") == ""):
		return TCP
	}
	return Serial
}

// Listen claims the address or the device that comm names. The lines that tools look for go to log.
func Listen(comm string, log io.Writer) (Listener, error) {
	logf := func(format string, args ...any) { _, _ = fmt.Fprintf(log, format+"\n", args...) }
	switch KindOf(comm) {
	case TCP:
		return listenTCP(comm, logf)
	case Unix:
		return listenUnix(strings.TrimPrefix(comm, unixPrefix), logf)
	case Stdio:
		return &device{"stdio", logf, openStdio}, nil
	}
	trial, err := openSerial(comm)
	if err != nil {
		return nil, err
	}
	trial.Close()
	return &device{comm, logf, func() (*Stream, error) { return openSerial(comm) }}, nil
}

type logger func(format string, args ...any)

// device is a line that is always connected.
type device struct {
	name string
	logf logger
	open func() (*Stream, error)
}

func (*device) Announce() {}
func (*device) Close()    {}

func (d *device) Accept() (*Stream, error) {
	stream, err := d.open()
	if err == nil {
		d.logf("Remote debugging using %s", d.name)
	}
	return stream, err
}

func openStdio() (*Stream, error) {
	var fds []int
	for _, standard := range []uintptr{0, 1} {
		fd, err := unix.FcntlInt(standard, unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			closeAll(fds)
			return nil, fmt.Errorf("use stdio: %w", err)
		}
		fds = append(fds, fd)
	}
	return newStream(true, fds...)
}

// openSerial puts the line in raw mode, and leaves its speed as stty set it.
func openSerial(path string) (*Stream, error) {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		err = makeRaw(fd)
		if err != nil {
			closeAll([]int{fd})
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not HOST:PORT, :PORT, unix:PATH or -, nor a serial device: %w", path, err)
	}
	return newStream(false, fd)
}

func makeRaw(fd int) error {
	mode, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return err
	}
	mode.Iflag, mode.Oflag, mode.Lflag = 0, 0, 0
	mode.Cflag = mode.Cflag&^(unix.CSIZE|unix.PARENB) | unix.CS8 | unix.CLOCAL | unix.CREAD
	mode.Cc[unix.VMIN], mode.Cc[unix.VTIME] = 1, 0
	return unix.IoctlSetTermios(fd, unix.TCSETS, mode)
}
