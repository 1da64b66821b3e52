//go:build amd64

package space

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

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
	content  ContentID
	original *Handle     // nil in a recording, and after Release
	source   io.ReaderAt // the original, or the recording's copy
	copied   []byte      // nil if it is too large, or empty
	changed  bool
}

// ContentID is the same for the files, of any histories, that have the same contents from the same place.
type ContentID struct {
	inode Inode
	stamp stamp
	// A deleted file's inode is used again. The time of its last change tells the two apart, and
	// serial does if that is too recent for the file system's clock to have moved on.
	changed unix.Timespec
	serial  uint64
}

var lastSerial atomic.Uint64

func contentOf(stat *unix.Stat_t) ContentID {
	id := ContentID{inode: InodeOf(stat), stamp: stamp{stat.Size, stat.Mtim}, changed: stat.Ctim}
	granularity := 20 * time.Millisecond
	if stat.Ctim.Nsec == 0 {
		granularity = 2 * time.Second
	}
	if time.Since(time.Unix(stat.Ctim.Unix())).Abs() < granularity {
		id.serial = lastSerial.Add(1)
	}
	return id
}

// ContentID identifies the file's contents.
func (f *File) ContentID() ContentID { return f.content }

// Held reports whether the file on disk is open.
func (f *File) Held() bool { return f.original != nil }

// Deleted reports whether a file that is Held has no name left.
func (f *File) Deleted() bool {
	stat, err := f.original.stat()
	return err == nil && stat.Nlink == 0
}

// GiveBack keeps a file that is Held from prolonging the program's locks.
func (f *File) GiveBack() { f.original.giveBack() }

// Release closes the file on disk. Unless it was Kept, it is Lost.
func (f *File) Release() {
	if f.Held() {
		f.original.Close()
		f.original, f.source = nil, bytes.NewReader(nil)
		f.changed = f.changed || !f.Kept()
	}
}

// adopt takes a handle of the same inode and stamp, and reports whether that has this file's contents.
func (f *File) adopt(handle *Handle, content ContentID) bool {
	if f.Held() {
		if f.original.borrowed && !f.original.sameDescription(handle) { // its mappings may be the first to go
			f.GiveBack()
		}
		handle.Close()
		return true
	}
	if f.content != content && !f.sameAs(handle) {
		return false
	}
	f.original, f.source, f.content = handle, handle, content
	return true
}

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
	if !f.System && f.original.hasHadWriter() {
		return true
	}
	stat, err := f.original.stat()
	return err != nil || f.stamp != stamp{stat.Size, stat.Mtim}
}

// Intact reports whether the file on disk still has the contents that were kept.
func (f *File) Intact() bool { return f.Held() && f.sameAs(f.original) }

func (f *File) sameAs(disk io.ReaderAt) bool {
	buffer := make([]byte, min(len(f.copied)+1, 1<<20))
	for at := 0; f.Kept(); at += len(buffer) {
		n, err := disk.ReadAt(buffer, int64(at))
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

// Add keeps a regular file, unless its present version is kept already. It takes over the handle.
func (fs *Files) Add(original *Handle, name string) (*File, error) {
	stat, err := original.stat()
	if err != nil {
		original.Close()
		return nil, err
	}
	content := contentOf(&stat)
	file := &File{Inode: content.inode, Name: name, stamp: content.stamp, content: content, original: original, source: original}
	for known := range fs.All() {
		if known.Inode == file.Inode && known.stamp == file.stamp && !known.changed && known.adopt(original, content) {
			return known, nil
		}
	}
	if size := uint64(stat.Size); size > 0 && fs.size+size <= fs.Room {
		file.copied, err = copyOf(original, int(size))
		if err != nil {
			original.Close()
			return nil, err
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

func copyOf(file *Handle, size int) ([]byte, error) {
	data, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	_ = unix.Madvise(data, unix.MADV_HUGEPAGE) // only saves page faults
	if _, err := file.ReadAt(data, 0); err != nil {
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
		file.Release()
		delete(fs.byID, id)
	}
}

var systemDirectories = []string{"/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/etc/", "/nix/store/", "/gnu/store/", "/var/cache/"}

// IsSystemFile reports whether a file lies where files are replaced, not rewritten, so that even
// a shared mapping of it need not be externally writable. It is still checked for changes.
func IsSystemFile(name string) bool {
	return slices.ContainsFunc(systemDirectories, func(dir string) bool { return strings.HasPrefix(name, dir) })
}
