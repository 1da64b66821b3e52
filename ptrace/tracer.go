// Package ptrace controls Linux processes and threads.
//
// The kernel ties a tracee to one thread of its tracer, so everything here must be
// called from the function given to Run, unless its comment says otherwise. Tracees are
// always seized (PTRACE_SEIZE), and the Tracer is the only waiter.
package ptrace

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Tracer owns the OS thread that traces, and every wait for a tracee.
type Tracer struct {
	// JobControl asks whoever runs the tracees to leave them in their group stops.
	JobControl bool
	groupStops groupStops

	borrowHooks []*func(TID) (giveBack func())

	bell      *doorbell
	deferred  []Event // seen while waiting for another thread
	waits     int     // since the last collect
	collected time.Time
	// known are the threads that have had an event, and not ended. Some may have been detached.
	known    map[TID]struct{}
	expected TID
	terminal terminal
}

// fairnessInterval is the number of waits after which every thread gets a turn.
const fairnessInterval = 32

// Run calls body on a locked OS thread of its own. That thread ends when body returns,
// and the kernel then detaches or kills whatever is still traced.
func Run(body func(*Tracer) error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		err := errors.New("the tracer's goroutine was ended")
		defer func() { result <- err }()
		if unix.Gettid() == unix.Getpid() { // Go never ends the main thread, so hold it and take another
			defer runtime.UnlockOSThread()
			err = Run(body)
		} else {
			err = RunHere(body)
		}
	}()
	return <-result
}

// RunHere is Run on the caller's thread, which must stay locked until the process exits,
// and have no other children. On the main thread, tracees see the process's id as their TracerPid.
func RunHere(body func(*Tracer) error) error {
	bell, err := newDoorbell()
	if err != nil {
		return err
	}
	defer bell.close()
	tracer := &Tracer{groupStops: groupStops{}, known: map[TID]struct{}{}, bell: bell}
	defer tracer.terminal.reclaim()
	return body(tracer)
}

// Wake makes the current or the next Wait return. Any goroutine may call it.
func (t *Tracer) Wake() { t.bell.ring() }

// Wait returns the next event of any tracee. It returns one of kind Woken after Wake, or
// at the deadline unless that is zero. With no tracee it blocks until one of those two.
func (t *Tracer) Wait(deadline time.Time) (Event, error) {
	if len(t.deferred) == 0 {
		t.waits++
		if t.collectDue() {
			t.collect()
		}
	}
	if len(t.deferred) > 0 {
		return t.takeDeferred(0), nil
	}
	t.bell.ringAt(deadline)
	for {
		if !t.bell.sleep() {
			return Event{Kind: Woken}, nil
		}
		event, err := t.waitForAny()
		t.bell.awake()
		if !errors.Is(err, unix.EINTR) {
			return event, err
		}
	}
}

func (t *Tracer) waitForAny() (Event, error) {
	if tid := t.expected; tid != 0 {
		t.expected = 0
		if event, ok := t.waitBriefly(tid); ok {
			return event, nil
		}
		return Event{}, unix.EINTR
	}
	event, err := t.wait(-1, 0)
	if errors.Is(err, unix.ECHILD) {
		err = unix.Pause()
	}
	return event, err
}

// Poll returns an event that has already happened, or else one of kind Woken.
func (t *Tracer) Poll() (Event, error) {
	if len(t.deferred) > 0 {
		return t.takeDeferred(0), nil
	}
	event, err := t.wait(-1, unix.WNOHANG)
	if errors.Is(err, unix.ECHILD) {
		return Event{Kind: Woken}, nil
	}
	return event, err
}

// Pending reports whether Wait would return at once. It is cheap enough to spin on.
func (t *Tracer) Pending() bool {
	var status unix.WaitStatus
	if got := pollRaw(cmp.Or(t.expected, -1), &status); got > 0 {
		t.Defer(t.decode(got, status))
	}
	return len(t.deferred) > 0 || t.bell.rung.Load()
}

// WaitFor returns the next event of one thread, and keeps those of others for later
// calls. It reaps other threads as they die, since a leader's death is reported only after theirs.
func (t *Tracer) WaitFor(tid TID) (Event, error) {
	if t.crowded() && !slices.ContainsFunc(t.deferred, func(e Event) bool { return e.TID == tid }) {
		if event, ok := t.waitBriefly(tid); ok {
			return event, nil
		}
	}
	return t.WaitAmong(func(other TID) bool { return other == tid })
}

// WaitAmong is WaitFor for a set of threads.
func (t *Tracer) WaitAmong(wanted func(TID) bool) (Event, error) {
	if i := slices.IndexFunc(t.deferred, func(e Event) bool { return wanted(e.TID) }); i >= 0 {
		return t.takeDeferred(i), nil
	}
	for {
		event, err := t.wait(-1, 0)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil || wanted(event.TID):
			return event, err
		default:
			t.Defer(event)
		}
	}
}

// PollFor is Poll for one thread. Unlike the other waits, its cost does not grow with the
// number of tracees. The error wraps ECHILD if the thread is not traced, or has been reaped.
func (t *Tracer) PollFor(tid TID) (Event, error) {
	if i := slices.IndexFunc(t.deferred, func(e Event) bool { return e.TID == tid }); i >= 0 {
		return t.takeDeferred(i), nil
	}
	return t.wait(tid, unix.WNOHANG)
}

// WaitForBirth returns the first event of the thread that a fork, vfork or clone has made:
// Interrupted, unless it was killed. That event can precede the parent's, when nobody knows
// the thread yet, so it does no harm if Wait has returned it already and it was dropped.
func (t *Tracer) WaitForBirth(tid TID) (Event, error) {
	_, notStopped := tid.eventMessage()
	event, err := t.PollFor(tid)
	switch {
	case errors.Is(err, unix.ECHILD):
		return Event{TID: tid, Kind: Killed, Signal: unix.SIGKILL}, nil
	case err != nil || event.Kind != Woken:
		return event, err
	case notStopped == nil:
		return Event{TID: tid, Kind: Interrupted, Signal: unix.SIGTRAP}, nil
	}
	return t.WaitFor(tid)
}

// Defer hands an event back, to be returned by a later Wait, Poll or WaitFor.
func (t *Tracer) Defer(event Event) { t.deferred = append(t.deferred, event) }

func (t *Tracer) takeDeferred(i int) Event {
	event := t.deferred[i]
	copy(t.deferred[1:], t.deferred[:i]) // most often nothing
	t.deferred = t.deferred[1:]
	return event
}

func (t *Tracer) wait(tid TID, options int) (Event, error) {
	var status unix.WaitStatus
	// __WNOTHREAD leaves alone the children that other goroutines started.
	got, err := unix.Wait4(int(tid), &status, options|unix.WALL|unix.WNOTHREAD, nil)
	if err != nil {
		return Event{}, fmt.Errorf("wait for a traced thread: %w", err)
	}
	if got == 0 {
		return Event{Kind: Woken}, nil
	}
	return t.decode(TID(got), status), nil
}

func (t *Tracer) decode(tid TID, status unix.WaitStatus) Event {
	event := decodeStatus(tid, status)
	t.groupStops.note(event)
	if tid == t.expected {
		t.expected = 0
	}
	if event.Gone() {
		delete(t.known, tid)
	} else {
		t.known[tid] = struct{}{}
	}
	return event
}
