package inferiortest

import (
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// Driver is the wait loop of a test that is an engine's client. Its methods end the test on any error.
type Driver struct {
	T      testing.TB
	Tracer *ptrace.Tracer
	// Events counts those that the kernel has reported to a process.
	Events int
}

// Drive runs body on a tracer's thread, and ends the test if it fails.
func Drive(t testing.TB, body func(*Driver)) {
	t.Helper()
	err := ptrace.Run(func(tracer *ptrace.Tracer) error {
		body(&Driver{T: t, Tracer: tracer})
		return nil
	})
	if t.Failed() {
		t.FailNow()
	} else if err != nil {
		t.Fatal(err)
	}
}

// Require fails the test unless something holds.
func (d *Driver) Require(holds bool, format string, args ...any) {
	d.T.Helper()
	if !holds {
		d.T.Errorf(format, args...)
		runtime.Goexit() // FailNow belongs to the test's own goroutine
	}
}

// Must fails the test on an error.
func (d *Driver) Must(err error) {
	d.T.Helper()
	d.Require(err == nil, "%v", err)
}

// KillAfter ends a test that hangs, by killing its program.
func (d *Driver) KillAfter(patience time.Duration, pid ptrace.TID) {
	watchdog := time.AfterFunc(patience, func() { _ = unix.Kill(int(pid), unix.SIGKILL) })
	d.T.Cleanup(func() { watchdog.Stop() })
}

// Continue resumes every thread, with its special action if it has one.
func (d *Driver) Continue(process inferior.Process, special map[ptrace.TID]inferior.Action) {
	d.T.Helper()
	actions := map[ptrace.TID]inferior.Action{}
	for _, tid := range process.Threads() {
		actions[tid] = special[tid]
	}
	d.Must(process.Resume(actions))
}

// Turn waits for one event or deadline of the processes, or until the limit if that is not zero.
func (d *Driver) Turn(limit time.Time, processes ...inferior.Process) {
	d.T.Helper()
	for _, process := range processes {
		if due := process.Deadline(); !due.IsZero() && (limit.IsZero() || due.Before(limit)) {
			limit = due
		}
	}
	event, err := d.Tracer.Wait(limit)
	d.Must(err)
	for _, process := range processes {
		if event.Kind != ptrace.Woken && process.Owns(event.TID) {
			d.Events++
			d.Must(process.Handle(event))
		} else if due := process.Deadline(); !due.IsZero() && time.Until(due) <= 0 {
			d.Must(process.Handle(ptrace.Event{}))
		}
	}
}

// Await returns the next stop, or false at the limit if that is not zero. Either way the process is paused, unless it is gone.
func (d *Driver) Await(process inferior.Process, limit time.Time) (inferior.Stop, bool) {
	d.T.Helper()
	for ; ; d.Turn(limit, process) {
		if stop, ok := process.NextStop(); ok || !limit.IsZero() && time.Now().After(limit) {
			if !Gone(stop) {
				d.Must(process.Pause())
			}
			return stop, ok
		}
	}
}

// Gone reports whether a stop is the end of its process.
func Gone(stop inferior.Stop) bool {
	return stop.Reason == inferior.Exited || stop.Reason == inferior.Killed
}
