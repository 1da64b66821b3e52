//go:build amd64

package pt

import (
	"fmt"
	"os"
	"slices"
	"sort"
	"syscall"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

func readMemory(tid ptrace.TID, addr arch.Addr, buffer []byte) (int, error) {
	memory, err := ptrace.OpenMemory(tid)
	if err != nil {
		return 0, err
	}
	defer memory.Close()
	return memory.Read(addr, buffer)
}

// writtenPages says of each page of a private mapping whether it has ever been written to, since
// the first write makes a copy that is not the file's. If it cannot tell, they all have.
func writtenPages(tid ptrace.TID, r arch.Range) []bool {
	const entrySize, inMemory, swapped, ofFile = 8, 1 << 63, 1 << 62, 1 << 61
	written := slices.Repeat([]bool{true}, int(r.Len()/amd64.PageSize))
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", tid))
	if err != nil {
		return written
	}
	defer func() { _ = pagemap.Close() }()
	entries := make([]byte, entrySize*len(written))
	n, _ := pagemap.ReadAt(entries, int64(r.Start/amd64.PageSize)*entrySize)
	for i := range n / entrySize {
		bits := arch.Word(entries[i*entrySize:])
		written[i] = bits&ofFile == 0 && bits&(inMemory|swapped) != 0
	}
	return written
}

// openMapped opens the very file of a mapping, or returns nil. The process may see other files than we do, as in a container.
func openMapped(tid ptrace.TID, m *procfs.Mapping) *os.File {
	proc := fmt.Sprintf("/proc/%d/", tid)
	for _, path := range []string{fmt.Sprintf("%smap_files/%x-%x", proc, uint64(m.Start), uint64(m.End)), proc + "root" + m.Path, proc + "exe", m.Path} {
		isIt := func(info os.FileInfo, err error) bool {
			if err != nil || !info.Mode().IsRegular() {
				return false
			}
			// On btrfs and overlayfs stat gives another device than the mapping has, so that counts only for a path of our own.
			stat := info.Sys().(*syscall.Stat_t)
			return stat.Ino == m.Inode && (path != m.Path || stat.Dev == m.Device)
		}
		if !isIt(os.Stat(path)) { // first, since opening a device or a pipe has effects
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			continue
		}
		if isIt(file.Stat()) {
			return file
		}
		_ = file.Close()
	}
	return nil
}

// mappingAt searches mappings that are in order of address. It returns nil if none has addr.
func mappingAt(maps []procfs.Mapping, addr arch.Addr) *procfs.Mapping {
	if i := sort.Search(len(maps), func(i int) bool { return maps[i].End > addr }); i < len(maps) && maps[i].Contains(addr) {
		return &maps[i]
	}
	return nil
}
