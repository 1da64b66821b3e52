//go:build amd64

package space

import (
	"bytes"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/recorder"
)

// FileID names one version of a mapped file.
type FileID uint32

// NoFile is the FileID of anonymous memory.
const NoFile FileID = 0

// Inode identifies an object: a file, a memfd, or shared memory.
type Inode struct{ Device, Number uint64 }

// InodeOf returns the file that stat describes.
func InodeOf(stat *unix.Stat_t) Inode { return Inode{stat.Dev, stat.Ino} }

// stamp is a cheap sign that a file may have changed. Only its contents say that it has.
type stamp struct {
	size              int64
	links             uint64
	modified, changed unix.Timespec
}

func stampOf(stat *unix.Stat_t) stamp { return stamp{stat.Size, stat.Nlink, stat.Mtim, stat.Ctim} }

// racy reports whether a write that follows may get the same times.
func (s stamp) racy() bool {
	granularity := 20 * time.Millisecond
	if s.changed.Nsec == 0 {
		granularity = 2 * time.Second
	}
	return time.Since(time.Unix(s.changed.Unix())).Abs() < granularity
}

// state is what has become of a file on disk.
type state uint8

const (
	same state = iota
	// unverified is a file without a copy that has grown, or has been touched.
	unverified
	changed
)

// File is a file as it was when the program mapped it.
type File struct {
	ID    FileID
	Inode Inode
	Name  string
	// System marks code, and files of the operating system, which nobody is expected to write.
	System bool
	// LastUse is the latest time at which the file is known to have been mapped.
	LastUse recorder.Tick
	// Reopened says that its mappings may come from several opens, each of which ends with its own last mapping.
	Reopened bool

	owner    *Files
	size     uint64
	stamp    stamp         // as last seen
	modified unix.Timespec // when it was mapped
	racy     bool
	state    state
	original *Handle     // nil in a recording, and after Release
	path     string      // leads to it after Release
	stored   io.ReaderAt // the recording's copy
	copied   fileCopy    // nil if it is too large, or empty
	shared   *sharedCopy // that has copied, or nil
}

// Held reports whether the file on disk is open.
func (f *File) Held() bool { return f.original != nil }

// Path leads to a file that is Held.
func (f *File) Path() string { return f.original.path() }

// Release closes the file on disk. Unless it was Kept, it is then read at path for as long as it stays there.
func (f *File) Release(path string) {
	if f.Held() {
		f.original.Close()
		f.original, f.path = nil, path
	}
}

// adopt takes a handle of the same inode if that has this file's contents.
func (f *File) adopt(handle *Handle, now stamp) bool {
	trusted := f.stamp == now && !f.racy
	switch {
	case f.state != same || uint64(now.size) != f.size:
		return false
	case trusted && (f.Held() || !f.Kept()):
	case !f.Kept() && (!f.Held() || f.stamp != now), f.Kept() && !f.copied.equals(handle, f.size):
		return false
	}
	f.stamp, f.racy = now, now.racy()
	if !f.Held() {
		f.original, f.Reopened = handle, false
		return true
	}
	f.Reopened = f.Reopened || !f.original.sameDescription(handle)
	if f.original.borrowed && f.Reopened { // its mappings may be the first to go
		f.original.giveBack()
	}
	handle.Close()
	return true
}

// Size returns the file's size.
func (f *File) Size() uint64 { return f.size }

// Changed reports whether the file on disk was different when last checked.
func (f *File) Changed() bool { return f.state == changed }

// Unverified reports whether replay reads the file from disk although it may be different there.
// The checks of replay then vouch for what the program read, but nothing does for the rest.
func (f *File) Unverified() bool { return f.state == unverified }

// Kept reports whether the contents have been copied, and so outlast a change.
func (f *File) Kept() bool { return f.copied != nil && !f.copied.failed() || f.size == 0 }

// Lost reports whether the contents that the program saw are gone.
func (f *File) Lost() bool { return f.Changed() && !f.Kept() }

// Differs reports whether Check may find a change, without reading the file.
func (f *File) Differs() bool {
	if !f.Held() || f.Changed() {
		return false
	}
	stat, err := f.original.stat()
	return err != nil || f.stamp != stampOf(&stat)
}

// Check reports whether the file is first found to be Changed or Unverified. Stores through a
// mapping need not change a file's times, so a thorough check compares the contents in any case.
func (f *File) Check(thorough bool) bool {
	if !f.Held() || f.Changed() {
		return false
	}
	before := f.state
	stat, err := f.original.stat()
	now := stampOf(&stat)
	switch {
	case err != nil, now != f.stamp && f.copied.await() != nil:
		f.state = changed
	case now != f.stamp, thorough && f.Kept() && !f.original.pathOnly && (f.racy || !f.System):
		f.racy = now.racy()
		f.become(f.judge(f.original, now))
	}
	f.stamp = now
	return f.state != before
}

func (f *File) become(next state) {
	f.state = max(f.state, next)
	f.owner.anyUnverified = f.owner.anyUnverified || f.Unverified()
}

// judge says what has become of the file, which has a new stamp.
func (f *File) judge(disk *Handle, now stamp) state {
	size, untouched := uint64(now.size), now.size == f.stamp.size && now.modified == f.stamp.modified
	switch {
	case f.Kept() && !f.System && !untouched: // a write sets the time first, so it may be under way
		return changed
	case f.Kept() && size == f.size && f.copied.equals(disk, size):
		return same
	case f.Kept() || size < f.size:
		return changed
	case untouched && now.links != f.stamp.links:
		return same
	case untouched || size > f.size:
		return unverified
	}
	return changed
}

// Difference returns the offsets between which lies all that differs in a file that has changed.
func (f *File) Difference() (from, to uint64) {
	now := uint64(f.stamp.size)
	if !f.Kept() {
		if f.Unverified() && now > f.size {
			return f.size, now
		}
		return 0, max(f.size, now)
	}
	from, to = min(f.size, now), 0
	at := uint64(0)
	err := f.original.chunks(from, func(data []byte) bool {
		if old := f.copied.from(at)[:len(data)]; !bytes.Equal(old, data) {
			for i := range data {
				if old[i] != data[i] {
					from, to = min(from, at+uint64(i)), at+uint64(i)+1
				}
			}
		}
		at += uint64(len(data))
		return true
	})
	switch {
	case err != nil:
		return 0, max(f.size, now)
	case now != f.size:
		to = max(f.size, now)
	}
	return from, max(from, to)
}

// Contents passes on, in pieces, the bytes that the file has from offset on, at most size of them.
func (f *File) Contents(offset, size uint64, use func(at uint64, data []byte) error) error {
	end := min(offset+size, f.size)
	switch {
	case offset >= end:
		return nil
	case f.stored != nil:
		return f.readPieces(f.stored, offset, end, use)
	case f.copied == nil:
		return f.readDisk(offset, end, use)
	}
	if err := f.copied.await(); err != nil {
		return err
	}
	for at := offset; at < end; {
		data := f.copied.from(at)
		data = data[:min(uint64(len(data)), end-at)]
		if err := use(at-offset, data); err != nil {
			return err
		}
		at += uint64(len(data))
	}
	return nil
}

func (f *File) readDisk(offset, end uint64, use func(at uint64, data []byte) error) (err error) {
	gone := fmt.Errorf("the mapped file %q has been changed or deleted, and was too large to keep: give --history more", f.Name)
	disk := f.original
	if disk == nil {
		disk, err = Open(f.path)
		if err != nil {
			return gone
		}
		defer disk.Close()
	}
	if err := f.readPieces(disk, offset, end, use); err != nil {
		return err
	}
	stat, err := disk.stat()
	if err != nil || InodeOf(&stat) != f.Inode {
		return gone
	}
	if now := stampOf(&stat); now != f.stamp {
		switch f.judge(disk, now) {
		case changed:
			return gone
		case unverified:
			f.become(unverified)
		}
	}
	if f.Changed() {
		return gone
	}
	return nil
}

func (f *File) readPieces(source io.ReaderAt, offset, end uint64, use func(at uint64, data []byte) error) error {
	buffer := make([]byte, min(end-offset, 1<<20))
	for at := offset; at < end; at += uint64(len(buffer)) {
		piece := buffer[:min(uint64(len(buffer)), end-at)]
		if _, err := source.ReadAt(piece, int64(at)); err != nil {
			return fmt.Errorf("read the mapped file %q: %w", f.Name, err)
		}
		if err := use(at-offset, piece); err != nil {
			return err
		}
	}
	return nil
}
