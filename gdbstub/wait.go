package gdbstub

import (
	"errors"
	"slices"
)

// waiter waits for the target while the client does, and interrupts it.
type waiter struct {
	*link
	events   *eventFilter
	reporter *reporter
	notifier *notifier
	stepOver *stepOver

	awaited     bool // in all-stop mode, the client is waiting for a stop
	interrupted bool // an interrupt came while nothing ran, and is kept for the next resumption
}

func (w *waiter) register(t *table) {
	t.add("?", always, bare(w.whyStopped))
	t.add("vCtrlC", always, bare(w.interrupt))
}

// wantsStop reports whether a stop could be sent now.
func (w *waiter) wantsStop() bool {
	return w.awaited || w.client.nonStop && len(w.notifier.queue) == 0 && !w.notifier.greeting
}

// awaitStop waits until there is a stop to report, or input from the client.
func (w *waiter) awaitStop() error {
	var stop Stop
	var ok bool
	var err error
	w.conn.Away(w.client.nonStop, func() { stop, ok, err = w.events.next(w.target.Wait) })
	if err != nil || !ok {
		return err
	}
	if w.client.nonStop {
		w.notifier.enqueue(stop)
		return nil
	}
	if err := w.target.Pause(); err != nil {
		return err
	}
	if stop.hasLivingThread() && !slices.Contains(w.target.Threads(), stop.Thread) {
		// Another thread has ended the process, or replaced it, and that is the stop to report.
		return nil
	}
	w.awaited = false
	stop = w.stepOver.end(stop)
	w.reporter.report(w.out.Reset(), stop)
	w.conn.Send(&w.out)
	return nil
}

// awaitResult finishes a packet that has set the target going, unless that failed.
func (w *waiter) awaitResult(err error) error {
	switch {
	case w.client.nonStop:
		return err
	case err != nil:
		return errors.Join(err, w.target.Pause())
	}
	w.awaited = true
	if w.interrupted {
		w.interruptOrLog()
	}
	return errNoReply
}

func (w *waiter) whyStopped() error {
	if w.client.nonStop {
		w.notifier.listStopped()
	} else {
		w.reporter.repeat()
	}
	return nil
}

func (w *waiter) interrupt() error {
	w.interrupted = !w.awaited && !w.client.nonStop
	if w.interrupted {
		return nil
	}
	w.notifier.greeting = false
	return w.target.Interrupt()
}

func (w *waiter) interruptOrLog() {
	if err := w.interrupt(); err != nil {
		w.logf("Cannot interrupt: %v", err)
	}
}
