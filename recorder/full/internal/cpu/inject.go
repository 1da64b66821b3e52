//go:build amd64

package cpu

import (
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
)

// inject is ptrace's Inject, and keeps the task's own state in step with that.
func (t *Task) inject(call ptrace.Injection) (ptrace.Injected, error) {
	call.Clobber, call.DeliversStop = true, t.JobControl
	call.Intruded = func(info ptrace.Siginfo) { t.Signals = append(t.Signals, info) }
	maskErr := t.RestoreMask()
	done, err := t.Tracer.Inject(t.TID, call)
	t.Injectable = !call.NoTrap
	return done, errors.Join(maskErr, err)
}

// Syscall makes one brief call by the syscall instruction at gate, without any trap.
func (t *Task) Syscall(gate arch.Addr, number uint64, args ...uint64) (uint64, error) {
	done, err := t.inject(ptrace.Injection{Gate: gate, Number: int(number), Args: args, NoTrap: true})
	return done.Result, err
}

// Inject has the task make system calls, hundreds with one stop, and fills in their results.
// If one forks, it returns the child, which is stopped.
func (t *Task) Inject(cache *codecache.Cache, requests []codecache.Request) (child ptrace.TID, err error) {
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
