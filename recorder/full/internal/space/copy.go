//go:build amd64

package space

import (
	"bytes"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// chunkSize is the unit in which the versions of a file share their copies.
const chunkSize = 256 << 10

// store is memory outside the Go heap, of which some chunks are in use.
type store struct {
	memory []byte
	used   uint64 // bytes
	users  int    // chunks, of any copies
	// filling, unless nil, is for a copy that another goroutine makes.
	filling *filling
	// borrowers keep the memory after its last user. The users together are one.
	borrowers atomic.Int64
}

func newStore(size uint64, dense bool) (s *store, err error) {
	s = new(store)
	s.memory, err = unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if dense {
		_ = unix.Madvise(s.memory, unix.MADV_HUGEPAGE) // only saves page faults
	}
	s.borrowers.Store(1)
	return s, err
}

func (s *store) giveBack() {
	if s.borrowers.Add(-1) == 0 {
		_ = unix.Munmap(s.memory) // cannot fail for a whole mapping
	}
}

type chunk struct {
	data []byte
	in   *store
}

// fileCopy has the contents of a file.
type fileCopy []chunk

// copyOf reads a file, and shares the chunks that an earlier copy has too. It returns the memory
// that it has taken, or no copy if that would be more than room.
func copyOf(of *File, earlier fileCopy, room uint64) (_ fileCopy, taken uint64, err error) {
	file, size := of.original, of.size
	if earlier.await() != nil {
		earlier = nil
	}
	if size > room+uint64(len(earlier))*chunkSize {
		return nil, 0, nil
	}
	if earlier == nil && of.canBeCopiedLater() {
		return copyLater(of)
	}
	own, err := newStore(size, earlier == nil)
	if err != nil {
		return nil, 0, err
	}
	var made fileCopy
	err = file.chunks(size, func(data []byte) bool {
		i := len(made)
		if i < len(earlier) && bytes.Equal(earlier[i].data, data) {
			made = append(made, earlier[i])
			return true
		}
		copied := own.memory[i*chunkSize:][:len(data)]
		own.used += uint64(copy(copied, data))
		made = append(made, chunk{copied, own})
		return own.used <= room
	})
	if err != nil || own.used > room || own.used == 0 {
		own.giveBack()
	}
	if err != nil || own.used > room {
		return nil, 0, err
	}
	for _, c := range made {
		c.in.users++
	}
	return made, own.used, nil
}

// free returns the memory that no other copy needs.
func (c fileCopy) free() (freed uint64) {
	for _, chunk := range c {
		chunk.in.users--
		if chunk.in.users == 0 {
			freed += chunk.in.used
			chunk.in.giveBack()
		}
	}
	return freed
}

// equals reports whether the first size bytes of a file, which is the size of the copy, are the same.
func (c fileCopy) equals(file *Handle, size uint64) bool {
	if c.await() != nil {
		return false
	}
	same := 0
	err := file.chunks(size, func(data []byte) bool {
		if !bytes.Equal(c[same].data, data) {
			return false
		}
		same++
		return true
	})
	return err == nil && same == len(c)
}

// from returns the bytes from offset to the end of its chunk.
func (c fileCopy) from(offset uint64) []byte {
	if offset/chunkSize >= uint64(len(c)) {
		return nil
	}
	data := c[offset/chunkSize].data
	return data[min(offset%chunkSize, uint64(len(data))):]
}
