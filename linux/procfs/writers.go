package procfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

// Writer is a process that could write to a file.
type Writer struct {
	PID ptrace.TID
	// Mapped says that it has a writable shared mapping, and not just a descriptor.
	Mapped bool
	device uint64
	name   string
}

// Writes reports whether a file with the Writer's inode number is its file. On btrfs and
// overlayfs, /proc/PID/maps and stat give different devices, so the same name will also do.
func (w Writer) Writes(device uint64, name string) bool {
	return w.device == device || filepath.Base(w.name) == filepath.Base(name)
}

// Writers says which processes could write to which files.
type Writers struct {
	ByInode map[uint64][]Writer
	// Unseen are the users with a process that we may not look into.
	Unseen map[uint32]bool
}

// ReadWriters looks into every other process. It asks no file system's server.
func ReadWriters() Writers {
	w := Writers{ByInode: map[uint64][]Writer{}, Unseen: map[uint32]bool{}}
	entries, _ := os.ReadDir("/proc") // what it could read will do
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != os.Getpid() {
			w.add(ptrace.TID(pid))
		}
	}
	return w
}

func (w Writers) add(pid ptrace.TID) {
	maps, err := Maps(pid)
	var owner unix.Stat_t
	if errors.Is(err, fs.ErrPermission) && unix.Stat(path(pid, "maps"), &owner) == nil {
		w.Unseen[owner.Uid] = true
	}
	if len(maps) == 0 {
		return
	}
	for _, m := range maps {
		if m.Shared && m.Prot&unix.PROT_WRITE != 0 {
			w.ByInode[m.Inode] = append(w.ByInode[m.Inode], Writer{pid, true, m.Device, m.Path})
		}
	}
	fds, _ := Descriptors(pid) // it may have ended
	for _, fd := range fds {
		if name, err := os.Readlink(path(pid, "fd/"+strconv.Itoa(fd))); err != nil || !filepath.IsAbs(name) {
			continue
		}
		if file, err := ReadOpenFile(pid, fd); err == nil && file.Mode&unix.S_IFMT == unix.S_IFREG && file.Mode&unix.S_IWUSR != 0 {
			w.ByInode[file.Inode] = append(w.ByInode[file.Inode], Writer{pid, false, file.Device, file.Name})
		}
	}
}
