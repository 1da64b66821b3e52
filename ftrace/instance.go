package ftrace

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/clock"
)

// Instance is a set of ring buffers, one a CPU, with its own choice of events and threads.
type Instance struct {
	fs      *FS
	name    string
	dir     directory
	pidList string // the file that limits its events, or its tracer, to some threads
	formats map[uint16]*Format
	rings   []*ring
	// The kernel stops the instance and frees its buffers when this closes, even if we are killed.
	freeBuffer *os.File
}

// NewInstance creates a stopped instance for trace events, with rings of ringKiB.
func (fs *FS) NewInstance(ringKiB int) (*Instance, error) {
	in, err := fs.create(newName())
	if err != nil {
		return nil, err
	}
	err = in.prepare(ringKiB)
	if err == nil {
		in.rings, err = openRings(fs.top, in.dir)
	}
	if err != nil {
		return nil, errors.Join(err, in.Close())
	}
	return in, nil
}

func (fs *FS) create(name string) (*Instance, error) {
	if !inInitialPIDNamespace() {
		return nil, fmt.Errorf("ftrace: %w in a PID namespace, since it knows threads by the host's ids; "+
			"run on the host, or start the container with --pid=host", errors.ErrUnsupported)
	}
	dir := fs.top.path("instances/" + name)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, describe("create", "instances/"+name, err)
	}
	return &Instance{fs: fs, name: name, dir: directory(dir), pidList: "set_event_pid", formats: map[uint16]*Format{}}, nil
}

func (in *Instance) prepare(ringKiB int) (err error) {
	settings := []setting{{"tracing_on", "0"}, {"trace_clock", clock.FtraceName}, {"buffer_size_kb", strconv.Itoa(ringKiB)}}
	settings = append(settings, setting{"options/overwrite", "1"}) // only then does a page tell of a loss
	if in.dir != in.fs.top {
		settings = append(settings, setting{"options/event-fork", "1"}, setting{"options/disable_on_free", "1"})
		in.freeBuffer, err = os.OpenFile(in.dir.path("free_buffer"), os.O_WRONLY, 0)
		if err != nil {
			return describe("open", "free_buffer", err)
		}
	}
	const copySize, largestCopy = "syscall_user_buf_size", "165" // of a system call's path or data
	if _, err := os.Stat(in.dir.path(copySize)); err == nil && in.dir != in.fs.top {
		_ = in.dir.set(copySize, largestCopy) // then paths are cut sooner
	}
	return in.dir.apply(settings)
}

type setting struct{ file, value string }

func (d directory) apply(settings []setting) error {
	for _, s := range settings {
		if err := d.set(s.file, s.value); err != nil {
			return err
		}
	}
	return nil
}

// Enable collects an event, named as SYSTEM:NAME, where it passes a filter in the kernel's
// syntax. The filter may be empty.
func (in *Instance) Enable(event, filter string) error {
	if err := in.SetFilter(event, filter); err != nil {
		return err
	}
	if err := in.learn(event); err != nil {
		return err
	}
	return in.dir.set(eventFile(event, "enable"), "1")
}

// SetFilter sets an event's filter without enabling the event. An error has the kernel's reason.
func (in *Instance) SetFilter(event, filter string) error {
	if filter == "" {
		return nil
	}
	file := eventFile(event, "filter")
	err := in.dir.set(file, filter)
	if errors.Is(err, unix.EINVAL) {
		complaint, _ := in.dir.read(file)
		if _, reason, ok := strings.Cut(complaint, "parse_error: "); ok {
			return errors.New(strings.ToLower(reason))
		}
	}
	return err
}

func (in *Instance) learn(events ...string) error {
	for _, event := range events {
		format, err := in.fs.Format(event)
		if err != nil {
			return err
		}
		in.formats[format.ID] = format
	}
	return nil
}

// Start begins to collect from these threads, and from the threads and processes that they create.
// A later call adds more.
func (in *Instance) Start(tids []int) error {
	if len(tids) == 0 {
		return errors.New("no thread to trace") // to the kernel that would mean all
	}
	if err := in.dir.add(in.pidList, strings.Trim(fmt.Sprint(tids), "[]")); err != nil {
		return err
	}
	return in.dir.set("tracing_on", "1")
}

// Stop ends collecting until the next Start. What has been collected can still be read.
func (in *Instance) Stop() error { return in.dir.set("tracing_on", "0") }

// Read passes on the records that have arrived, CPU by CPU and in order for each. A record's
// Data is the caller's to keep. It returns the time before which it has left none unread,
// which is earlier than now if it had to stop early to bound memory.
func (in *Instance) Read(visit func(Record)) (complete clock.Time, err error) {
	complete = clock.Now()
	for _, ring := range in.rings {
		complete, err = ring.read(in.formats, complete, visit)
		if err != nil {
			return 0, err
		}
	}
	return complete, nil
}

// Close removes the instance, and restores any setting that it changed outside itself.
func (in *Instance) Close() error {
	for _, ring := range in.rings {
		_ = unix.Close(ring.fd)
	}
	if in.freeBuffer != nil {
		_ = in.freeBuffer.Close()
	}
	return in.fs.remove(in.name)
}
