//go:build amd64

package space

import (
	"io"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/recorder"
)

// Files are the files that a history maps.
type Files struct {
	// Room bounds the bytes copied. Further files are read where they lie, while they stay unchanged.
	Room uint64
	// Shared, unless nil, has the copies, and Room is then for all who share it.
	Shared *SharedCopies
	byID   map[FileID]*File
	latest map[Inode]*File
	lastID FileID
	size   uint64

	anyUnverified bool
}

// Size returns the bytes copied, or its share of them.
func (fs *Files) Size() uint64 {
	if fs.Shared != nil {
		return fs.Shared.size / uint64(max(fs.Shared.Histories, 1))
	}
	return fs.size
}

// Get returns a file that Add has returned.
func (fs *Files) Get(id FileID) *File { return fs.byID[id] }

// Add keeps a regular file, unless its present contents are kept already. It takes over the handle.
func (fs *Files) Add(original *Handle, name string) (*File, error) {
	file, err := fs.examine(original, name)
	if err == nil {
		if known := fs.latest[file.Inode]; known != nil && known.Name == name && known.adopt(original, file.stamp) {
			return known, nil
		}
		err = fs.copy(file)
	}
	if err != nil {
		original.Close()
		return nil, err
	}
	fs.number(file)
	return file, nil
}

// AddCopy keeps what a file that goes on changing has now, or returns nil if it cannot. It closes the handle.
func (fs *Files) AddCopy(original *Handle, name string) *File {
	defer original.Close()
	file, err := fs.examine(original, name)
	if err != nil || fs.copy(file) != nil || !file.Kept() {
		return nil
	}
	file.original, file.state = nil, changed
	fs.number(file)
	return file
}

func (fs *Files) examine(original *Handle, name string) (*File, error) {
	stat, err := original.stat()
	now := stampOf(&stat)
	return &File{Inode: InodeOf(&stat), Name: name, owner: fs, size: uint64(stat.Size), stamp: now, modified: stat.Mtim, racy: now.racy(), original: original}, err
}

// copy reads a file if there is room.
func (fs *Files) copy(file *File) (err error) {
	if file.size == 0 {
		return nil
	}
	if fs.Shared != nil {
		file.shared, err = fs.Shared.take(file, fs.Room)
		if file.shared != nil {
			file.copied = file.shared.chunks
		}
		return err
	}
	var earlier fileCopy
	if known := fs.latest[file.Inode]; known != nil {
		earlier = known.copied
	}
	copied, taken, err := copyOf(file, earlier, fs.Room-min(fs.Room, fs.size))
	file.copied, fs.size = copied, fs.size+taken
	return err
}

func (fs *Files) number(file *File) {
	fs.lastID++
	file.ID = fs.lastID
	fs.insert(file)
	fs.latest[file.Inode] = file
}

func (fs *Files) insert(file *File) {
	if fs.byID == nil {
		fs.byID, fs.latest = map[FileID]*File{}, map[Inode]*File{}
	}
	fs.byID[file.ID] = file
}

// AddStored adds a file whose contents a recording has.
func (fs *Files) AddStored(id FileID, name string, contents io.ReaderAt, size int64) {
	fs.insert(&File{ID: id, Name: name, size: uint64(size), stored: contents})
}

// AnyUnverified reports whether a file has ever been Unverified.
func (fs *Files) AnyUnverified() bool { return fs.anyUnverified }

// Last returns the ID that Add gave last. IDs rise from 1.
func (fs *Files) Last() FileID { return fs.lastID }

// DropUnusedSince forgets the files that have not been mapped since tick.
func (fs *Files) DropUnusedSince(tick recorder.Tick) {
	for id, file := range fs.byID {
		if file.LastUse >= tick {
			continue
		}
		if file.shared != nil {
			fs.Shared.giveBack(file)
		} else {
			fs.size -= file.copied.free()
		}
		file.copied, file.shared = nil, nil
		file.Release("")
		delete(fs.byID, id)
		if fs.latest[file.Inode] == file {
			delete(fs.latest, file.Inode)
		}
	}
}

var systemDirectories = []string{"/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/etc/", "/nix/store/", "/gnu/store/", "/var/cache/"}

// IsSystemFile reports whether a file lies where files are replaced, not rewritten, so that even
// a shared mapping of it need not be externally writable. It is still checked for changes.
func IsSystemFile(name string) bool {
	return slices.ContainsFunc(systemDirectories, func(dir string) bool { return strings.HasPrefix(name, dir) })
}
