package procfs

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

// mappingQuery is struct procmap_query.
type mappingQuery struct {
	size, queryFlags, addr                     uint64
	start, end, flags, pageSize, offset, inode uint64
	major, minor                               uint32
	_                                          [24]byte // for a name and a build id
}

// MappingAt returns the mapping that holds addr, perhaps without its Path. Since Linux 6.11 its
// cost does not grow with the number of mappings.
func MappingAt(tid ptrace.TID, addr arch.Addr) (Mapping, error) {
	const procmapQuery, protBits, shared = 0xc0686611, 7, 8
	if fd, err := unix.Open(path(tid, "maps"), unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		q := mappingQuery{size: uint64(unsafe.Sizeof(mappingQuery{})), addr: uint64(addr)}
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), procmapQuery, uintptr(unsafe.Pointer(&q)))
		_ = unix.Close(fd) // it was only read
		if errno == 0 {
			return Mapping{
				Range: arch.Range{Start: arch.Addr(q.start), End: arch.Addr(q.end)}, Prot: int(q.flags & protBits), Shared: q.flags&shared != 0,
				Offset: q.offset, Device: unix.Mkdev(q.major, q.minor), Inode: q.inode,
			}, nil
		}
	}
	maps, err := Maps(tid)
	for _, m := range maps {
		if m.Contains(addr) {
			return m, nil
		}
	}
	if err == nil {
		err = fmt.Errorf("thread %d has nothing mapped at %v: %w", tid, addr, unix.ESRCH)
	}
	return Mapping{}, err
}
