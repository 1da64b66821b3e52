package target

import (
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// A process's history has another's write to shared memory only where it found that. Going backwards,
// a watchpoint's stop there is held back while the other parts are searched for the store itself.

const foundHere = "another process wrote this, and this one first sees it here"

var errSearchEnded = errors.New("the search for it was interrupted")

// writerSearch goes on in turns, between which the client can interrupt it.
type writerSearch struct {
	process *process
	hit     gdbstub.Stop
	shared  arch.Range
	// turn returns false once there is a result. end makes that soon.
	turn func() (struct{}, bool)
	end  func()
	told time.Time

	write *recorder.Write
	err   error
}

// writers carries a watchpoint's stop on to the process that made the write.
type writers struct {
	edges  edges
	tracer *ptrace.Tracer
	search *writerSearch // or nil
}

// afterHit returns what to report for a watchpoint's stop, which is a Remark if a search has begun.
func (w *writers) afterHit(p *process, stop inferior.Stop, hit gdbstub.Stop) gdbstub.Stop {
	shared := arch.Range{Start: stop.Addr, End: stop.Watchpoint.Range.End}
	sharing, shares := p.Engine.(recorder.Sharing)
	if !shares || !p.motion.backwards || p.motion.step || stop.Watchpoint.Access != inferior.Write || !sharing.FindsWritten(shared) {
		return hit
	}
	if p.tree.present != nil {
		hit.Message = foundHere + "; to go to the write, record them all with `backstep record`"
		return hit
	}
	s := &writerSearch{process: p, hit: hit, shared: shared, told: time.Now()}
	run, at := p.tree.shown.stored.Recording.Run, p.history().Position()
	s.turn, s.end = iter.Pull(func(yield func(struct{}) bool) {
		s.write, s.err = run.LastWriter(w.tracer, at, shared, func() error {
			if !yield(struct{}{}) {
				return errSearchEnded
			}
			return nil
		})
	})
	w.search = s
	return gdbstub.Stop{Reason: gdbstub.Remark, Thread: hit.Thread}
}

// searches reports whether a process is held back.
func (w *writers) searches(pid gdbstub.ID) bool {
	return w.search != nil && w.search.hit.Thread.PID == pid
}

// advance gives the search a turn, and returns its stop or a remark on its progress, if there is one.
func (w *writers) advance() (gdbstub.Stop, bool) {
	const interval = 3 * time.Second
	s := w.search
	if _, searching := s.turn(); !searching {
		w.search = nil
		return w.conclude(s), true
	}
	if time.Since(s.told) < interval {
		return gdbstub.Stop{}, false
	}
	s.told = time.Now()
	return gdbstub.Stop{Reason: gdbstub.Remark, Thread: s.hit.Thread, Message: "still searching the other processes for the write (Ctrl-C stops)"}, true
}

// interrupt makes the next advance report the stop where the write was found.
func (w *writers) interrupt() {
	w.search.end()
	w.search.write, w.search.err = nil, errSearchEnded
}

// drop ends any search, with no stop.
func (w *writers) drop() {
	if w.search != nil {
		w.search.end()
		w.search = nil
	}
}

func (w *writers) conclude(s *writerSearch) gdbstub.Stop {
	p, hit := s.process, s.hit
	if s.err == nil && s.write == nil {
		s.err = errors.New("no recorded process is known to have")
	}
	if s.err == nil {
		s.err = w.edges.show(p, p.tree.find(s.write.Part), func(h recorder.History) error { return h.GoTo(s.write.Position) })
	}
	if s.err != nil {
		hit.Message = printable.Escape(fmt.Sprintf("%s; %v", foundHere, s.err))
		return hit
	}
	delete(p.tree.next, p.tree.shown)
	p.tree.writer = s.write.Moment
	message := "backstep: now in " + describePart(p.tree.shown) + ", which wrote it"
	hit.Thread = p.thread(s.write.TID)
	if s.write.Addr != s.shared.Start {
		message += fmt.Sprintf(", and has it at %v", s.write.Addr)
		hit = gdbstub.Stop{Reason: gdbstub.Signalled, Thread: hit.Thread}
	}
	if p.tree.execDue {
		hit = w.edges.reportExec(p, stayHere)
	}
	hit.Message = message
	return hit
}
