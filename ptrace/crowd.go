package ptrace

import (
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A wait for any thread has the kernel look at every tracee, and a wait for one thread does not.
// So among many tracees the Tracer waits for the one that is expected, and looks around only now and then.
const (
	// crowdSize is the number of tracees from which that pays.
	crowdSize = 64
	// After so many events that were ready at once, the rest are found sooner by asking each tracee.
	burstSize = 8
	// longestUnseen bounds how long the expected threads keep the events of the others waiting.
	longestUnseen = 20 * time.Millisecond
)

func (t *Tracer) crowded() bool { return len(t.known) >= crowdSize }

// Expect says that a thread which has just been resumed will soon stop by itself, and that the
// events of others may wait a few milliseconds for that. It holds until the thread's next event.
func (t *Tracer) Expect(tid TID) {
	if t.crowded() {
		t.expected = tid
	}
}

// waitBriefly waits for one thread, but not for long: it may itself be waiting for us to see to another.
func (t *Tracer) waitBriefly(tid TID) (Event, bool) {
	t.bell.limitWait()
	event, err := t.wait(tid, 0)
	t.bell.endLimit()
	return event, err == nil
}

// collectDue reports whether it is time for every thread to get a turn.
func (t *Tracer) collectDue() bool {
	return t.waits >= max(fairnessInterval, len(t.known)/fairnessInterval) || t.expected != 0 && time.Since(t.collected) > longestUnseen
}

// collect defers every event that is ready. wait4 favours the oldest threads, which could
// otherwise keep the events of the others waiting for ever.
func (t *Tracer) collect() {
	t.waits, t.collected = 0, time.Now()
	for found := 0; ; found++ {
		if found == burstSize && t.crowded() {
			t.pollEach()
		}
		event, err := t.wait(-1, unix.WNOHANG)
		if err != nil || event.Kind == Woken {
			return
		}
		t.Defer(event)
	}
}

func (t *Tracer) pollEach() {
	for _, tid := range slices.Sorted(maps.Keys(t.known)) {
		event, err := t.wait(tid, unix.WNOHANG)
		switch {
		case errors.Is(err, unix.ECHILD):
			delete(t.known, tid)
		case err == nil && event.Kind != Woken:
			t.Defer(event)
		}
	}
}
