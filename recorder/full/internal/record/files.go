//go:build amd64

package record

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// fileTracker decides what is behind each new mapping: a file that the history keeps, and that
// is taken not to change, or else an object.
type fileTracker struct {
	*addressSpace
	descriptors *descriptorTable
	changes     *changeFinder
	// locked says that the program has taken a lock of the kind that a mapping of the file would keep held.
	locked bool
	// watching says that it has asked to hear when files are opened.
	watching bool
}

// noDescriptor stands for that of a mapping that was made before recording began.
const noDescriptor = -1

// describe completes the mapping of the file that path, and the program's descriptor fd, lead to.
func (f *fileTracker) describe(m *space.Mapping, path string, fd int) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return fmt.Errorf("examine a mapped file: %w", err)
	}
	name, err := os.Readlink(path)
	if err != nil {
		name = strings.TrimPrefix(path, fmt.Sprintf("/proc/%d/root", f.Current))
	}
	const devZero = 1<<8 | 5
	regular, system := stat.Mode&unix.S_IFMT == unix.S_IFREG, space.IsSystemFile(name)
	switch {
	case !regular && stat.Rdev != devZero:
		return unrecordable(fmt.Sprintf("maps %q, which is not an ordinary file", name))
	case !regular && m.Has(space.Shared):
		return f.describeMemory(m, fd == noDescriptor)
	case !regular:
		return nil
	}
	m.Inode = space.InodeOf(&stat)
	own := f.descriptors.isPrivate(m.Inode)
	canWrite := m.Has(space.Shared) && m.Writable() || fd != noDescriptor && writable(path)
	if !canWrite && f.objects.byInode[m.Inode] == nil {
		canWrite = f.descriptors.writes(m.Inode)
	}
	isObject := canWrite || f.objects.byInode[m.Inode] != nil || m.Has(space.Shared) && !system
	storedTo := !isObject && !system && f.changesUnseen(path, &stat, name, own)
	if isObject || storedTo {
		exposed := storedTo || fd == noDescriptor || canWrite && !f.descriptors.isPrivate(m.Inode) || !canWrite && isSharedMemory(name)
		o := f.changes.objectOf(path, &stat, exposed)
		o.writable = o.writable || canWrite
		m.Flags |= o.flags(*m)
		f.snapshot(m, o, fd, name)
		return nil
	}
	file, err := f.keep(path, fd, m.Inode, name)
	if err != nil {
		return fmt.Errorf("keep the mapped file %q: %w", name, err)
	}
	m.File, file.LastUse = file.ID, f.Guest.Tick+1
	file.System = file.System || system || m.Executable()
	f.changes.follow(file)
	return nil
}

// describeLike completes a private mapping of the kept file that another has. Nothing says that both come from one open.
func (f *fileTracker) describeLike(m *space.Mapping, other space.Mapping) {
	m.Inode, m.File = other.Inode, other.File
	file := f.history.Files.Get(m.File)
	file.System, file.Reopened = file.System || m.Executable(), true
}

// snapshot gives a new view of most of a file its first contents from a copy, which shares what it can
// with earlier ones. In the log, a file that is mapped anew as it grows would take its size each time.
func (f *fileTracker) snapshot(m *space.Mapping, o *object, fd int, name string) {
	const least = 64 << 10
	if shown := o.backed(*m).Len(); m.Has(space.Unknown) || shown < max(least, o.size/4) {
		return
	}
	handle := f.borrow(fd, m.Inode)
	if handle == nil {
		return
	}
	if file := f.history.Files.AddCopy(handle, name); file != nil {
		m.File, file.LastUse = file.ID, f.Guest.Tick+1
	}
}

// describeMemory completes a mapping of shared memory that has no descriptor.
func (f *fileTracker) describeMemory(m *space.Mapping, exposed bool) error {
	found, err := procfs.MappingAt(f.Current, m.Start)
	if err != nil {
		return err
	}
	m.Inode, m.Offset = space.Inode{Device: found.Device, Number: found.Inode}, found.Offset
	if f.objects.byInode[m.Inode] == nil {
		f.objects.insert(&object{inode: m.Inode, size: endless, writable: true, exposed: exposed})
	}
	m.Flags |= f.objects.of(m.Inode).flags(*m)
	return nil
}

// keep adds a file to the history, by the program's own descriptor if it can.
func (f *fileTracker) keep(path string, fd int, inode space.Inode, name string) (*space.File, error) {
	if handle := f.borrow(fd, inode); handle != nil {
		return f.history.Files.Add(handle, name)
	}
	handle, err := space.Open(path)
	if err != nil {
		return nil, err
	}
	return f.history.Files.Add(handle, name)
}

func (f *fileTracker) borrow(fd int, inode space.Inode) *space.Handle {
	if fd == noDescriptor {
		return nil
	}
	copied, err := procfs.CopyDescriptor(f.Current, fd)
	if err != nil {
		return nil
	}
	handle := space.Borrow(copied)
	var stat unix.Stat_t
	if unix.Fstat(copied, &stat) != nil || space.InodeOf(&stat) != inode { // a thread can have descriptors of its own
		handle.Close()
		return nil
	}
	return handle
}
