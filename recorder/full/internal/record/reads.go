//go:build amd64

package record

import (
	"maps"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// readTracker knows the descriptors on which a read can write more than its result says.
type readTracker struct {
	// direct has every descriptor with O_DIRECT, and some that have since been closed. Their reads are left to the stub.
	direct map[int32]bool
	// datagrams says that there has been a socket on which the kernel checks a packet's sum as it copies it
	// out. Output is then held back, so that a packet which is dropped leaves nothing in the program's buffer.
	datagrams bool
}

// follow takes note of a call that has ended.
func (d *readTracker) follow(a *addressSpace, c *call) {
	if syscalls.Errno(c.result) != 0 {
		return
	}
	switch c.Yields {
	case syscalls.OpenedFile:
		d.inspect(a, int(c.result))
	case syscalls.CopiedFile:
		if d.direct[int32(c.args[0])] {
			d.inspect(a, int(c.result))
		}
	case syscalls.ChangedFile:
		d.inspectAll(a)
	case syscalls.PassedFiles:
		d.inspect(a, c.Passed(c.args, c.result, a.Memory)...)
	}
}

func (d *readTracker) inspectAll(a *addressSpace) {
	fds, _ := procfs.Descriptors(a.Current) // fails only if it has been killed
	d.inspect(a, fds...)
}

func (d *readTracker) inspect(a *addressSpace, fds ...int) {
	if d.direct == nil {
		d.direct = map[int32]bool{}
	}
	changed := false
	for _, fd := range fds {
		traits := procfs.ReadTraits(a.Current, fd)
		d.datagrams = d.datagrams || traits.Datagrams
		changed = changed || traits.Direct != d.direct[int32(fd)]
		delete(d.direct, int32(fd))
		if traits.Direct {
			d.direct[int32(fd)] = true
		}
	}
	if changed {
		a.Cache.Calls.DivertFiles(maps.Keys(d.direct))
	}
}

// isDirect reports whether a descriptor has O_DIRECT now.
func (d *readTracker) isDirect(a *addressSpace, fd int32) bool {
	if d.direct[fd] {
		d.inspect(a, int(fd))
	}
	return d.direct[fd]
}
