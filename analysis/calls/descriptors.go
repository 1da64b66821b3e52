package calls

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// inode identifies a file, a pipe or one end of a connection, in any process. The zero one is not known.
type inode struct{ device, number uint64 }

func inodeOf(f procfs.OpenFile) inode { return inode{f.Device, f.Inode} }

// openFile is what a descriptor and its duplicates name. Of one opened for reading, only the Name is known.
type openFile struct {
	procfs.OpenFile
	// socketType is such as SOCK_STREAM, or 0 if the socket is older than the part.
	socketType int
	// stream is 1 for standard output, 2 for standard error, and else 0.
	stream int
}

func (f *openFile) is(fileType uint32) bool { return f.Mode&unix.S_IFMT == fileType }

type table map[int]*openFile

// descriptors follows what those of a process name. One that is in no table names nothing of interest.
type descriptors struct {
	shared table
	// own are the tables of the threads that do not share the process's.
	own       map[ptrace.TID]table
	directory string
	streams   streams
}

func newDescriptors(part *recorder.Part, streams streams) *descriptors {
	d := &descriptors{shared: table{}, own: map[ptrace.TID]table{}, directory: part.Directory, streams: streams}
	if len(part.Descriptors) == 0 { // as in a live history
		d.shared = table{1: {stream: 1}, 2: {stream: 2}}
	}
	for _, file := range part.Descriptors {
		d.shared[file.FD] = &openFile{OpenFile: file, stream: streams.inherited(file)}
	}
	return d
}

func (d *descriptors) of(tid ptrace.TID) table {
	if own := d.own[tid]; own != nil {
		return own
	}
	return d.shared
}

// follow takes in an event.
func (d *descriptors) follow(e *recorder.Event) {
	name := nameOf(e)
	change := descriptorChanges[name]
	if errno := syscalls.Errno(e.Result); change != nil && (errno == 0 || name == "close" && errno != unix.EBADF) {
		change(d, d.of(e.TID), e)
	}
	for _, file := range e.Files {
		d.note(d.of(e.TID), name, e, file)
	}
}

func (d *descriptors) note(t table, name string, e *recorder.Event, file procfs.OpenFile) {
	const typeMask = 0xf
	noted, first := &openFile{stream: d.streams.opened(file)}, t[int(int32(e.Args[0]))]
	switch name {
	case "socketpair":
		noted.socketType = int(e.Args[1] & typeMask)
	case "accept", "accept4":
		if first != nil {
			noted.socketType = first.socketType
		}
	case "bind", "connect":
		if first != nil {
			noted = first
		}
	case "open", "openat", "creat":
		if original := t[file.FD]; original != nil { // it was opened by such a name as /dev/stderr
			noted.stream = original.stream
		}
	}
	noted.OpenFile = file
	t[file.FD] = noted
}

type descriptorChange func(*descriptors, table, *recorder.Event)

var descriptorChanges = map[string]descriptorChange{
	"dup": duplicate, "dup2": duplicate, "dup3": duplicate, "fcntl": duplicate,
	"open": open(absent, 0), "creat": open(absent, 0), "openat": open(0, 1),
	"close": func(_ *descriptors, t table, e *recorder.Event) { delete(t, int(int32(e.Args[0]))) },
	"close_range": func(_ *descriptors, t table, e *recorder.Event) {
		if e.Args[2]&unix.CLOSE_RANGE_CLOEXEC == 0 {
			maps.DeleteFunc(t, func(fd int, _ *openFile) bool {
				return uint32(e.Args[0]) <= uint32(fd) && uint32(fd) <= uint32(e.Args[1])
			})
		}
	},
	"socket": func(_ *descriptors, t table, e *recorder.Event) {
		t[int(e.Result)] = &openFile{OpenFile: procfs.OpenFile{Mode: unix.S_IFSOCK}, socketType: int(e.Args[1] & 0xf)}
	},
	"chdir":  func(d *descriptors, _ table, e *recorder.Event) { d.directory = d.absolute(e.Inputs[0]) },
	"fchdir": func(d *descriptors, _ table, _ *recorder.Event) { d.directory = "" },
	"clone": func(d *descriptors, t table, e *recorder.Event) {
		switch {
		case e.NewThread == 0:
		case e.Args[0]&unix.CLONE_FILES == 0:
			d.own[e.NewThread] = maps.Clone(t)
		default:
			d.own[e.NewThread] = d.own[e.TID]
		}
	},
	"exit": func(d *descriptors, _ table, e *recorder.Event) { delete(d.own, e.TID) },
}

func isDuplication(e *recorder.Event) bool {
	name, operation := nameOf(e), uint32(e.Args[1])
	return strings.HasPrefix(name, "dup") || name == "fcntl" && (operation == unix.F_DUPFD || operation == unix.F_DUPFD_CLOEXEC)
}

func duplicate(_ *descriptors, t table, e *recorder.Event) {
	if isDuplication(e) {
		t.copy(int(int32(e.Args[0])), int(e.Result))
	}
}

func (t table) copy(from, to int) {
	if t[from] == nil {
		delete(t, to)
		return
	}
	t[to] = t[from]
}

var (
	descriptorPath = regexp.MustCompile(`^/(?:dev|proc/self|proc/thread-self)/fd/(\d+)$`)
	standardPaths  = map[string]string{"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}
)

func open(directoryArg, pathArg int) descriptorChange {
	return func(d *descriptors, t table, e *recorder.Event) {
		fd, name := int(e.Result), string(e.Inputs[pathArg])
		delete(t, fd)
		if directoryArg != absent && int32(e.Args[directoryArg]) != unix.AT_FDCWD && !path.IsAbs(name) {
			return
		}
		name = d.absolute(e.Inputs[pathArg])
		if found := descriptorPath.FindStringSubmatch(cmp.Or(standardPaths[name], name)); found != nil {
			original, _ := strconv.Atoi(found[1]) // it has been opened
			t.copy(original, fd)
		} else if name != "" && len(e.Files) == 0 {
			t[fd] = &openFile{OpenFile: procfs.OpenFile{Name: name}}
		}
	}
}

// absolute is empty if the path or the directory is not known.
func (d *descriptors) absolute(name []byte) string {
	switch {
	case path.IsAbs(string(name)):
		return path.Clean(string(name))
	case len(name) == 0 || d.directory == "":
		return ""
	}
	return path.Join(d.directory, string(name))
}
