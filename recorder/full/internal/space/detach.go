//go:build amd64

package space

import (
	"bytes"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Stamp tells a File from other files, and from its own other contents, in any history.
type Stamp struct {
	Size     uint64
	inode    Inode
	modified unix.Timespec
}

// Modified returns when the file was last written before it was mapped.
func (s Stamp) Modified() time.Time { return time.Unix(s.modified.Unix()) }

// Stamp returns that of the file as it was mapped.
func (f *File) Stamp() Stamp { return Stamp{f.size, f.Inode, f.modified} }

// Detach returns the contents for another goroutine, which calls release. They are nil if they cannot be had.
func (f *File) Detach() (contents io.ReaderAt, release func()) {
	if f.Held() && !f.Changed() && !f.Differs() {
		if file, err := os.Open(f.Path()); err == nil {
			return file, func() { _ = file.Close() }
		}
	}
	if !f.Kept() {
		return nil, nil
	}
	copied := make([]byte, 0, f.size)
	err := f.Contents(0, f.size, func(_ uint64, data []byte) error {
		copied = append(copied, data...)
		return nil
	})
	if err != nil {
		return nil, nil
	}
	return bytes.NewReader(copied), func() {}
}

// IsSystemProgram reports whether a file came with the operating system, and is no work of the user's.
func IsSystemProgram(path string) bool {
	return IsSystemFile(path) && !strings.HasPrefix(path, "/usr/local/") && !strings.HasPrefix(path, "/usr/src/")
}
