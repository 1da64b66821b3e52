package job

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

const sigIgn = 1

// sigaction is the kernel's.
type sigaction struct {
	handler, _, _ uintptr
	mask          ptrace.SignalSet
}

// swapAction returns a signal's action, and replaces it unless action is nil.
func swapAction(signal unix.Signal, action *sigaction) (old sigaction) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(&old)),
		unsafe.Sizeof(old.mask), 0, 0) // fails only for SIGKILL and SIGSTOP, whose action is the default
	return old
}

// unblockAll is for a locked thread. It returns the mask that was.
func unblockAll() (old unix.Sigset_t) {
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, new(unix.Sigset_t), &old) // it cannot fail
	return old
}

// raiseByDefault stops or ends this process with a signal. After a stop it returns once we are continued.
func raiseByDefault(signal unix.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	action, mask := swapAction(signal, new(sigaction)), unblockAll()
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), signal) // nor can these
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, nil)
	swapAction(signal, &action)
}

// send keeps the value and the sender of a signal from sigqueue. The kernel lets no other siginfo be forged.
func send(pid ptrace.TID, info *ptrace.Siginfo) {
	_, _, errno := unix.RawSyscall(unix.SYS_RT_SIGQUEUEINFO, uintptr(pid), uintptr(info.Signal()), uintptr(unsafe.Pointer(info)))
	if errno != 0 {
		_ = unix.Kill(int(pid), info.Signal()) // fails only if it has ended, or is now another user's
	}
}

// untracedStop returns the signal that has stopped a child which we do not trace, or 0.
func untracedStop(pid ptrace.TID) unix.Signal {
	const childStopped = 5 // CLD_STOPPED; a tracee's stop is CLD_TRAPPED
	var info struct {
		_, _, code   int32
		_            [0]uintptr
		_, _, status int32
		_            [unsafe.Sizeof(unix.Siginfo{})]byte
	}
	err := unix.Waitid(unix.P_PID, int(pid), (*unix.Siginfo)(unsafe.Pointer(&info)), unix.WSTOPPED|unix.WNOHANG|unix.WNOWAIT, nil)
	if err != nil || info.code != childStopped {
		return 0
	}
	return unix.Signal(info.status)
}
