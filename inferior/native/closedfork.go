package native

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/linux/sandbox"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// A child whose memory is closed to us has to remove its inherited breakpoints itself, by calls that a seccomp
// policy may kill it for. So a process with both forks with the breakpoints out, while its other threads wait.

// forkStage says how far such a fork has come.
type forkStage uint8

const (
	noClosedFork forkStage = iota
	enteringFork
	forkingWithoutTraps
)

// forksClosedCopy reports whether the call that a thread is entering is such a fork.
func (m *image) forksClosedCopy(t *thread, regs *arch.Registers) bool {
	call := currentCall(regs)
	if call.Kind != syscalls.Clones || len(m.space.sites) == 0 || m.space.lent || !sandbox.HasOwnPolicy(t.tid) {
		return false
	}
	if call.Name == "vfork" || m.cloneFlags(call, restart.Args(regs))&unix.CLONE_VM != 0 {
		return false
	}
	memory, err := ptrace.OpenMemory(t.tid)
	if err == nil {
		memory.Close()
	}
	return errors.Is(err, unix.EACCES)
}

// liftTrapsForFork precedes the start of a thread that is at the entry to one.
func (s *scheduler) liftTrapsForFork(t *thread) error {
	if t.closedFork != enteringFork {
		return nil
	}
	if err := s.halter.halt((*thread).mayRunCode); err != nil || !s.group.startable(t, s.image.space) {
		return err
	}
	s.image.space.uninsertAll()
	s.group.exclusive, t.closedFork = t, forkingWithoutTraps
	return nil
}

// endClosedFork follows a thread's stop, and the handling of any child.
func (m *image) endClosedFork(t *thread) {
	if t.closedFork == forkingWithoutTraps {
		m.space.reinsertAll()
		t.closedFork = noClosedFork
	}
}
