package target

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// build tells one build of a library from another, by its size and first page. That has its
// headers, its build id and its first symbols. The zero value is for a file that cannot be read.
type build struct {
	size int64
	sum  uint64
}

var buildSeed = maphash.MakeSeed()

func buildOf(file io.ReaderAt, size int64) build {
	page := make([]byte, min(size, 4096))
	if n, _ := file.ReadAt(page, 0); n < len(page) {
		return build{}
	}
	return build{size, maphash.Bytes(buildSeed, page)}
}

// disk is the file system as a thread sees it.
type disk struct{ tid ptrace.TID }

// locate is a locator. A symbolic link may have been turned away from a file that is still there.
func (d disk) locate(name string, mapped procfs.Mapping, contents *io.SectionReader) (string, *libraryCopy) {
	wanted := buildOf(contents, contents.Size())
	for _, candidate := range []string{name, mapped.Path} {
		if wanted == (build{}) || !d.lacks(candidate, wanted) {
			return candidate, nil
		}
	}
	copied, err := copyLibrary(path.Base(name), contents)
	if err != nil { // no symbols are better than another build's
		return name + " (replaced)", nil
	}
	return copied.name(), copied
}

// lacks reports whether a name is known not to lead to a build.
func (d disk) lacks(name string, wanted build) bool {
	from, how := "cwd", unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC}
	if path.IsAbs(name) {
		from, how.Resolve = "root", unix.RESOLVE_IN_ROOT
	}
	dir, err := os.OpenFile(fmt.Sprintf("/proc/%d/%s", d.tid, from), unix.O_PATH, 0)
	if err != nil {
		return false
	}
	defer func() { _ = dir.Close() }()
	fd, err := unix.Openat2(int(dir.Fd()), name, &how)
	if err != nil {
		return errors.Is(err, unix.ENOENT)
	}
	file := os.NewFile(uintptr(fd), name)
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	return err == nil && buildOf(file, info.Size()) != wanted
}

// libraryCopy is in memory, so that nothing is left behind. gdb opens it through /proc.
type libraryCopy struct {
	file *os.File
	size int64
}

func copyLibrary(name string, contents *io.SectionReader) (*libraryCopy, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	copied := &libraryCopy{os.NewFile(uintptr(fd), name), contents.Size()}
	if _, err := io.Copy(copied.file, contents); err != nil {
		copied.close()
		return nil, err
	}
	return copied, nil
}

func (c *libraryCopy) name() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), c.file.Fd()) }

// close takes nil too.
func (c *libraryCopy) close() {
	if c != nil {
		_ = c.file.Close() // nothing depends on what it held
	}
}

// copyNamed returns the contents of a library's copy, or nil. A container's /proc would not lead to it.
func (t *processTable) copyNamed(name string) []byte {
	for _, p := range t.processes {
		for _, entry := range p.libraries.listed {
			if entry.copied != nil && entry.name == name {
				contents, _ := io.ReadAll(io.NewSectionReader(entry.copied.file, 0, entry.copied.size)) // it is in memory
				return contents
			}
		}
	}
	return nil
}
