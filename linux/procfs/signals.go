package procfs

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

// Shielded reports whether a signal would never have reached the thread untraced. The first process
// of a PID namespace gets only those that it handles, its faults, and SIGSTOP from outside.
func (s Status) Shielded(info *ptrace.Siginfo) bool {
	stoppedFromOutside := info.Signal() == unix.SIGSTOP && info.Sender() == 0
	return s.NamespaceInit && !s.Caught.Has(info.Signal()) && !info.IsFault() && !stoppedFromOutside
}

// Survives reports whether a fault that would end the process untraced leaves it running. Linux spares
// the first process of a PID namespace while that has a tracer.
func (s Status) Survives(info *ptrace.Siginfo) bool {
	return s.NamespaceInit && info.IsFault() && !s.Caught.Has(info.Signal())
}

// JobSignal reports whether the signal that a thread has stopped with is one of job control's, for
// which no handler runs. If so, deliver is what to resume the thread with.
func JobSignal(tid ptrace.TID, info *ptrace.Siginfo) (deliver unix.Signal, ok bool) {
	signal := info.Signal()
	if !ptrace.Stopping.Has(signal) && signal != unix.SIGCONT {
		return 0, false
	}
	status, err := ReadStatus(tid)
	switch {
	case err != nil || status.Caught.Has(signal):
		return 0, false
	case status.Shielded(info):
		return 0, true
	}
	return signal, true
}

// Sandboxed reports whether a thread has a seccomp policy that we do not, and that may kill it for a call of ours.
func Sandboxed(tid ptrace.TID) bool {
	policy := func(name string) (lines string) {
		text, _ := ReadFile(name) // a thread that has gone has none
		for line := range strings.Lines(string(text)) {
			if strings.HasPrefix(line, "Seccomp") {
				lines += line
			}
		}
		return lines
	}
	return policy(path(tid, "status")) != policy("/proc/thread-self/status")
}
