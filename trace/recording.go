package trace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/parts"
	"github.com/backstep-dev/backstep/trace/kernel"
	"github.com/backstep-dev/backstep/trace/report"
)

// recording is what a trace with --from follows in place of live processes. Its hits come in
// order and from one goroutine, so the collector's has only to merge the stored kernel events in.
type recording struct {
	*parts.Recording
	engine parts.Replay
	clock  parts.Clock // nil if all parts are traced
	// whole is nil unless this is one part among all, and then the session that merges them.
	whole     *session
	selection kernel.Selection
	batches   chan []*report.Event
	merged    chan error

	miss  *miss
	stops int
	// told is when the user last saw a sign of life.
	told time.Time
	// These save an allocation at each hit.
	thread expr.Sampled
	hits   []*report.Event
	events eventPool
}

const queuedBatches = 8

func (s *session) traceRecording(requests []*report.Request) error {
	const overlap = 8 // parts that are replayed side by side, as a rule
	if s.From.Part == allParts {
		s.From.All, s.From.History = true, s.From.History/overlap
	}
	if err := s.openRecording(requests); err != nil {
		return err
	}
	if s.From.All {
		return s.replayAll(requests)
	}
	return ptrace.Run(s.replay)
}

func (s *session) openRecording(requests []*report.Request) error {
	opened, err := parts.Open(s.From, s.Messages)
	if err != nil {
		return err
	}
	r := &recording{Recording: opened}
	if !s.From.All {
		r.clock = opened.NewClock()
	}
	s.recording = r
	requests = slices.DeleteFunc(slices.Clone(requests), isHitRequest)
	if len(requests) == 0 {
		if s.output.script == nil && s.output.timer == nil { // which keep events, as the formats do the kernel's
			r.events.written = make(chan []*report.Event, 2*queuedBatches)
			s.output.written = r.events.written
		}
		return nil
	}
	const maxNames = 1 << 17
	available := map[string]*report.Event{}
	for e, err := range kernel.StoredEvents(r.File) {
		if err != nil {
			return err
		}
		if e.Kind == report.Kernel && available[e.Name] == nil && len(available) < maxNames {
			available[e.Name] = &report.Event{Name: e.Name, Fields: e.Fields}
		}
	}
	var absent []*report.Request
	r.selection, absent, err = kernel.Select(requests, available)
	if err == nil && len(available) == 0 {
		err = errors.New("the recording holds no kernel events: make it with `backstep record --kernel-events=LIST`")
	}
	for _, request := range absent {
		if err == nil {
			s.warn("-k %s: the recording has no such event; it holds only those that --kernel-events named", request.What)
		}
	}
	return err
}

func (r *recording) readSpace(library *symbols.Library, thread expr.Thread) (*symbols.Space, error) {
	return library.ReadStored(r.engine.Mappings(), r.Run.Executable(), thread, r.Run)
}

// replay is session.run for a recording.
func (s *session) replay(tracer *ptrace.Tracer) error {
	s.newDriver(tracer)
	var err error
	if len(s.probes) > 0 {
		err = s.replayHits(tracer)
	}
	if err == nil && !s.running { // there are only kernel events, or it ends in the loader
		err = s.release()
	}
	if s.running {
		s.handOver()
	}
	return cmp.Or(errors.Join(err, s.close()), s.checkAllFound())
}

func (s *session) replayHits(tracer *ptrace.Tracer) (err error) {
	r := s.recording
	r.engine, err = r.Replay(tracer, parts.ReplayOptions{StopAtExit: true, HitsWhereResumed: true, Notify: func(string) {}})
	if err != nil {
		return err
	}
	p := s.add(s.driver.Add(r.engine))
	defer func() { err = errors.Join(err, s.killAll()) }()
	if err := s.locked(func() error { return p.begin(r.Part.Beginning == "") }); err != nil {
		return err
	}
	r.told = time.Now()
	err = p.ResumeAll()
	for ended := false; err == nil && !ended && !s.isCalledOff(); {
		if s.running {
			s.handOver()
			s.showProgress()
		}
		if r.miss != nil {
			err = p.goBack()
		} else {
			ended, err = s.replayStep()
		}
	}
	return err
}

// replayStep serves one stop, or replays for a while.
func (s *session) replayStep() (ended bool, err error) {
	stop, err := s.driver.Next(time.Time{})
	engine := s.recording.engine
	switch {
	case stop == nil || err != nil:
		return false, err
	case stop.Reason == inferior.HitBreakpoint || stop.Reason == inferior.HitWatchpoint:
		if err := stop.Process.Pause(); err != nil { // a replay stops, and is resumed, as a whole
			return false, err
		}
		return false, s.serve(stop)
	case stop.Reason == inferior.HistoryEnd && engine.Position() == engine.Extent().Present:
		return true, nil
	}
	return true, fmt.Errorf("the trace ends early, and the hits that share its last time may be wrong: %s", printable.Escape(stop.Message))
}

func (s *session) showProgress() {
	const interval = 5 * time.Second
	if r := s.recording; time.Since(r.told) > interval {
		extent := r.engine.Extent()
		r.told = time.Now()
		done := fmt.Sprintf("%d%%", 100*uint64(r.engine.Position().Tick-extent.Begin.Tick)/uint64(extent.Present.Tick-extent.Begin.Tick+1))
		if r.whole != nil {
			done += fmt.Sprintf(" of part %d", r.Part.Part)
		}
		s.warn("replayed %s", done)
	}
}

// isCalledOff reports whether a signal or the output has ended the trace of a recording. Any goroutine may ask.
func (s *session) isCalledOff() bool {
	if r := s.recording; r != nil && r.whole != nil {
		return r.whole.isCalledOff()
	}
	return len(s.signals) > 0 || s.failed.Load()
}

// handOver passes the hits on. It waits for a slow output, which must not happen in the midst of a move.
func (s *session) handOver() {
	if pending := &s.collector.pending; pending.Len() > 0 {
		batch := make([]*report.Event, 0, pending.Len())
		pending.Flush(math.MaxInt64, func(e *report.Event) { batch = append(batch, e) })
		s.recording.batches <- batch
		if s.output.file.Name() == output.Standard && s.output.script == nil {
			s.recording.told = time.Now()
		}
	}
}

// start begins to pass hits to an output, with the kernel's events among them.
func (r *recording) start(out chan<- []*report.Event, ended func() bool) {
	r.batches, r.merged = make(chan []*report.Event, queuedBatches), make(chan error, 1)
	go func() {
		defer close(out)
		rest, err := r.merge(out, ended)
		for more := true; more; rest, more = <-r.batches {
			if len(rest) > 0 {
				out <- rest
			}
		}
		r.merged <- err
	}()
}

// merge writes all kernel events, and the hits before the last. It returns those that it has taken beyond that.
func (r *recording) merge(out chan<- []*report.Event, ended func() bool) (hits []*report.Event, _ error) {
	if len(r.selection) == 0 {
		return nil, nil
	}
	const batchSize = 4096
	var due []*report.Event
	add := func(e *report.Event) {
		due = append(due, e)
		if len(due) == batchSize {
			out <- due
			due = nil
		}
	}
	defer func() { out <- due }()
	more := true
	for e, err := range kernel.StoredEvents(r.File) {
		if err != nil || ended() {
			return hits, err
		}
		if r.Part.PID != 0 && e.PID != r.Part.PID && e.PID != 0 || !r.selection.Takes(e) {
			continue
		}
		for more && (len(hits) == 0 || hits[0].Time < e.Time) {
			if len(hits) == 0 {
				hits, more = <-r.batches
			} else {
				add(hits[0])
				hits = hits[1:]
			}
		}
		if !ended() {
			add(e)
		}
	}
	return hits, nil
}

func (r *recording) close() (err error) {
	if r.batches != nil {
		close(r.batches)
		err = <-r.merged
	}
	if r.clock == nil {
		return err
	}
	return errors.Join(err, r.clock.Err())
}
