package ftrace

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

// Probe is one trace event at any number of instructions. It does nothing until perf opens its ID.
//
// perf's own probe events cannot be inherited: the kernel would look for the name of the file
// or the function in the memory of the thread that clones, and fail the clone.
type Probe struct {
	ID         uint16
	fs         *FS
	list, name string
}

// The files that define probes.
const uprobes, kprobes = "uprobe_events", "kprobe_events"

// Point is an instruction of a file.
type Point struct {
	File   *os.File
	Offset uint64
	// Counter, unless 0, is the offset of a USDT probe's semaphore, which the kernel raises meanwhile.
	Counter uint64
}

// NewUprobe defines a probe at one or more different points.
func (fs *FS) NewUprobe(points []Point) (*Probe, error) {
	if _, err := os.Stat(fs.top.path(uprobes)); err != nil {
		return nil, fmt.Errorf("uprobes: %w: the kernel was built without CONFIG_UPROBE_EVENTS", errors.ErrUnsupported)
	}
	var places []string
	for _, point := range points {
		place := fmt.Sprintf("/proc/self/fd/%d:%#x", point.File.Fd(), point.Offset)
		if point.Counter != 0 {
			place += fmt.Sprintf("(%#x)", point.Counter)
		}
		places = append(places, place)
	}
	return fs.newProbe(uprobes, "hit", places)
}

func (fs *FS) newProbe(list, event string, places []string) (*Probe, error) {
	group := newName()
	probe := &Probe{fs: fs, list: list, name: group + "/" + event}
	var format *Format
	var err error
	for i := 0; i < len(places) && err == nil; i++ {
		err = fs.top.add(list, fmt.Sprintf("p:%s %s", probe.name, places[i]))
	}
	if err == nil {
		format, err = fs.Format(group + ":" + event)
	}
	if err != nil {
		_ = probe.Close() // it may not exist
		return nil, err
	}
	probe.ID = format.ID
	return probe, nil
}

// Event returns the probe as SYSTEM:NAME.
func (p *Probe) Event() string { return strings.Replace(p.name, "/", ":", 1) }

// Close removes the probe. Its perf events must be closed first.
func (p *Probe) Close() error { return p.fs.top.add(p.list, "-:"+p.name) }

var symbolName = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)

// NewKprobe defines a probe at the entry to a kernel function, with the fields arg1 and so on for some of its arguments.
func (fs *FS) NewKprobe(function string, arguments int) (*Probe, error) {
	if !symbolName.MatchString(function) {
		return nil, fmt.Errorf("%q is not the name of one kernel function", function)
	}
	if _, err := os.Stat(fs.top.path(kprobes)); err != nil {
		return nil, fmt.Errorf("kprobes: %w: the kernel was built without CONFIG_KPROBE_EVENTS; name a trace event instead", errors.ErrUnsupported)
	}
	place := function
	for n := 1; n <= arguments; n++ {
		place += fmt.Sprintf(" arg%d=$arg%[1]d", n)
	}
	probe, err := fs.newProbe(kprobes, strings.ReplaceAll(function, ".", "_"), []string{place})
	if err != nil {
		return nil, fmt.Errorf("the kernel has no function %q that can be probed: %w", function, err)
	}
	return probe, nil
}
