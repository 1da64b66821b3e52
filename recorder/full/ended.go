//go:build amd64

package full

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/record"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// Ended lays a history that has ended over the engine that runs the program on. Between the
// history's end and the present lies a gap. It implements recorder.History and inferior.CallHost.
type Ended struct {
	state // the engine's, or the past's
	queries
	engine   inferior.Process
	source   *endedSource
	past     *navigator
	points   breakpoints
	resuming func()

	inPast  bool
	current ptrace.TID // of the last stop at the present
	// signalled is that stop if it was for a signal, and forgotten says that the client has since run in the past.
	signalled *inferior.Stop
	forgotten bool
}

var (
	_ recorder.History  = (*Ended)(nil)
	_ inferior.CallHost = (*Ended)(nil)
)

func newEnded(kept *record.Ended, config Config) *Ended {
	source := &endedSource{kept}
	n := newNavigator(source, nil, config)
	n.end = lastRecorded{kept, n.timeline}
	return &Ended{queries: queries{source, n.view}, source: source, past: n, points: breakpoints{&n.client.Points, n.view}, resuming: config.Resuming}
}

// Over gives it its engine, before any other method is called.
func (e *Ended) Over(engine inferior.Process) {
	e.engine, e.current = engine, engine.PID()
	e.show(false)
}

// Engine returns the engine that runs the present.
func (e *Ended) Engine() inferior.Process { return e.engine }

// Close frees the history. It may be called again.
func (e *Ended) Close() {
	if h := e.source.History(); h != nil {
		e.past.drop()
		h.Close()
		e.source.ended.History = nil
	}
	e.show(false)
}

func (e *Ended) show(past bool) {
	e.inPast, e.state = past, e.engine
	if past {
		e.state = e.past.view.past
	}
}

// PID implements inferior.Process.
func (e *Ended) PID() ptrace.TID { return e.engine.PID() }

// Threads implements inferior.Process.
func (e *Ended) Threads() []ptrace.TID {
	if e.inPast {
		return e.past.view.machine().ThreadIDs()
	}
	return e.engine.Threads()
}

// setInBoth lets the present refuse a point only while it is shown.
func (e *Ended) setInBoth(present error, past func() error) error {
	if present != nil && !e.inPast {
		return present
	}
	return past()
}

// SetBreakpoint implements inferior.Process.
func (e *Ended) SetBreakpoint(b inferior.Breakpoint) error {
	return e.setInBoth(e.engine.SetBreakpoint(b), func() error { return e.points.SetBreakpoint(b) })
}

// SetWatchpoint implements inferior.Process.
func (e *Ended) SetWatchpoint(w inferior.Watchpoint) error {
	return e.setInBoth(e.engine.SetWatchpoint(w), func() error { return e.points.SetWatchpoint(w) })
}

// ClearBreakpoint implements inferior.Process.
func (e *Ended) ClearBreakpoint(addr arch.Addr, hardware bool) error {
	return cmp.Or(e.points.ClearBreakpoint(addr, hardware), e.engine.ClearBreakpoint(addr, hardware))
}

// ClearWatchpoint implements inferior.Process.
func (e *Ended) ClearWatchpoint(w inferior.Watchpoint) error {
	return cmp.Or(e.points.ClearWatchpoint(w), e.engine.ClearWatchpoint(w))
}

// Configure implements inferior.Process.
func (e *Ended) Configure(settings inferior.Settings) {
	e.past.client.Settings = settings
	e.engine.Configure(settings)
}

// Resume implements inferior.Process.
func (e *Ended) Resume(actions map[ptrace.TID]inferior.Action) error {
	switch n := e.past; {
	case n.busy():
		return nil
	case !e.inPast:
		return e.resumePresent(actions)
	case n.view.past.Diverted() || n.Position() != e.source.End().Position:
		n.forward(actions)
		return nil
	}
	everyone := len(actions) >= len(e.Threads())
	e.show(false)
	carried := map[ptrace.TID]inferior.Action{}
	for _, tid := range e.Threads() {
		if _, named := actions[tid]; named || everyone {
			carried[tid] = inferior.Action{}
		}
	}
	for _, action := range actions {
		if action.Step {
			carried = nil
		}
	}
	if len(carried) > 0 {
		return e.resumePresent(carried)
	}
	e.past.report(cmp.Or(e.remind(), &inferior.Stop{Reason: inferior.Stepped, TID: e.Current()}))
	return nil
}

// remind returns the signal that the client has forgotten, if it has, so that it is not lost.
func (e *Ended) remind() *inferior.Stop {
	if !e.forgotten {
		return nil
	}
	e.forgotten = false
	return e.signalled
}

func (e *Ended) resumePresent(actions map[ptrace.TID]inferior.Action) error {
	if stop := e.remind(); stop != nil {
		e.past.report(stop)
		return nil
	}
	e.signalled = nil
	if e.resuming != nil {
		e.resuming()
	}
	return e.engine.Resume(actions)
}

// Reverse implements inferior.Recorded.
func (e *Ended) Reverse(tid ptrace.TID, step, alone bool) error {
	e.forgotten = true
	if e.inPast {
		return e.past.Reverse(tid, step, alone)
	}
	if err := e.GoTo(e.source.End().Position); err != nil {
		return err
	}
	e.past.client.Notify(fmt.Sprintf("passing what was not recorded, in which no hit is seen: the program %s", e.source.ended.Reason))
	if !step {
		return e.past.Reverse(tid, step, alone)
	}
	e.past.report(&inferior.Stop{Reason: inferior.Stepped, TID: e.Current()})
	return nil
}

// present stands for the program's position, which nothing counts any more.
func (e *Ended) present() recorder.Position { return recorder.Position{Tick: e.source.End().Tick + 1} }

// GoTo implements recorder.History.
func (e *Ended) GoTo(goal recorder.Position) error {
	if goal.Tick == e.present().Tick {
		e.past.timeline.View.EndDiversion()
		e.show(false)
		return nil
	}
	err := e.past.GoTo(goal)
	e.show(e.inPast || err == nil)
	return err
}

// Position implements recorder.History.
func (e *Ended) Position() recorder.Position {
	if e.inPast {
		return e.past.Position()
	}
	return e.present()
}

// Extent implements recorder.History.
func (e *Ended) Extent() recorder.Extent {
	extent := recorder.Extent{Begin: e.present()}
	if e.source.History() != nil {
		extent = e.queries.Extent()
	}
	extent.Present = e.present()
	return extent
}

// Time implements recorder.History.
func (e *Ended) Time() (last, next clock.Time) {
	if e.inPast {
		return e.queries.Time()
	}
	now := clock.Now()
	return now, now
}

// Current implements inferior.Recorded.
func (e *Ended) Current() ptrace.TID {
	if e.inPast {
		return e.past.view.Current()
	}
	if threads := e.Threads(); len(threads) > 0 && !slices.Contains(threads, e.current) {
		return threads[0]
	}
	return e.current
}

// BeginCall implements inferior.CallHost.
func (e *Ended) BeginCall(tid ptrace.TID) (end func()) {
	if e.inPast {
		return e.past.view.past.BeginCall(tid)
	}
	return func() {}
}

// Owns implements inferior.Process.
func (e *Ended) Owns(tid ptrace.TID) bool { return e.engine.Owns(tid) || e.past.ownsClone(tid) }

// Handle implements inferior.Process.
func (e *Ended) Handle(event ptrace.Event) error {
	if e.past.handle(event) {
		return nil
	}
	return e.engine.Handle(event)
}

// Deadline implements inferior.Process.
func (e *Ended) Deadline() time.Time { return cmp.Or(e.past.timeline.Deadline(), e.engine.Deadline()) }

// NextStop implements inferior.Process.
func (e *Ended) NextStop() (inferior.Stop, bool) {
	if stop, ok := e.past.nextStop(); ok {
		return stop, true
	}
	stop, ok := e.engine.NextStop()
	if !ok {
		return stop, false
	}
	e.current = stop.TID
	switch stop.Reason {
	case inferior.Signalled:
		e.signalled, e.forgotten = &stop, false
	case inferior.Exited, inferior.Killed, inferior.Execed:
		e.Close()
	}
	return stop, true
}

// Pause implements inferior.Process.
func (e *Ended) Pause() error {
	e.past.interrupt()
	return e.engine.Pause()
}

// Release implements inferior.Process. The process is at the present, wherever the user was.
func (e *Ended) Release() (inferior.Handover, error) {
	e.Close()
	return e.engine.Release()
}

// Kill implements inferior.Process.
func (e *Ended) Kill() error {
	e.Close()
	return e.engine.Kill()
}

// endedSource implements replay.Source.
type endedSource struct{ ended *record.Ended }

func (s *endedSource) History() *history.History { return s.ended.History }

func (s *endedSource) Records(cursor eventlog.Cursor) ([]byte, error) {
	return s.History().Log.From(cursor), nil
}

func (s *endedSource) End() tracefile.Mark { return s.ended.End }

func (s *endedSource) Digest(history.Untouched) (*digest.Digest, error) {
	return cmp.Or(s.ended.Digest, digest.Blank()), nil
}

func (s *endedSource) Clock() replay.Clock { return s.ended.Clock }

func (s *endedSource) Replayable() error {
	if s.History() == nil {
		return errors.New("the program has no history any more")
	}
	return nil
}

func (s *endedSource) CheckFiles() error { return s.ended.CheckFiles() }

func (s *endedSource) File() *replay.File { return nil }

// lastRecorded is the end of an Ended history, which is as much past as the rest. It implements historyEnd.
type lastRecorded struct {
	ended    *record.Ended
	timeline *replay.Timeline
}

func (l lastRecorded) leave(bool) {}

func (l lastRecorded) enter(*inferior.Stop) error { return l.timeline.Restore(l.ended.End.Position) }

func (l lastRecorded) pass(*replay.Navigation, map[ptrace.TID]inferior.Action, bool) *inferior.Stop {
	return &inferior.Stop{
		Reason: inferior.HistoryEnd, TID: l.timeline.View.Machine().Current,
		Message: fmt.Sprintf("recording stopped here, where the program %s; go on again to return to the present", l.ended.Reason),
	}
}
