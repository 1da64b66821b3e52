// Package tty hands the controlling terminal between process groups.
package tty

import (
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// OurGroup is the process group that has the terminal when no program of ours does.
// A tracer behind a front sets it to the front's as it starts.
var OurGroup = unix.Getpgrp()

// FromBackground changes the terminal whoever holds it. It blocks SIGTTOU rather than
// ignoring it, which later children would inherit.
func FromBackground(change func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var block, old unix.Sigset_t
	block.Val[0] = 1 << (unix.SIGTTOU - 1)
	if unix.PthreadSigmask(unix.SIG_BLOCK, &block, &old) == nil {
		change()
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil)
	}
}

// SetForeground gives the terminal to a process group. That fails only after a hang-up.
func SetForeground(fd, group int) {
	FromBackground(func() { _ = unix.IoctlSetPointerInt(fd, unix.TIOCSPGRP, group) })
}

// Pass gives the controlling terminal to a process group, if another has it. It reports whether that did.
func Pass(from, to int) bool {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd) //nolint:errcheck // nothing was written
	if owner, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); err != nil || owner != from {
		return false
	}
	if to != from {
		SetForeground(fd, to)
	}
	return true
}

// InForeground reports whether a process group has the controlling terminal.
func InForeground(group int) bool { return Pass(group, group) }

// Shared is a terminal that a debugger, in our own process group, takes turns at with a
// program. Each finds its modes as it left them. A nil Shared does nothing; any goroutine may use one.
type Shared struct {
	mu   sync.Mutex
	fd   int
	lent bool
	// The program's side belongs to one process. Its foreground group may be that of a job that it started.
	process, group int
	initial        unix.Termios
	ours, theirs   unix.Termios
}

// Share opens the controlling terminal. It returns nil if there is none.
func Share() *Shared {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		_ = unix.Close(fd)
		return nil
	}
	return &Shared{fd: fd, initial: *modes}
}

// Lend gives the terminal to a process, if we have it to give.
func (s *Shared) Lend(pid int) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if owner, err := unix.IoctlGetInt(s.fd, unix.TIOCGPGRP); err != nil || s.lent || owner != OurGroup {
		return
	}
	if s.process != pid {
		s.process, s.theirs = pid, s.initial
		s.group = 0
	}
	if s.group == 0 || unix.Kill(-s.group, 0) != nil {
		s.group, _ = unix.Getpgid(pid) // if it is gone, so is the need
	}
	s.swap(&s.ours, &s.theirs, s.group)
	s.lent = true
}

// Reclaim takes the terminal back.
func (s *Shared) Reclaim() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.lent {
		return
	}
	if owner, err := unix.IoctlGetInt(s.fd, unix.TIOCGPGRP); err == nil && owner != OurGroup {
		s.group = owner
	}
	s.swap(&s.theirs, &s.ours, OurGroup)
	s.lent = false
}

func (s *Shared) swap(save, restore *unix.Termios, group int) {
	modes, err := unix.IoctlGetTermios(s.fd, unix.TCGETS)
	if err != nil {
		return
	}
	*save = *modes
	if *restore != *modes {
		FromBackground(func() { _ = unix.IoctlSetTermios(s.fd, unix.TCSETS, restore) })
	}
	SetForeground(s.fd, group)
}

// Ours reports whether our process group is in the foreground, or there is no terminal.
func (s *Shared) Ours() bool {
	if s == nil {
		return true
	}
	owner, err := unix.IoctlGetInt(s.fd, unix.TIOCGPGRP)
	return err != nil || owner == OurGroup
}
