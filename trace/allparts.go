package trace

import (
	"container/heap"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/trace/report"
)

// allParts is the value of --part that traces every part.
const allParts = "all"

// partTrace is the trace of one part among all, which a session of its own makes on a thread of its own.
type partTrace struct {
	part    recorder.Part
	batches chan []*report.Event
	// hits are those that have come, and are not yet merged.
	hits []*report.Event
	// These are set before batches is closed.
	probes []*probe
	err    error
}

// byTime is a heap of the traces that have hits.
type byTime []*partTrace

func (h byTime) Len() int      { return len(h) }
func (h byTime) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byTime) Push(t any)   { *h = append(*h, t.(*partTrace)) }

func (h byTime) Less(i, j int) bool {
	a, b := h[i].hits[0].Time, h[j].hits[0].Time
	return a < b || a == b && h[i].part.Part < h[j].part.Part
}

func (h *byTime) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// partMerger puts the hits of all parts in order of time. A part is replayed only once the merge is near its beginning.
type partMerger struct {
	session  *session
	requests []*report.Request
	messages io.Writer
	// waiting have not been started, and started have not been heard from.
	waiting  []recorder.Part
	started  []*partTrace
	merging  byTime
	found    map[int]bool // by the index of a probe
	failures []error
}

// replayAll is session.replay for every part.
func (s *session) replayAll(requests []*report.Request) error {
	s.output.hitsTimed = true
	batches, err := s.output.start(func(error) { s.failed.Store(true) })
	if err != nil {
		return err
	}
	s.recording.start(batches, s.isCalledOff)
	m := &partMerger{session: s, requests: requests, messages: &onceWriter{out: s.Messages, said: map[string]bool{}}, found: map[int]bool{}}
	if len(s.probes) > 0 {
		m.waiting = s.recording.Parts()
		m.merge()
	}
	for i, pr := range s.probes {
		if !m.found[i] && !s.isCalledOff() {
			m.failures = append(m.failures, fmt.Errorf("never found: no part has %v", pr))
		}
	}
	return errors.Join(append(m.failures, s.close())...)
}

func (m *partMerger) merge() {
	const batchSize = 4096
	var due []*report.Event
	for {
		for m.nextIsDue() {
			if len(due) > 0 { // it may take long
				m.session.recording.batches <- due
				due = nil
			}
			next := m.started[0]
			m.started = m.started[1:]
			if m.refill(next) {
				heap.Push(&m.merging, next)
			}
		}
		if len(m.merging) == 0 {
			return
		}
		first := m.merging[0]
		due, first.hits = append(due, first.hits[0]), first.hits[1:]
		if len(due) == batchSize || len(first.hits) == 0 {
			m.session.recording.batches <- due
			due = nil
		}
		if m.refill(first) {
			heap.Fix(&m.merging, 0)
		} else {
			heap.Pop(&m.merging)
		}
	}
}

// nextIsDue keeps a part started for each core, and reports whether the first of those may have the next hit.
func (m *partMerger) nextIsDue() bool {
	for len(m.waiting) > 0 && len(m.started) < runtime.NumCPU() && !m.session.isCalledOff() {
		t := &partTrace{part: m.waiting[0], batches: make(chan []*report.Event, 1)}
		m.waiting, m.started = m.waiting[1:], append(m.started, t)
		go m.trace(t)
	}
	return len(m.started) > 0 && (len(m.merging) == 0 || m.started[0].part.Began <= m.merging[0].hits[0].Time)
}

// refill waits until a trace has a hit, and reports false if it has ended instead.
func (m *partMerger) refill(t *partTrace) bool {
	for len(t.hits) == 0 {
		var more bool
		t.hits, more = <-t.batches
		if !more {
			m.noteEnd(t)
			return false
		}
	}
	return true
}

func (m *partMerger) noteEnd(t *partTrace) {
	const mostFailures = 10
	for i, pr := range t.probes {
		m.found[i] = m.found[i] || pr.missing == nil
	}
	if t.err != nil && len(m.failures) < mostFailures {
		m.failures = append(m.failures, fmt.Errorf("part %d: %w", t.part.Part, t.err))
	}
}

func (m *partMerger) trace(t *partTrace) {
	defer close(t.batches)
	if !t.part.Replayable {
		_, _ = fmt.Fprintf(m.messages, "backstep: part %d is left out: the program %s\n", t.part.Part, printable.Escape(t.part.Ending)) // there is nowhere else to say so
		return
	}
	var s *session
	s, t.err = m.newSession(t.part)
	if t.err != nil {
		return
	}
	defer s.collector.library.Close()
	hits, passed := make(chan []*report.Event), make(chan struct{})
	go func() {
		defer close(passed)
		for batch := range hits {
			t.batches <- s.output.prepare(batch, t.part)
		}
	}()
	s.recording.batches = hits
	t.err = ptrace.Run(func(tracer *ptrace.Tracer) error {
		s.newDriver(tracer)
		defer s.handOver()
		return s.replayHits(tracer)
	})
	close(hits)
	<-passed
	t.probes, t.err = s.probes, errors.Join(t.err, s.recording.clock.Err(), s.collector.close())
}

var errNotInPart = errors.New("it is not in this part")

// newSession returns one that is running already, so that a location which its part lacks is no error.
func (m *partMerger) newSession(part recorder.Part) (*session, error) {
	whole := m.session
	opened, err := whole.recording.Sibling(part.Part, io.Discard)
	if err != nil {
		return nil, err
	}
	options := whole.Options
	options.Messages = m.messages
	s, err := newSession(options, &printer{file: whole.output.file}, whole.engines, m.requests)
	if err != nil {
		return nil, err
	}
	for _, pr := range s.probes {
		pr.missing = errNotInPart
	}
	s.recording = &recording{Recording: opened, clock: opened.NewClock(), whole: whole}
	s.running = true
	return s, nil
}

// prepare does to a part's hits what needs its symbols, or its own count of calls.
func (o *printer) prepare(batch []*report.Event, part recorder.Part) (kept []*report.Event) {
	for _, e := range batch {
		e.Time = max(e.Time, part.Began)
		if o.timer != nil && !o.timer.passes(e) {
			continue
		}
		if e.Backtrace != nil {
			nameStack(e)
			e.Backtrace = nil
		}
		kept = append(kept, e)
	}
	return kept
}

// onceWriter passes on each message once, whichever goroutine writes it.
type onceWriter struct {
	mu   sync.Mutex
	out  io.Writer
	said map[string]bool
}

func (w *onceWriter) Write(message []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.said[string(message)] {
		return len(message), nil
	}
	w.said[string(message)] = true
	return w.out.Write(message)
}
