package ftrace

import (
	"errors"
	"fmt"
	"os"
)

// Uprobe is one trace event at any number of instructions. It does nothing until perf opens its ID.
//
// perf's own uprobe events cannot be inherited: the kernel would look for the file's name
// in the memory of the thread that clones, and fail the clone.
type Uprobe struct {
	ID   uint16
	fs   *FS
	name string
}

// Point is an instruction of a file.
type Point struct {
	File   *os.File
	Offset uint64
}

// NewUprobe defines a probe at one or more different points.
func (fs *FS) NewUprobe(points []Point) (*Uprobe, error) {
	if _, err := os.Stat(fs.top.path("uprobe_events")); err != nil {
		return nil, fmt.Errorf("uprobes: %w: the kernel was built without CONFIG_UPROBE_EVENTS", errors.ErrUnsupported)
	}
	group := newName()
	probe := &Uprobe{fs: fs, name: group + "/hit"}
	var err error
	for i := 0; i < len(points) && err == nil; i++ {
		err = fs.top.add("uprobe_events", fmt.Sprintf("p:%s /proc/self/fd/%d:%#x", probe.name, points[i].File.Fd(), points[i].Offset))
	}
	format, formatErr := fs.Format(group + ":hit")
	if err := errors.Join(err, formatErr); err != nil {
		_ = probe.Close() // it may not exist
		return nil, err
	}
	probe.ID = format.ID
	return probe, nil
}

// Close removes the probe. Its perf events must be closed first.
func (u *Uprobe) Close() error { return u.fs.top.add("uprobe_events", "-:"+u.name) }
