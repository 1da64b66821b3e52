package procfs

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

// Descriptor is what a descriptor leads to, and how it is open.
type Descriptor struct {
	Stat   unix.Stat_t
	Flags  uint64
	Offset uint64
	// QueuedDescriptors counts those that wait in a Unix socket.
	QueuedDescriptors int
}

// ReadDescriptor returns one of a thread's.
func ReadDescriptor(tid ptrace.TID, fd int) (d Descriptor, err error) {
	if err := unix.Stat(path(tid, "fd/"+strconv.Itoa(fd)), &d.Stat); err != nil {
		return d, err
	}
	text, err := ReadFile(path(tid, "fdinfo/"+strconv.Itoa(fd)))
	if err != nil {
		return d, err
	}
	fields := namedFields(text)
	d.QueuedDescriptors, _ = strconv.Atoi(fields["scm_fds"]) // other files have none
	offset, _ := strconv.ParseInt(fields["pos"], 10, 64)     // the kernel wrote it
	d.Offset = uint64(offset)
	d.Flags, err = strconv.ParseUint(fields["flags"], 8, 64)
	return d, err
}

// Descriptors lists a thread's descriptors.
func Descriptors(tid ptrace.TID) (fds []int, err error) {
	entries, err := os.ReadDir(path(tid, "fd"))
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil {
			fds = append(fds, fd)
		}
	}
	return fds, err
}

// DescriptorPath returns what a thread's descriptor leads to, or nothing if it is not open.
func DescriptorPath(tid ptrace.TID, fd int) string {
	target, _ := os.Readlink(path(tid, "fd/"+strconv.Itoa(fd)))
	return target
}

// Traits say how a descriptor is read.
type Traits struct {
	Direct    bool // a file or a disk, with O_DIRECT
	Datagrams bool // a UDP or raw socket
}

// ReadTraits returns those of a thread's descriptor. One that is not open has none.
func ReadTraits(tid ptrace.TID, fd int) Traits {
	var protocol [32]byte
	if n, err := unix.Getxattr(path(tid, "fd/"+strconv.Itoa(fd)), "system.sockprotoname", protocol[:]); err == nil {
		name := string(protocol[:n])
		return Traits{Datagrams: strings.HasPrefix(name, "UDP") || strings.HasPrefix(name, "RAW")}
	}
	d, err := ReadDescriptor(tid, fd)
	kind := d.Stat.Mode & unix.S_IFMT
	return Traits{Direct: err == nil && d.Flags&unix.O_DIRECT != 0 && (kind == unix.S_IFREG || kind == unix.S_IFBLK)}
}

// CopyDescriptor returns a duplicate of a thread's descriptor. It needs Linux 5.6.
func CopyDescriptor(tid ptrace.TID, fd int) (int, error) {
	const ofThread = unix.O_EXCL // PIDFD_THREAD, since Linux 6.9
	pidfd, err := unix.PidfdOpen(int(tid), ofThread)
	if err != nil {
		status, _ := ReadStatus(tid) // without it the open fails
		pidfd, err = unix.PidfdOpen(int(status.Process), 0)
	}
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(pidfd) }() // nothing is buffered
	return unix.PidfdGetfd(pidfd, fd, 0)
}

// namedFields parses lines of the form "name: value".
func namedFields(text []byte) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		fields[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return fields
}
