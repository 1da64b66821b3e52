package ftrace

import (
	"errors"
	"fmt"
	"os"
)

// Uprobe is a trace event at an instruction of a file. It does nothing until perf opens its ID.
//
// perf's own uprobe events cannot be inherited: the kernel would look for the file's name
// in the memory of the thread that clones, and fail the clone.
type Uprobe struct {
	ID   uint16
	fs   *FS
	name string
}

// NewUprobe defines a probe at an offset in a file.
func (fs *FS) NewUprobe(file *os.File, offset uint64) (*Uprobe, error) {
	group := newName()
	probe := &Uprobe{fs: fs, name: group + "/hit"}
	if err := fs.top.add("uprobe_events", fmt.Sprintf("p:%s /proc/self/fd/%d:%#x", probe.name, file.Fd(), offset)); err != nil {
		return nil, err
	}
	format, err := fs.Format(group + ":hit")
	if err != nil {
		return nil, errors.Join(err, probe.Close())
	}
	probe.ID = format.ID
	return probe, nil
}

// Close removes the probe. Its perf events must be closed first.
func (u *Uprobe) Close() error { return u.fs.top.add("uprobe_events", "-:"+u.name) }
