//go:build amd64

package record

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// Each exit to the stub is a SIGTRAP, which Linux neither lets be blocked nor ignored. So the recorder keeps
// that part of the program's state itself, and shows it to the kernel for the program's system calls.

// Handlers that are not functions.
const (
	sigDefault = 0
	sigIgnore  = 1
)

// readActions notes which signals of ours the program ignores. No trap of ours may have come since it set SIGTRAP's action.
func (r *signalRecorder) readActions() error {
	status, err := procfs.ReadStatus(r.Current)
	r.trapIgnored = status.Ignored.Has(unix.SIGTRAP)
	r.IgnoresFaults = status.Ignored.Has(unix.SIGSEGV) || status.Ignored.Has(unix.SIGBUS)
	return err
}

// restoreTrapAction reminds the kernel, by a stopped task, if the program ignores SIGTRAP.
func (r *signalRecorder) restoreTrapAction(t *task) error {
	if !r.trapIgnored {
		return nil
	}
	return r.setTrapHandler(t, sigIgnore)
}

// setTrapHandler leaves the rest of the action as it is.
func (r *signalRecorder) setTrapHandler(t *task, handler uint64) error {
	const actionSize, maskSize = 32, 8
	action, gate := r.history.Clones.Arena.Scratch(actionSize), r.Cache.SyscallAddr()
	if _, err := t.Syscall(gate, unix.SYS_RT_SIGACTION, uint64(unix.SIGTRAP), 0, uint64(action.Start), maskSize); err != nil {
		return err
	}
	binary.LittleEndian.PutUint64(r.Cache.Bytes(action), handler)
	_, err := t.Syscall(gate, unix.SYS_RT_SIGACTION, uint64(unix.SIGTRAP), uint64(action.Start), 0, maskSize)
	return err
}

// showTrap precedes a task's call.
func (r *signalRecorder) showTrap(t *task) error {
	if c := t.call; c.Kind == syscalls.Clones || c.Kind == syscalls.Execs || c.number == unix.SYS_RT_SIGACTION {
		if err := r.restoreTrapAction(t); err != nil {
			return err
		}
	}
	return r.putBackTrap(t)
}

// holdsTrap keeps a SIGTRAP that the task blocks, and that the kernel gave it only because the recorder does not.
func holdsTrap(t *task, info ptrace.Siginfo) (bool, error) {
	if info.Signal() != unix.SIGTRAP || info.IsFault() {
		return false, nil
	}
	maskErr := t.RestoreMask()
	status, err := procfs.ReadStatus(t.TID)
	if status.Blocked.Has(unix.SIGTRAP) {
		t.blockedTrap = &info
	}
	return status.Blocked.Has(unix.SIGTRAP), errors.Join(maskErr, err)
}

// putBackTrap makes a held SIGTRAP pending again, for the task or its process, until the task next runs.
// A thread may send itself any siginfo.
func (r *signalRecorder) putBackTrap(t *task) error {
	info, gate := t.blockedTrap, r.Cache.SyscallAddr()
	if info == nil || !t.isStopped() {
		return nil
	}
	t.blockedTrap = nil
	copied := r.history.Clones.Arena.Scratch(uint64(len(info)))
	copy(r.Cache.Bytes(copied), info[:])
	pid, pidErr := t.Syscall(gate, unix.SYS_GETPID) // it may have a PID namespace of its own
	tid, err := t.Syscall(gate, unix.SYS_GETTID)
	switch {
	case err != nil || pidErr != nil:
	case info.Code() == ptrace.CodeThreadKill:
		_, err = t.Syscall(gate, unix.SYS_RT_TGSIGQUEUEINFO, pid, tid, uint64(unix.SIGTRAP), uint64(copied.Start))
	default:
		_, err = t.Syscall(gate, unix.SYS_RT_SIGQUEUEINFO, tid, uint64(unix.SIGTRAP), uint64(copied.Start))
	}
	return errors.Join(pidErr, err)
}

// forceTrap does for a trap of the program's own what Linux would have done, had it found the signal blocked or ignored.
func (r *signalRecorder) forceTrap(t *task) error {
	maskErr := t.RestoreMask()
	mask, err := t.TID.SignalMask()
	if err := errors.Join(maskErr, err); err != nil || !r.trapIgnored && !mask.Has(unix.SIGTRAP) {
		return err
	}
	r.trapIgnored = false
	return errors.Join(t.TID.SetSignalMask(mask.Without(unix.SIGTRAP)), r.setTrapHandler(t, sigDefault))
}
