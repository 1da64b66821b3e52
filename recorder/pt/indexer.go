//go:build amd64

package pt

import (
	"errors"
	"fmt"
	"iter"
	"time"
)

// indexer runs long work a slice at a time, and tells the user of its progress. The work is a
// coroutine, so it stays on the tracer's thread, as replay must.
type indexer struct {
	notify func(string)
	// resume and stop are nil unless work is under way.
	resume func() (struct{}, bool)
	stop   func()
	until  time.Time
	err    error
}

var errCancelled = errors.New("interrupted")

// run starts work, or goes on with it, until it ends or until a time.
func (x *indexer) run(until time.Time, work func(progress) error) error {
	if x.resume == nil {
		x.resume, x.stop = iter.Pull(func(yield func(struct{}) bool) { x.err = work(x.pacer(yield)) })
	}
	x.until = until
	if _, unfinished := x.resume(); unfinished {
		return nil
	}
	x.cancel()
	return x.err
}

// cancel ends any work.
func (x *indexer) cancel() {
	if x.stop != nil {
		x.stop()
	}
	x.resume, x.stop = nil, nil
}

// pacer returns the progress of one piece of work.
func (x *indexer) pacer(yield func(struct{}) bool) progress {
	const worthTelling, betweenReports = 1 << 21, 1 << 22 // about half a second's work, and a second's
	due := map[string]uint64{}
	return func(stage string, done, total uint64) error {
		if total >= worthTelling && done >= due[stage] {
			due[stage] = done + betweenReports
			x.notify(fmt.Sprintf("reading the trace further back (Ctrl-C interrupts): %s, %d%%", stage, 100*done/total))
		}
		if time.Now().After(x.until) && !yield(struct{}{}) {
			return errCancelled
		}
		return nil
	}
}
