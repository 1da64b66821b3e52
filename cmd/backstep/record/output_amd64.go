package record

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// output is the file of one run. It is written under a name of its own until keep, so that
// a run that never starts, or is not wanted, costs no older recording.
type output struct {
	file *os.File
	path string
	// temporary is empty once the file has its path, and for a pipe or a device.
	temporary string
	regular   bool
}

func createOutput(path string) (*output, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		return &output{file: file, path: path}, err
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.part") // with mode 0600
	if err != nil {
		return nil, fmt.Errorf("cannot create %s: %w", path, errors.Unwrap(err))
	}
	return &output{file: file, path: path, temporary: file.Name(), regular: true}, nil
}

// Write leaves the last of a disk to the program, whose own writes must not fail because of ours.
func (o *output) Write(data []byte) (int, error) {
	const mostReserved, reservedShare = 64 << 20, 32
	var disk unix.Statfs_t
	if o.regular && unix.Fstatfs(int(o.file.Fd()), &disk) == nil && disk.Blocks > 0 {
		if unit := uint64(disk.Bsize); disk.Bavail*unit < uint64(len(data))+min(mostReserved, disk.Blocks*unit/reservedShare) {
			return 0, fmt.Errorf("the disk is all but full (%w)", unix.ENOSPC)
		}
	}
	n, err := o.file.Write(data)
	if err != nil {
		err = errors.Unwrap(err) // which has the temporary name
	}
	return n, err
}

// keep gives the file its path.
func (o *output) keep() error {
	if o.temporary == "" {
		return nil
	}
	err := os.Rename(o.temporary, o.path)
	if err == nil {
		o.temporary = ""
	}
	return err
}

// close removes the file unless it has been kept.
func (o *output) close() error {
	if o.temporary != "" {
		return errors.Join(o.file.Close(), os.Remove(o.temporary))
	}
	return o.file.Close()
}
