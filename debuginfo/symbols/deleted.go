package symbols

import (
	"bytes"
	"io"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// diskFile reads a file where it lies, or from memory once that has been let go.
type diskFile struct {
	mu   sync.RWMutex
	from io.ReaderAt
}

func (d *diskFile) ReadAt(buffer []byte, offset int64) (int, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.from.ReadAt(buffer, offset)
}

func (d *diskFile) letGo(file *os.File, size int64) {
	data := make([]byte, size)
	n, _ := file.ReadAt(data, 0) // what is missing has no symbols
	d.mu.Lock()
	defer d.mu.Unlock()
	d.from = bytes.NewReader(data[:n])
	_ = file.Close()
}

// CloseDeleted frees the disk space of the deleted files that are in none of the spaces. Whatever
// still refers to one reads a copy, which lasts no longer than that. It returns those files.
func (l *Library) CloseDeleted(inUse func() []*Space) (closed []*File) {
	inUse = sync.OnceValue(inUse)
	for id, f := range l.files {
		var stat unix.Stat_t
		if f == nil || f.OS == nil || unix.Fstat(int(f.OS.Fd()), &stat) != nil || stat.Nlink > 0 {
			continue
		}
		if !slices.ContainsFunc(inUse(), func(s *Space) bool { return s.has(f) }) {
			f.disk.letGo(f.OS, stat.Size)
			delete(l.files, id)
			closed = append(closed, f)
		}
	}
	return closed
}

func (s *Space) has(f *File) bool {
	return slices.ContainsFunc(s.Images, func(image Image) bool { return image.File == f })
}
