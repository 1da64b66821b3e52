// Package restart hides from a program that a ptrace stop has ended its system call early.
//
// A stop, and any signal to a traced thread, even an ignored one, wakes a call. The kernel restarts
// most, but some give EINTR, forget their timeout, or return the part that they have done. A Call
// follows such a one to its true end, by *steps*: further system calls that the engine has the
// thread make. A step moves the rest of the data, or waits for the rest of the timeout. A wait on a
// descriptor is a poll, as that can be given the time that is left and consumes no error.
//
// Between steps the thread has its own registers, with the Result that it would see if a handler
// ran now. So an engine that delivers a handled signal just forgets the Call. A thread that is
// detached finishes its steps by itself: see Leave.
package restart

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// Call is a system call that may have ended early.
type Call struct {
	row     syscalls.Restart
	is32Bit bool
	number  int
	began   clock.Time // what its timeout counts from
	// made is the number that the program gave, and firstArg what the result may have replaced.
	made     int
	firstArg uint64
	// kernelRestarts marks a call that is followed only for its timeout.
	kernelRestarts bool

	file    *file // nil until it has been looked at
	done    int64 // what the steps so far have moved
	last    Step
	stepped bool
	ready   bool // a poll has said that the call can go on
	retries int

	// least is that of lowwater.go, or 0, and queued what the next step is to take.
	least, queued int64
	// partlyTaken says that the last step left some of what was queued, since an iovec ended.
	partlyTaken bool

	finished bool
	result   int64
}

// New returns nil if the result of a call is sure to be its last. Otherwise give that result to
// Returned. began is asked when the call began; if in doubt it must err on the late side.
// woken is asked whether a signal or the tracer may have woken it.
func New(is32Bit bool, number int, args syscalls.Args, result int64, began func() clock.Time, woken func() bool) *Call {
	errno := syscalls.Errno(uint64(result))
	if number < 0 || result <= 0 && errno != unix.EINTR && errno != syscalls.RestartUnlessHandled {
		return nil
	}
	abi := syscalls.Host(is32Bit)
	row := abi.Lookup(uint64(number), args).Restart(args)
	if row.Never || errno == syscalls.RestartUnlessHandled && row.Timeout.Form == syscalls.NoTimeout {
		return nil
	}
	if result > 0 && !mayBePart(row, args, result) && (!mayWaitForMore(row, args, result) || !woken()) {
		return nil
	}
	c := &Call{row: row, is32Bit: is32Bit, number: number, began: began(), made: number, firstArg: args[0], kernelRestarts: syscalls.Restarts(errno)}
	if row.Name != "" {
		c.number = abi.Number(row.Name)
	}
	return c
}

// NoteIn adds the call to the registers of its thread, where the kernel does not show it.
func (c *Call) NoteIn(regs *arch.Registers) { regs.NoteSyscall(c.made, c.firstArg) }

// mayBePart rules out most results without a look at the process.
func mayBePart(row syscalls.Restart, args syscalls.Args, result int64) bool {
	const page = 4096
	switch {
	case row.Data == syscalls.NoData:
		return false
	case row.Packed > 0:
		return true
	case row.Waits == syscalls.ToReceive && row.Flags == 0 && result%page != 0: // /dev/zero and its kin stop only between pages
		return false
	case !wantsAll(row, args):
		return false
	}
	return row.Data == syscalls.Vector || row.Data == syscalls.Message || uint64(result) < args[row.Count]
}

// wantsAll reports whether the flags, if any, have the call wait until it has moved everything.
func wantsAll(row syscalls.Restart, args syscalls.Args) bool {
	flags := args[row.Flags]
	switch {
	case row.Flags == 0:
		return true
	case flags&unix.MSG_DONTWAIT != 0:
		return false
	case row.Waits == syscalls.ToSend:
		return true
	case row.Data == syscalls.Messages:
		return flags&(unix.MSG_WAITFORONE|unix.MSG_ERRQUEUE) == 0
	}
	return flags&(unix.MSG_WAITALL|unix.MSG_OOB|unix.MSG_ERRQUEUE) == unix.MSG_WAITALL
}

// Finished reports whether the call has come to its true end.
func (c *Call) Finished() bool { return c.finished }

// Done returns how much the call has moved so far, in the units of its result.
func (c *Call) Done() int64 { return c.done }

// Result returns what the program is to see if the call goes no further.
func (c *Call) Result() int64 {
	switch {
	case c.done > 0:
		return c.done
	case c.finished:
		return c.result
	}
	return -int64(syscalls.RestartUnlessHandled)
}

// GroupStopped follows a stop for job control, which ends the call early with no tracer too.
func (c *Call) GroupStopped() {
	if !c.finished && !c.kernelRestarts {
		c.finish(-int64(unix.EINTR))
	}
}

func (c *Call) finish(result int64) { c.finished, c.result = true, result }

// Returned takes the result of the call itself, or else of its last step.
func (c *Call) Returned(caller Caller, result int64) {
	t := c.thread(caller)
	if c.file == nil {
		c.file = inspect(t, c.row)
	}
	errno := syscalls.Errno(uint64(result))
	c.ready = false
	switch {
	case c.least > 0 && (c.last.polls || errno == unix.EINTR || syscalls.Restarts(errno)):
		c.lookAtQueue(t, result > 0)
	case c.last.polls:
		c.polled(t, result)
	case errno == unix.EINTR || syscalls.Restarts(errno) || errno == unix.EAGAIN && c.last.hurries:
		c.interrupted(t, errno)
	case errno == unix.EALREADY && c.row.Waits == syscalls.ToConnect:
		c.finish(-int64(unix.EINPROGRESS))
	case result <= 0 || c.row.Data == syscalls.NoData:
		c.finish(result)
	default:
		c.moved(t, result)
	}
}

func (c *Call) polled(t thread, result int64) {
	errno := syscalls.Errno(uint64(result))
	switch {
	case result == 0:
		c.finish(c.expired())
	case errno == unix.EINTR || syscalls.Restarts(errno):
	case c.done > 0 && !c.goesOn(t):
		c.finish(c.done)
	default:
		c.ready = true
	}
}

// blindRetries bounds those of a call on a socket whose timeout we may not read, and each retry begins afresh.
const blindRetries = 64

func (c *Call) interrupted(t thread, errno unix.Errno) {
	c.retries++
	if t.hasTimeLeft(c.row) {
		c.began = clock.Now()
	}
	// A file system or a driver may give EINTR for reasons of its own.
	bySignalsOnly := c.row.SignalsOnly || c.file.isSocket() || c.row.Timeout.Form != syscalls.NoTimeout
	switch {
	case errno == unix.EINTR && !bySignalsOnly && !t.woken(), c.file.opaque && c.retries > blindRetries:
		c.finish(-int64(unix.EINTR))
	case c.stepped && c.overdue():
		c.finish(c.expired())
	}
}

func (c *Call) moved(t thread, count int64) {
	if c.row.Flags != 0 && c.row.Waits == syscalls.ToReceive && t.Args[c.row.Flags]&unix.MSG_PEEK != 0 {
		whole := count >= c.total(t) || !c.goesOn(t) || c.file.timeout != 0 || c.file.local
		if whole || !t.woken() { // or else it looks again, from the start
			c.finish(count)
		}
		return
	}
	c.done += count
	if c.done == count {
		c.least = c.leastCount(t)
	}
	if c.least > 0 {
		c.tookQueued(t, count)
		return
	}
	if c.done == count && !mayBePart(c.row, t.Args, count) {
		c.finish(count)
		return
	}
	timedOut := (c.overdue() || c.file.opaque) && count != c.last.count
	if c.done >= c.total(t) || !c.goesOn(t) || timedOut && !t.woken() || c.eventsOverdue(t) {
		c.finish(c.done)
	}
	if c.row.Waits == syscalls.ToSend && c.file.local || c.row.Data == syscalls.Messages { // each wait has the whole timeout
		c.began = clock.Now()
	}
}

// goesOn reports whether an undisturbed call would go on, having moved a part.
func (c *Call) goesOn(t thread) bool {
	if !wantsAll(c.row, t.Args) || c.row.Waits == syscalls.ToReceive && c.row.Data == syscalls.Message && t.asksForControl() {
		return false
	}
	if c.row.Waits == syscalls.NoDescriptor {
		return true
	}
	now := inspect(t, c.row) // another thread may have closed the descriptor, and its number may be reused
	return now.identity == c.file.identity && now.movesAll(c.row)
}

// overdue reports whether the timeout of the call's socket has passed.
func (c *Call) overdue() bool { return c.file.timeout != 0 && c.left(c.file.timeout) == 0 }

func (c *Call) eventsOverdue(t thread) bool {
	timeout, timed := t.timeout(c.row)
	return timed && c.left(timeout) == 0
}

func (c *Call) left(timeout time.Duration) time.Duration {
	return max(0, timeout-clock.Now().Sub(c.began))
}

// expired returns the result of a call whose socket's timeout has passed.
func (c *Call) expired() int64 {
	if c.row.Waits == syscalls.ToConnect && !c.file.local {
		return -int64(unix.EINPROGRESS)
	}
	return -int64(unix.EAGAIN)
}
