package transport

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// sockets listen on one port or path.
type sockets struct {
	*descriptors
	logf  logger
	where string
	// admit says where a new connection is from, and fails if it must be turned away.
	admit   func(fd int, peer unix.Sockaddr) (string, error)
	cleanUp func()
}

func (s *sockets) Announce() { s.logf("Listening on %s", s.where) }

func (s *sockets) Accept() (*Stream, error) {
	for {
		var client int
		var peer unix.Sockaddr
		err := s.when(s.fds, unix.POLLIN, false, func(fd int) (err error) {
			client, peer, err = unix.Accept4(fd, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
			return err
		})
		if errors.Is(err, unix.ECONNABORTED) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("accept a connection: %w", err)
		}
		origin, err := s.admit(client, peer)
		if err == nil {
			s.logf("Remote debugging from %s", origin)
			return newStream(false, client)
		}
		s.logf("Refused a connection from %s: %v", origin, err)
		closeAll([]int{client})
	}
}

func (s *sockets) Close() {
	s.descriptors.Close()
	if s.cleanUp != nil {
		s.cleanUp()
	}
}

// listen makes a listening socket, with the given options turned on.
func listen(family int, address unix.Sockaddr, options ...[2]int) (int, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	for _, option := range options {
		err = errors.Join(err, unix.SetsockoptInt(fd, option[0], option[1], 1))
	}
	if err == nil {
		err = unix.Bind(fd, address)
	}
	if err == nil {
		err = unix.Listen(fd, 8)
	}
	if err != nil {
		closeAll([]int{fd})
	}
	return fd, err
}

// trust admits a local user who could do as much without the stub: its own, root, or whoever ran it by sudo.
func trust(uid string) error {
	trusted := []string{"0", strconv.Itoa(os.Geteuid())}
	if os.Geteuid() == 0 {
		trusted = append(trusted, os.Getenv("SUDO_UID"))
	}
	if !slices.Contains(trusted, uid) {
		return fmt.Errorf("user %s is not the stub's own, root or the sudo caller", uid)
	}
	return nil
}

func listenUnix(path string, logf logger) (Listener, error) {
	address := &unix.SockaddrUnix{Name: path}
	fd, err := listen(unix.AF_UNIX, address)
	if errors.Is(err, unix.EADDRINUSE) && isAbandoned(path) && os.Remove(path) == nil {
		fd, err = listen(unix.AF_UNIX, address)
	}
	if errors.Is(err, unix.EINVAL) {
		err = errors.New("the path of a socket must have 1 to 107 bytes")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", path, err)
	}
	owned, err := own(fd)
	if err != nil {
		return nil, err
	}
	remove := sync.OnceFunc(func() { _ = os.Remove(path) }) // an abstract socket has no file
	return &sockets{owned, logf, path, admitUnix, remove}, nil
}

// isAbandoned reports whether path is a socket that nothing is bound to. It asks with a datagram
// socket, which a live listener refuses for its type and never sees as a client.
func isAbandoned(path string) bool {
	info, err := os.Lstat(path)
	if err != nil || info.Mode().Type() != os.ModeSocket {
		return false
	}
	probe, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeAll([]int{probe})
	return errors.Is(unix.Connect(probe, &unix.SockaddrUnix{Name: path}), unix.ECONNREFUSED)
}

func admitUnix(fd int, _ unix.Sockaddr) (string, error) {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return "an unknown process", err
	}
	return fmt.Sprintf("process %d", peer.Pid), trust(fmt.Sprint(peer.Uid))
}
