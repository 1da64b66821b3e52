//go:build amd64

package replay

import (
	"time"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// worker searches segments of the history in a session of its own. It is a coroutine, which
// gives up the tracer's thread whenever that session runs.
type worker struct {
	scanner
	segment *segment       // or nil
	awaited *history.Clone // or nil
	alone   bool
	failed  bool
}

// firstWorker borrows a scanner's session, and the translations that the live process has.
func firstWorker(of *scanner) *worker {
	w := newWorker(of, nil)
	w.session, w.pacer = of.session, of.pacer
	w.session.Await = w.await
	return w
}

func newWorker(like *scanner, spare *codecache.Cache) *worker {
	w := &worker{scanner: *like}
	w.seeker = newSeeker(like.source)
	w.spare, w.await, w.job.yieldedAt = spare, w.awaitStop, time.Now()
	return w
}

// begin sets the worker to a segment, unless that is nil.
func (w *worker) begin(seg *segment) {
	if seg == nil {
		return
	}
	w.segment, seg.taken = seg, true
	w.job.start(func() (err error) {
		seg.found, err = recorder.LastHit[inferior.Stop](&w.scanner, seg.start, seg.end)
		return err
	})
}

func (w *worker) ready() bool {
	return w.segment != nil && (w.awaited == nil || w.awaited.Heard != nil)
}

// takeTurn works until the session runs, or the segment is done.
func (w *worker) takeTurn() {
	seg := w.segment
	seg.err = w.job.resume()
	if w.job.busy() {
		return
	}
	w.segment, seg.done = nil, true
	if seg.err != nil && w.spare != nil { // the first worker may not lack what this one did
		*seg, w.failed = segment{start: seg.start, end: seg.end}, true
	}
}

// awaitStop lets the others have turns until the session, which runs, has stopped.
func (w *worker) awaitStop() error {
	if w.alone {
		w.session.ServeMisses()
	}
	c := w.session.mapper.clone
	w.awaited, c.Heard = c, nil
	if !w.job.yield(struct{}{}) {
		w.job.yieldedAt = time.Time{} // so that the next move is the last
	}
	w.awaited = nil
	if c.Heard != nil {
		c.Tracer.Defer(*c.Heard)
	}
	return nil
}

func (w *worker) quit() {
	_ = w.job.cancel() // its segment no longer matters
	w.session.Await = nil
	if w.spare != nil {
		w.dropSession()
		w.spare.CloseSpare(w.source.History().Clones.Arena.FD)
	}
}
