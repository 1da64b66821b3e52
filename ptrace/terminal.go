package ptrace

import "golang.org/x/sys/unix"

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
		if owner, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); err != nil || owner != unix.Getpgrp() {
			_ = unix.Close(fd)
			return
		}
		t.fd, t.lent = fd, true
	}
	t.setForeground(int(group))
}

func (t *terminal) reclaim() {
	if t.lent {
		t.setForeground(unix.Getpgrp())
		_ = unix.Close(t.fd)
		t.lent = false
	}
}

// setForeground blocks SIGTTOU rather than ignoring it, which later children would inherit.
func (t *terminal) setForeground(group int) {
	var block, old unix.Sigset_t
	block.Val[0] = uint64(SignalSet(0).With(unix.SIGTTOU))
	if unix.PthreadSigmask(unix.SIG_BLOCK, &block, &old) == nil {
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) // fails only after a hang-up
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil)
	}
}
