//go:build amd64

package codecache

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch/amd64"
)

// usualBlocks is the room that the tables start with.
const usualBlocks = 1 << 18

// tables is the room for a cache's. They hold no pointers and are made at their full size, since growing them would cost more than
// translating does. They lie outside Go's heap, which would clear all of that for each process. Index 0 of the first three is none.
type tables struct {
	entries [usualBlocks]entry
	blocks  [usualBlocks]block
	links   [usualBlocks]link
	pcs     [4 * usualBlocks]pcMapEntry
	hashed  [1 << hashBits]entryID
	lookups [1 << 16]entryID
}

// spareTables save the page faults of the next process in a tree.
var spareTables = make(chan *tables, 4)

func mapTables() (*tables, error) {
	select {
	case t := <-spareTables:
		t.entries[0], t.blocks[0] = entry{}, block{}
		clear(t.hashed[:])
		clear(t.lookups[:])
		return t, nil
	default:
	}
	memory, err := unix.MmapPtr(-1, 0, nil, unsafe.Sizeof(tables{}), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map the code cache's tables: %w", err)
	}
	return (*tables)(memory), nil
}

// prefault saves the page faults of a part of the tables that is about to be written.
func prefault[T any](list []T) {
	start := unsafe.Pointer(unsafe.SliceData(list))
	skew := uintptr(start) % amd64.PageSize
	pages := unsafe.Slice((*byte)(unsafe.Add(start, -int(skew))), skew+uintptr(len(list))*unsafe.Sizeof(list[0]))
	_ = unix.Madvise(pages, unix.MADV_POPULATE_WRITE) // since Linux 5.14
}

func (t *tables) free() {
	select {
	case spareTables <- t:
	default:
		_ = unix.MunmapPtr(unsafe.Pointer(t), unsafe.Sizeof(*t)) // cannot fail for a whole mapping
	}
}
