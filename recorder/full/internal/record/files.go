//go:build amd64

package record

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// fileTracker has the history keep the files that the program maps, and notices when they change.
// The mappings of a file that can change are made externally writable.
type fileTracker struct {
	*addressSpace
	log *eventWriter
	// uncheckedData and uncheckedSystem say that instructions have run since those files were last checked.
	uncheckedData, uncheckedSystem bool
	// locked says that the program has taken a lock of the kind that a mapping of the file would keep held.
	locked bool
}

// fileScope says which files to check. Those of the system are many, and hardly ever change.
type fileScope bool

const (
	dataFiles fileScope = false
	allFiles  fileScope = true
)

// maxKeptExternal is the size of the largest externally writable mapping whose contents are kept.
const maxKeptExternal = 16 << 20

// externalFlags returns the flags that make m externally writable.
func externalFlags(m space.Mapping) space.Flags {
	if m.Len() > maxKeptExternal && !m.Executable() {
		return space.ExternallyWritable | space.Unknown
	}
	return space.ExternallyWritable
}

// noDescriptor stands for that of a mapping that was made before recording began.
const noDescriptor = -1

// describe completes the mapping of the file that path, and the program's descriptor fd, lead to. It calls written, for the files
// that the program can write, only if the kernel will not say whether anyone can.
func (f *fileTracker) describe(m *space.Mapping, path string, fd int, written func() []space.Inode) error {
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
	case !regular && !m.Has(space.Shared):
		return nil
	case m.Has(space.Shared) && (!system || m.Writable()):
		m.Flags |= externalFlags(*m)
		return nil
	}
	if system {
		fd = noDescriptor
	}
	handle, err := f.open(path, fd, &stat)
	if err != nil {
		return fmt.Errorf("keep the mapped file %q: %w", name, err)
	}
	if !system && isWritten(handle, &stat, written) {
		handle.Close()
		m.Flags |= externalFlags(*m)
		return nil
	}
	file, err := f.history.Files.Add(handle, name)
	if err != nil {
		return fmt.Errorf("keep the mapped file %q: %w", name, err)
	}
	m.File, file.LastUse = file.ID, f.Guest.Tick+1
	file.System = file.System || system || m.Executable()
	return nil
}

// open borrows the program's descriptor if it can.
func (f *fileTracker) open(path string, fd int, stat *unix.Stat_t) (*space.Handle, error) {
	if fd != noDescriptor {
		if handle := space.Borrow(int(f.pid), fd, space.InodeOf(stat)); handle != nil {
			return handle, nil
		}
	}
	return space.Open(path)
}

// isWritten asks the kernel whether anyone can write to a file, or else whether the program can.
func isWritten(file *space.Handle, stat *unix.Stat_t, written func() []space.Inode) bool {
	if open, known := file.OpenForWriting(); known {
		return open
	}
	return slices.Contains(written(), space.InodeOf(stat))
}

// written lists the files that the program has open for writing.
func (f *fileTracker) written() []space.Inode {
	dir := fmt.Sprintf("/proc/%d/fd/", f.Current)
	entries, _ := os.ReadDir(dir) // check notices what is missed here
	var inodes []space.Inode
	for _, entry := range entries {
		var link, file unix.Stat_t // the link's own mode tells how the descriptor was opened
		if unix.Lstat(dir+entry.Name(), &link) == nil && link.Mode&unix.S_IWUSR != 0 && unix.Stat(dir+entry.Name(), &file) == nil {
			inodes = append(inodes, space.InodeOf(&file))
		}
	}
	return inodes
}

// leased returns the descriptors by which the program holds leases, by their files.
func (f *fileTracker) leased() map[space.Inode]int {
	dir, holders := fmt.Sprintf("/proc/%d/", f.Current), map[space.Inode]int{}
	entries, _ := os.ReadDir(dir + "fd") // fails only if it has been killed
	for _, entry := range entries {
		var file unix.Stat_t
		if unix.Stat(dir+"fd/"+entry.Name(), &file) != nil || file.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if info, _ := os.ReadFile(dir + "fdinfo/" + entry.Name()); bytes.Contains(info, []byte(" LEASE ")) {
			holders[space.InodeOf(&file)], _ = strconv.Atoi(entry.Name()) // the kernel wrote it
		}
	}
	return holders
}

// opened follows a call that gave the program a way to write to a file.
func (f *fileTracker) opened(c *call) error {
	path := fmt.Sprintf("/proc/%d/fd/%d", f.Current, c.result)
	var stat unix.Stat_t
	if c.number == unix.SYS_TRUNCATE || unix.Stat(path, &stat) != nil {
		return nil
	}
	if name, _ := os.Readlink(path); strings.HasPrefix(name, fmt.Sprintf("/proc/%d/", f.pid)) && strings.HasSuffix(name, "/mem") {
		return unrecordable("writes to its own memory through /proc")
	}
	for file := range f.history.Files.All() {
		if file.Inode != space.InodeOf(&stat) {
			continue
		}
		if _, err := f.makeExternal(file); err != nil {
			return err
		}
	}
	return nil
}

// noteRun precedes running instructions, which may read any mapped file.
func (f *fileTracker) noteRun() { f.uncheckedData, f.uncheckedSystem = true, true }

// check looks for mapped files that have changed. If instructions have run since the last look,
// nobody knows what they read, and the error is a historyBreak.
func (f *fileTracker) check(scope fileScope) error {
	var broken error
	for file := range f.history.Files.All() {
		if file.System && scope == dataFiles || !file.Check() {
			continue
		}
		mayHaveRead := file.System && f.uncheckedSystem || !file.System && f.uncheckedData
		mapped, err := f.makeExternal(file)
		switch {
		case err != nil:
			return err
		case file.Lost():
			broken = historyBreak(fmt.Sprintf("mapped %q, which has changed and was too large to keep", file.Name))
		case mapped && mayHaveRead && !file.Intact():
			broken = changedWhileMapped(file.Name)
		}
	}
	f.uncheckedData = false
	f.uncheckedSystem = f.uncheckedSystem && scope == dataFiles
	return broken
}

// makeExternal has accesses to a file's mappings logged from here on, and reports whether it has any.
func (f *fileTracker) makeExternal(file *space.File) (bool, error) {
	record := f.log.edit()
	for _, m := range slices.Clone(f.Space.All()) {
		if m.File == file.ID && !m.Has(space.ExternallyWritable) {
			record = f.log.withChange(record, space.FlagChange(space.Flag, m.Range, externalFlags(m)))
		}
	}
	return record.HasEffects(), f.log.commitEdit(record)
}
