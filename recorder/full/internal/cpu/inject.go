//go:build amd64

package cpu

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/seccomp"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
)

// Options are the ptrace options of a task.
const Options = ptrace.Options | unix.PTRACE_O_EXITKILL

// SuspendSeccomp lifts the task's seccomp policy, or puts it back.
func (t *Task) SuspendSeccomp(suspend bool) error {
	if suspend {
		return t.TID.SetOptions(Options | unix.PTRACE_O_SUSPEND_SECCOMP)
	}
	return t.TID.SetOptions(Options)
}

// CanSuspendSeccomp finds out by trying.
func (t *Task) CanSuspendSeccomp() bool {
	return t.SuspendSeccomp(true) == nil && t.SuspendSeccomp(false) == nil
}

// inject is ptrace's Inject, and keeps the task's own state in step with that.
func (t *Task) inject(call ptrace.Injection) (_ ptrace.Injected, err error) {
	if t.Exemption == seccomp.BySuspending {
		if err := t.SuspendSeccomp(true); err != nil {
			return ptrace.Injected{}, err
		}
		defer func() { err = errors.Join(err, t.SuspendSeccomp(false)) }()
	}
	call.Clobber, call.DeliversStop = true, t.JobControl
	call.Intruded = func(info ptrace.Siginfo) { t.Signals = append(t.Signals, info) }
	maskErr := t.RestoreMask()
	done, err := t.Tracer.Inject(t.TID, call)
	t.Injectable = !call.NoTrap
	return done, errors.Join(maskErr, err)
}

// Syscall makes one brief call by the syscall instruction at gate, without any trap.
func (t *Task) Syscall(gate arch.Addr, number uint64, args ...uint64) (uint64, error) {
	if t.Exemption == seccomp.ByKey {
		request := Request(number, args...)
		seccomp.AddKey(number, &request.Args)
		args = request.Args[:]
	}
	done, err := t.inject(ptrace.Injection{Gate: gate, Number: int(number), Args: args, NoTrap: true})
	return done.Result, err
}

// Inject has the task make system calls, hundreds with one stop, and fills in their results.
// If one forks, it returns the child, which is stopped.
func (t *Task) Inject(cache *codecache.Cache, requests []codecache.Request) (child ptrace.TID, err error) {
	if t.Exemption == seccomp.ByKey {
		for i := range requests {
			seccomp.AddKey(requests[i].Number, &requests[i].Args)
		}
	}
	for len(requests) > 0 && err == nil {
		routine, loaded := cache.LoadBatch(requests)
		var done ptrace.Injected
		done, err = t.inject(routine)
		child = max(child, done.Child)
		requests = requests[copy(requests, loaded):]
	}
	return child, err
}

// Request makes a request for Inject.
func Request(number uint64, args ...uint64) codecache.Request {
	request := codecache.Request{Number: number}
	copy(request.Args[:], args)
	return request
}

// Failure returns the error of the first request that failed.
func Failure(requests ...codecache.Request) error {
	for _, r := range requests {
		if errno := syscalls.Errno(uint64(r.Result)); errno != 0 {
			return ptrace.CallError{Number: r.Number, Errno: errno}
		}
	}
	return nil
}
