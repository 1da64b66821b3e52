package ptrace

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/tty"
)

// terminal is the tracer's controlling terminal while a program has the use of it.
type terminal struct {
	fd   int
	lent bool
}

// lend puts a process group in the foreground. A tracer in the background has nothing to lend.
func (t *terminal) lend(group TID) {
	if !t.lent {
		fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return
		}
		if owner, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); err != nil || owner != tty.OurGroup {
			_ = unix.Close(fd)
			return
		}
		t.fd, t.lent = fd, true
	}
	tty.SetForeground(t.fd, int(group))
}

func (t *terminal) reclaim() {
	if t.lent {
		tty.SetForeground(t.fd, tty.OurGroup)
		_ = unix.Close(t.fd)
		t.lent = false
	}
}
