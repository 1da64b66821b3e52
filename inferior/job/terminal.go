package job

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/tty"
	"github.com/backstep-dev/backstep/ptrace"
)

// terminal is the controlling terminal, for a program that has split off from our process group.
type terminal struct{ lentTo ptrace.TID }

// hasSplitOff reports whether the program has made itself the leader of a group, which without
// backstep it would have been already. Its group then stands for ours.
func hasSplitOff(pid ptrace.TID) bool {
	group, err := unix.Getpgid(int(pid))
	return err == nil && group == int(pid) && unix.Getpgrp() == unix.Getpid()
}

// lendIfDue continues, in the foreground, a program that has stopped only because it has split off.
func (t *terminal) lendIfDue(pid ptrace.TID, stoppedBy unix.Signal) bool {
	if stoppedBy != unix.SIGTTIN && stoppedBy != unix.SIGTTOU || !hasSplitOff(pid) || !tty.Pass(unix.Getpgrp(), int(pid)) {
		return false
	}
	t.lentTo = pid
	_ = unix.Kill(-int(pid), unix.SIGCONT) // fails only if it has ended
	return true
}

func (t *terminal) reclaim() {
	if t.lentTo != 0 {
		tty.Pass(int(t.lentTo), unix.Getpgrp())
		t.lentTo = 0
	}
}

func inForeground() bool { return tty.Pass(unix.Getpgrp(), unix.Getpgrp()) }
