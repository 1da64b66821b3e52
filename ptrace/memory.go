package ptrace

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// Memory is a process's address space, whatever its page protections. It outlives the
// thread that it was opened through, but not an exec. Any goroutine may use it, but since
// Linux 7.1 only the tracer's thread gets past the protections.
type Memory struct {
	fd     int
	owner  memoryOwner
	closed error // what every access gives, or nil
}

// NoMemory stands in for an address space that could not be opened.
func NoMemory(why error) *Memory { return &Memory{closed: why} }

// OpenMemory opens the address space that a thread runs in.
func OpenMemory(tid TID) (*Memory, error) {
	fd, err := openMemoryFile(tid)
	if err != nil {
		return nil, fmt.Errorf("open the memory of thread %d: %w", tid, err)
	}
	return &Memory{fd: fd, owner: memoryOwner{thread: tid, processes: []TID{processOf(tid)}}}, nil
}

// Share says that another traced process runs in the address space, until Unshare.
func (m *Memory) Share(pid TID) { m.owner.add(pid) }

// Unshare says that a process has ended, has execed, or is being let go.
func (m *Memory) Unshare(pid TID) { m.owner.remove(pid) }

// Close releases the address space.
func (m *Memory) Close() {
	if m.closed == nil {
		_ = unix.Close(m.fd) // nothing is buffered
		m.closed = unix.ESRCH
	}
}

// Read fills buffer from addr. A short count comes with an error.
func (m *Memory) Read(addr arch.Addr, buffer []byte) (int, error) {
	return m.move("read", unix.Pread, addr, buffer)
}

// Write stores data at addr.
func (m *Memory) Write(addr arch.Addr, data []byte) error {
	_, err := m.move("write", unix.Pwrite, addr, data)
	return err
}

func (m *Memory) move(action string, call func(int, []byte, int64) (int, error), addr arch.Addr, data []byte) (int, error) {
	if m.closed != nil {
		return 0, fmt.Errorf("%s memory at %v: %w", action, addr, m.closed)
	}
	done := 0
	for done < len(data) {
		n, err := call(m.fd, data[done:], int64(addr)+int64(done))
		switch {
		case errors.Is(err, unix.EINTR), errors.Is(err, unix.EIO) && m.owner.replace(m.fd):
			continue
		case err == nil && n == 0:
			err = unix.ESRCH
		}
		if err != nil {
			return done, fmt.Errorf("%s memory at %v: %w", action, addr+arch.Addr(done), err)
		}
		done += n
	}
	return done, nil
}
