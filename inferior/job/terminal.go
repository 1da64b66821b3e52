package job

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/tty"
	"github.com/backstep-dev/backstep/ptrace"
)

// terminal is the controlling terminal, for a program that has split off from our process group.
// Any goroutine may use it.
type terminal struct {
	// holder is the program's group, once that has been in the foreground in place of ours, or 0.
	holder atomic.Int32
}

// hasSplitOff reports whether the program has made itself the leader of a group, which without
// backstep it would have been already. Its group then stands for ours.
func hasSplitOff(program ptrace.TID) bool {
	return isInGroup(program, program) && unix.Getpgrp() == unix.Getpid()
}

func isInGroup(pid, group ptrace.TID) bool {
	found, err := unix.Getpgid(int(pid))
	return err == nil && found == int(group)
}

// lendIfDue continues, in the foreground, a process that has stopped only because the program has split off.
func (t *terminal) lendIfDue(program, stopped ptrace.TID, by unix.Signal) bool {
	due := (by == unix.SIGTTIN || by == unix.SIGTTOU) && isInGroup(stopped, program) && hasSplitOff(program)
	if !due || !tty.Pass(unix.Getpgrp(), int(program)) {
		return false
	}
	t.holder.Store(int32(program))
	_ = unix.Kill(-int(program), unix.SIGCONT) // fails only if it has ended
	return true
}

// noteHolder precedes a stop. A shell takes the terminal for itself.
func (t *terminal) noteHolder(program ptrace.TID) {
	if tty.InForeground(int(program)) {
		t.holder.Store(int32(program))
	}
}

// lendAgain follows `fg`, which gives the terminal to our group.
func (t *terminal) lendAgain() {
	if holder := t.holder.Load(); holder != 0 {
		tty.Pass(unix.Getpgrp(), int(holder))
	}
}

func (t *terminal) reclaim() {
	if holder := t.holder.Swap(0); holder != 0 {
		tty.Pass(int(holder), unix.Getpgrp())
	}
}
