//go:build amd64

package replay

import (
	"runtime"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

type hit = recorder.Found[inferior.Stop]

// segment is a part of the history that one worker searches.
type segment struct {
	start, end recorder.Position
	taken      bool
	done       bool
	found      *hit
	err        error
}

// decides reports whether earlier segments no longer matter.
func (s *segment) decides() bool { return s.done && (s.found != nil || s.err != nil) }

// search looks for the last hit before a position. If that takes long, it gives each core
// a segment between two checkpoints.
type search struct {
	scanner *scanner // of the navigation, whose session the first worker borrows
	view    *View
	// The history from floor up to unassigned is in no segment yet.
	floor, unassigned recorder.Position
	segments          []*segment // the latest first
	workers           []*worker
	growAt            time.Time // or zero, once that is done
}

const (
	// A new worker takes about this long to translate what the first already has.
	workerDelay = 30 * time.Millisecond
	maxWorkers  = 8
)

// lastHit returns the last hit from floor up to, but not including, end; or nil.
func lastHit(n *Navigation, floor, end recorder.Position) (*hit, error) {
	s := &search{scanner: &n.scanner, view: n.timeline.View, floor: floor, unassigned: n.skipBack(end), growAt: time.Now().Add(workerDelay)}
	s.workers = []*worker{firstWorker(s.scanner)}
	defer s.close()
	defer func() { n.scanned = 0 }()
	for {
		for len(s.segments) > 0 && s.segments[0].done {
			if latest := s.segments[0]; latest.decides() {
				return latest.found, latest.err
			}
			n.searched, s.segments = s.segments[0].start, s.segments[1:]
		}
		if len(s.segments) == 0 && !floor.Before(s.unassigned) {
			return nil, nil
		}
		s.addWorkers()
		next, err := s.nextWorker()
		if err != nil {
			return nil, err
		}
		next.alone = len(s.workers) == 1
		s.giveTurn(next, next.takeTurn)
		n.scanned = s.scanned()
		if err := n.job.yieldIfDue(); err != nil {
			return nil, err
		}
	}
}

// scanned returns how many ticks of the segments that are not yet retired have been replayed.
func (s *search) scanned() (ticks recorder.Tick) {
	for _, seg := range s.segments {
		if seg.done {
			ticks += seg.end.Tick - seg.start.Tick
		}
	}
	for _, w := range s.workers {
		if seg := w.segment; seg != nil && seg.start.Tick < w.session.Guest.Tick {
			ticks += min(w.session.Guest.Tick, seg.end.Tick) - seg.start.Tick
		}
	}
	return ticks
}

// addWorkers adds as many as there are cores and memory for, once the search has proved long.
func (s *search) addWorkers() {
	source, session := s.scanner.source, s.scanner.session
	if s.growAt.IsZero() || time.Now().Before(s.growAt) || !s.floor.Before(s.unassigned) || !session.usable() {
		return
	}
	s.growAt = time.Time{}
	h, each := source.History(), uint64(0)
	for _, c := range h.Checkpoints {
		each = max(each, c.Anonymous+history.ReplayOverhead)
	}
	room := min(h.Bound-min(h.Bound, sizeOf(source)), pages.Available(session.Task.TID)/2)
	for n := 1; n < min(runtime.NumCPU(), maxWorkers) && uint64(n)*each <= room && pages.OwnRoom() >= history.ArenaAddresses; n++ {
		if spare, err := h.Clones.Arena.WorkerCache(n); err == nil { // else the search is only slower
			s.workers = append(s.workers, newWorker(s.scanner, spare))
		}
	}
}

// nextSegment returns the latest segment that still needs a worker, or nil.
func (s *search) nextSegment() *segment {
	for _, seg := range s.segments {
		if seg.decides() {
			return nil
		}
		if !seg.taken {
			return seg
		}
	}
	if !s.floor.Before(s.unassigned) {
		return nil
	}
	start, _ := s.scanner.CheckpointBefore(s.unassigned) // zero if there is none
	seg := &segment{start: later(start, s.floor), end: s.unassigned}
	s.segments, s.unassigned = append(s.segments, seg), s.scanner.skipBack(seg.start)
	return seg
}

// nextWorker returns one that has something to do, and waits if all are waiting.
func (s *search) nextWorker() (*worker, error) {
	clones := s.scanner.source.History().Clones
	for {
		for _, w := range s.workers {
			if w.segment == nil && !w.failed {
				w.begin(s.nextSegment())
			}
			if w.ready() {
				return w, nil
			}
		}
		event, err := clones.Tracer.WaitAmong(func(tid ptrace.TID) bool {
			return slices.ContainsFunc(s.workers, func(w *worker) bool { return w.awaited != nil && w.awaited.TID == tid })
		})
		if err != nil {
			return nil, err
		}
		clones.Hear(event)
	}
}

// giveTurn lets a worker act. Meanwhile the view, and so any condition, is of its session.
func (s *search) giveTurn(w *worker, act func()) {
	s.view.worker = w.seeker
	defer func() { s.view.worker, s.scanner.session = nil, s.workers[0].session }()
	act()
}

// close ends the workers. The first one's session is the navigation's again.
func (s *search) close() {
	for _, w := range s.workers {
		s.giveTurn(w, w.quit)
	}
	s.scanner.pacer = s.workers[0].pacer
}
