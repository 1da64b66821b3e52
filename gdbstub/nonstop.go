package gdbstub

import (
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// notifier sends the stops of non-stop mode: the first as a notification, and the rest in answer to vStopped.
//
// A stop is taken from the target only when it can be sent. So the child of a
// fork that the client has not heard of is not yet a process, and needs no hiding.
type notifier struct {
	*link
	control  *runControl
	events   *eventFilter
	reporter *reporter
	// queue holds the stops. The first has been sent, and awaits vStopped.
	queue []Stop
	// greeting keeps the stops of unclaimed threads back until the client has listed those that there were. `?` abandons
	// a notification, and gdb takes whatever is in its list for a thread that was stopped all along.
	greeting bool
}

func (n *notifier) register(t *table) {
	t.offer("QNonStop", hasNonStop, taking(parseFlag, n.setNonStop))
	t.add("vStopped", hasNonStop, bare(n.nextQueuedStop))
	t.offer("QThreadEvents", hasEvents, taking(parseFlag, n.setThreadEvents))
}

func (n *notifier) setNonStop(on bool) error {
	n.client.nonStop = on
	if err := n.events.apply(); err != nil {
		return err
	}
	if !on {
		n.queue = nil
		return n.target.Pause()
	}
	actions := map[Thread]Action{}
	for _, thread := range n.control.unclaimed {
		actions[thread] = Action{}
	}
	n.control.unclaimed = nil
	n.greeting = len(actions) > 0
	return n.control.resume(actions)
}

func (n *notifier) setThreadEvents(on bool) error {
	n.events.allThreadEvents = on
	if !on && n.client.nonStop && n.client.noResumed && len(n.queue)+len(n.target.Threads()) == 0 {
		// gdb 13 has been stopping every thread, has set the end of the process aside, and would wait for ever.
		n.enqueue(Stop{Reason: NoneResumed})
	}
	return n.events.apply()
}

// clientHolds reports whether the thread is stopped and the client has acknowledged that.
func (n *notifier) clientHolds(thread Thread) bool {
	return !n.target.Abilities().NonStop.Running(thread) &&
		!slices.ContainsFunc(n.queue, func(stop Stop) bool { return stop.Thread == thread || stop.Child == thread })
}

func (n *notifier) enqueue(stop Stop) {
	n.queue = append(n.queue, stop)
	if len(n.queue) == 1 {
		n.reporter.report(n.unprompted.Reset().Text("Stop:"), stop)
		n.conn.Notify(&n.unprompted)
	}
}

func (n *notifier) nextQueuedStop() error {
	if !n.client.nonStop {
		return fmt.Errorf("%w: it belongs to non-stop mode", wire.ErrMalformed)
	}
	if len(n.queue) > 0 {
		n.queue = n.queue[1:]
	}
	if len(n.queue) == 0 && n.greeting {
		n.greeting = false
		return nil
	}
	if len(n.queue) == 0 {
		stop, ok, err := n.events.next(n.target.Abilities().NonStop.Poll)
		if err != nil || !ok {
			return err
		}
		n.queue = append(n.queue, stop)
	}
	n.reporter.report(&n.out, n.queue[0])
	return nil
}

// listStopped begins the sequence of vStopped anew, with every thread that is stopped.
func (n *notifier) listStopped() {
	n.queue = nil
	for _, thread := range n.target.Threads() {
		if !n.target.Abilities().NonStop.Running(thread) {
			n.queue = append(n.queue, n.control.standing(thread))
		}
	}
	if len(n.queue) > 0 {
		n.reporter.report(&n.out, n.queue[0])
	} else {
		n.greeting = false
	}
}

// dropQueued forgets the stops of a process that the client has let go, but for the one already sent.
func (n *notifier) dropQueued(pid ID) {
	if len(n.queue) > 0 {
		rest := slices.DeleteFunc(n.queue[1:], func(stop Stop) bool { return stop.Thread.PID == pid })
		n.queue = n.queue[:1+len(rest)]
	}
}
