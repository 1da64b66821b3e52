//go:build amd64

package space

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/recorder"
)

// FileID names one version of a mapped file.
type FileID uint32

// NoFile is the FileID of anonymous memory.
const NoFile FileID = 0

// Inode identifies a file.
type Inode struct{ Device, Number uint64 }

// InodeOf returns the file that stat describes.
func InodeOf(stat *unix.Stat_t) Inode { return Inode{stat.Dev, stat.Ino} }

// stamp tells versions of a file apart. Leaving out ctime lets a file be renamed or unlinked.
type stamp struct {
	size     int64
	modified unix.Timespec
}

// File is a file as it was when the program mapped it.
type File struct {
	ID    FileID
	Inode Inode
	Name  string
	// System marks code, and files of the operating system, which nobody is expected to write.
	System bool
	// LastUse is the latest time at which the file is known to have been mapped.
	LastUse recorder.Tick

	stamp    stamp
	original *os.File    // nil in a recording
	source   io.ReaderAt // the original, or the recording's copy
	copied   []byte      // nil if it is too large, or empty
	changed  bool
}

// ContentID is the same for the files, of any histories, that have the same contents from the same place.
type ContentID struct {
	inode Inode
	stamp stamp
}

// ContentID identifies the file's contents.
func (f *File) ContentID() ContentID { return ContentID{f.Inode, f.stamp} }

// Size returns the file's size.
func (f *File) Size() uint64 { return uint64(f.stamp.size) }

// Changed reports whether the file on disk was different when last checked.
func (f *File) Changed() bool { return f.changed }

// Kept reports whether the contents have been copied, and so outlast a change.
func (f *File) Kept() bool { return f.copied != nil || f.stamp.size == 0 }

// Lost reports whether the contents that the program saw are gone.
func (f *File) Lost() bool { return f.changed && !f.Kept() }

// Differs looks at the file on disk.
func (f *File) Differs() bool {
	if f.original == nil {
		return false
	}
	if !f.System {
		if open, _ := OpenForWriting(f.original); open {
			return true
		}
	}
	var stat unix.Stat_t
	return unix.Fstat(int(f.original.Fd()), &stat) != nil || f.stamp != stamp{stat.Size, stat.Mtim}
}

// OpenForWriting reports whether any process has the file open or mapped for writing, and
// whether that could be told. Stores through a mapping need not change the file's times.
func OpenForWriting(file *os.File) (open, known bool) {
	// The kernel grants a read lease only if nobody does.
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing would release it too
	}
	open = errors.Is(err, unix.EAGAIN)
	return open, open || err == nil
}

// Intact reports whether the file on disk still has the contents that were kept.
func (f *File) Intact() bool {
	buffer := make([]byte, 1<<20)
	for at := 0; f.Kept(); at += len(buffer) {
		n, err := f.original.ReadAt(buffer, int64(at))
		if !bytes.Equal(buffer[:n], f.copied[at:min(at+len(buffer), len(f.copied))]) {
			return false
		}
		if err != nil {
			return errors.Is(err, io.EOF)
		}
	}
	return false
}

// Check reports whether the file has changed since the last Check.
func (f *File) Check() bool {
	if f.changed {
		return false
	}
	f.changed = f.Differs()
	return f.changed
}

// Contents passes on, in pieces, the bytes that the file has from offset on, at most size of them.
func (f *File) Contents(offset, size uint64, use func(at uint64, data []byte) error) error {
	end := min(offset+size, uint64(f.stamp.size))
	if offset >= end {
		return nil
	}
	if f.copied != nil {
		return use(0, f.copied[offset:end])
	}
	buffer := make([]byte, min(end-offset, 1<<20))
	for at := offset; at < end; at += uint64(len(buffer)) {
		piece := buffer[:min(uint64(len(buffer)), end-at)]
		if _, err := f.source.ReadAt(piece, int64(at)); err != nil {
			return fmt.Errorf("read the mapped file %q: %w", f.Name, err)
		}
		if err := use(at-offset, piece); err != nil {
			return err
		}
	}
	if f.Differs() {
		return fmt.Errorf("the mapped file %q has changed, and was too large to keep", f.Name)
	}
	return nil
}

// Files are the files that a history maps.
type Files struct {
	// Room bounds the bytes copied. Further files are read where they lie, while they stay unchanged.
	Room   uint64
	byID   map[FileID]*File
	lastID FileID
	size   uint64
}

// Size returns the bytes copied.
func (fs *Files) Size() uint64 { return fs.size }

// Get returns a file that Add has returned.
func (fs *Files) Get(id FileID) *File { return fs.byID[id] }

// All yields every file.
func (fs *Files) All() iter.Seq[*File] { return maps.Values(fs.byID) }

// Add keeps the regular file at path, unless its present version is kept already.
func (fs *Files) Add(path, name string) (*File, error) {
	original, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(original.Fd()), &stat); err != nil {
		return nil, errors.Join(err, original.Close())
	}
	file := &File{Inode: InodeOf(&stat), Name: name, stamp: stamp{stat.Size, stat.Mtim}, original: original, source: original}
	for known := range fs.All() {
		if known.Inode == file.Inode && known.stamp == file.stamp && !known.changed {
			return known, original.Close()
		}
	}
	if size := uint64(stat.Size); size > 0 && fs.size+size <= fs.Room {
		file.copied, err = copyOf(original, int(size))
		if err != nil {
			return nil, errors.Join(err, original.Close())
		}
		fs.size += size
	}
	fs.lastID++
	file.ID = fs.lastID
	fs.insert(file)
	return file, nil
}

func (fs *Files) insert(file *File) {
	if fs.byID == nil {
		fs.byID = map[FileID]*File{}
	}
	fs.byID[file.ID] = file
}

// AddStored adds a file whose contents a recording has.
func (fs *Files) AddStored(id FileID, name string, contents io.ReaderAt, size int64) {
	fs.insert(&File{ID: id, Name: name, stamp: stamp{size: size}, source: contents})
}

// Last returns the ID that Add gave last. IDs rise from 1.
func (fs *Files) Last() FileID { return fs.lastID }

func copyOf(file *os.File, size int) ([]byte, error) {
	data, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	_ = unix.Madvise(data, unix.MADV_HUGEPAGE) // only saves page faults
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, errors.Join(err, unix.Munmap(data))
	}
	return data, nil
}

// DropUnusedSince forgets the files that have not been mapped since tick.
func (fs *Files) DropUnusedSince(tick recorder.Tick) {
	for id, file := range fs.byID {
		if file.LastUse >= tick {
			continue
		}
		fs.size -= uint64(len(file.copied))
		if file.copied != nil {
			_ = unix.Munmap(file.copied) // cannot fail for a whole mapping
		}
		_ = file.original.Close() // it was only read
		delete(fs.byID, id)
	}
}

var systemDirectories = []string{"/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/etc/", "/nix/store/", "/gnu/store/", "/var/cache/"}

// IsSystemFile reports whether a file lies where files are replaced, not rewritten, so that even
// a shared mapping of it need not be externally writable. It is still checked for changes.
func IsSystemFile(name string) bool {
	return slices.ContainsFunc(systemDirectories, func(dir string) bool { return strings.HasPrefix(name, dir) })
}
