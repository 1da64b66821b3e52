//go:build amd64

package pt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// Process adds a PT history to the engine that runs a process. It implements inferior.Recorded.
// Its own methods send each resumption to the engine or into the history, and its parts do the rest.
type Process struct {
	view
	tracing
	cursor
	points

	move  *navigation // nil unless one is under way
	stops []inferior.Stop
	// signalled are the signals that threads are stopped with.
	signalled []inferior.Stop
	// explained says that the user has been told what in the past is not proved.
	explained bool
}

var _ inferior.Recorded = (*Process)(nil)

// Config says where packets come from.
type Config struct {
	// Open is called at the start, and again after each exec.
	Open func() (Source, error)
	// Bound is the most memory that the user allows.
	Bound uint64
	// Notify tells the user something that is not a stop.
	Notify func(string)
	// Resuming is called whenever the real process is about to run.
	Resuming func()
}

// Start traces a paused process, which has no breakpoint or watchpoint yet. After an error the engine is as it was.
func Start(engine inferior.Process, config Config) (*Process, error) {
	p := &Process{tracing: tracing{engine: engine, config: config}}
	p.view, p.cursor = view{Process: engine, at: &p.cursor}, cursor{trace: &p.tracing}
	return p, p.beginProgram()
}

func (p *Process) beginProgram() error {
	p.points = points{engine: p.Process, at: &p.cursor, breakpoints: map[breakpointKey]inferior.Breakpoint{}}
	p.signalled = nil
	return p.begin()
}

func (p *Process) endProgram() error {
	p.endMove()
	p.forgetHistory()
	p.library.Close()
	p.library = symbols.Library{}
	return p.end()
}

func (p *Process) warn(err error) {
	if err != nil {
		p.config.Notify(fmt.Sprintf("tracing has failed: %v", err))
	}
}

// Engine returns the engine that runs the present.
func (p *Process) Engine() inferior.Process { return p.Process }

// Configure implements inferior.Process.
func (p *Process) Configure(settings inferior.Settings) {
	settings.InPlace = true
	p.Process.Configure(settings)
}

// Resume implements inferior.Process.
func (p *Process) Resume(actions map[ptrace.TID]inferior.Action) error {
	switch {
	case p.move != nil:
		return nil
	case p.past != nil:
		return p.goForward(actions)
	}
	return p.resumeLive(actions)
}

func (p *Process) resumeLive(actions map[ptrace.TID]inferior.Action) error {
	if p.reportSignalAgain() {
		return nil
	}
	p.signalled = slices.DeleteFunc(p.signalled, func(s inferior.Stop) bool { _, resumed := actions[s.TID]; return resumed })
	p.forgetHistory()
	p.resumptions++
	p.keepCode()
	p.config.Resuming()
	return p.Process.Resume(actions)
}

// reportSignalAgain queues a signal that the client has forgotten, so that it is not lost.
func (p *Process) reportSignalAgain() bool {
	again := p.visited && len(p.signalled) > 0
	p.visited = false
	if again {
		p.stops = append(p.stops, p.signalled[len(p.signalled)-1])
	}
	return again
}

// Handle implements inferior.Process.
func (p *Process) Handle(event ptrace.Event) error {
	if event.Kind == ptrace.Woken && p.move != nil {
		return p.continueMove()
	}
	if p.move != nil && slices.Contains(p.Process.Threads(), event.TID) { // it is being killed, so no replay may be left half done
		p.move.indexer.cancel()
	}
	if event.Kind == ptrace.Cloned && p.broken == nil {
		p.followBirth(event.TID)
	}
	return p.Process.Handle(event)
}

// Deadline implements inferior.Process.
func (p *Process) Deadline() time.Time {
	if p.move != nil {
		return time.Unix(1, 0) // long past
	}
	return p.Process.Deadline()
}

// NextStop implements inferior.Process.
func (p *Process) NextStop() (inferior.Stop, bool) {
	if len(p.stops) > 0 {
		stop := p.stops[0]
		p.stops = p.stops[1:]
		return stop, true
	}
	stop, ok := p.Process.NextStop()
	if !ok {
		return stop, false
	}
	p.current = stop.TID
	switch stop.Reason {
	case inferior.Signalled:
		p.signalled = append(p.signalled, stop)
	case inferior.Exited, inferior.Killed, inferior.Execed:
		p.warn(p.endProgram())
	}
	if stop.Reason == inferior.Execed && stop.Message == "" {
		p.warn(p.beginProgram())
	}
	return stop, true
}

// Pause implements inferior.Process. A move ends where it has got to.
func (p *Process) Pause() error {
	p.endMove()
	return p.Process.Pause()
}

// Release implements inferior.Process. The process is at the present, wherever the user was.
func (p *Process) Release() (inferior.Handover, error) {
	p.warn(p.endProgram())
	return p.Process.Release()
}

// Kill implements inferior.Process.
func (p *Process) Kill() error { return errors.Join(p.endProgram(), p.Process.Kill()) }

// NotProved is said at the first stop in the past. The protocol has no way to mark a register or a frame.
const NotProved = "in a PT history, rsp and rbp after a call, and callers older than the trace, are inferred and checked against what followed; they are not proved"

var errWatching = errors.New("a PT history does not show what memory was accessed: disable the watchpoints, or use --record=full")

// Reverse implements inferior.Recorded.
func (p *Process) Reverse(tid ptrace.TID, step, alone bool) error {
	if len(p.watchpoints) > 0 {
		return errWatching
	}
	n := &navigation{backwards: true, actions: map[ptrace.TID]inferior.Action{tid: {Step: step}}, everyone: !alone}
	if step {
		n.stepper = tid
	}
	return p.navigate(n)
}

func (p *Process) goForward(actions map[ptrace.TID]inferior.Action) error {
	if len(p.watchpoints) > 0 {
		p.stops = append(p.stops, inferior.Stop{Reason: inferior.HistoryEnd, TID: p.Current(), Message: errWatching.Error()})
		return nil
	}
	// A thread that is yet to be born runs unless the client has picked out some to run.
	return p.navigate(&navigation{actions: actions, everyone: len(actions) >= len(p.Threads())})
}

func (p *Process) navigate(n *navigation) error {
	n.cursor, n.points, n.reaches = &p.cursor, &p.points, map[*segment]bool{}
	for key := range p.breakpoints {
		n.addrs = append(n.addrs, key.addr)
	}
	slices.Sort(n.addrs)
	n.indexer.notify = p.config.Notify
	p.move = n
	return p.continueMove()
}

func (p *Process) endMove() {
	if p.move != nil {
		p.move.indexer.cancel()
	}
	p.move = nil
}

// continueMove goes on with the move for a short while, so that it can be interrupted.
func (p *Process) continueMove() error {
	n := p.move
	stop, err := n.advance()
	if err != nil {
		stop = cmp.Or(stop, &inferior.Stop{Reason: inferior.HistoryBegin, TID: p.Current(), Message: err.Error()})
	}
	if stop == nil && (n.backwards || p.InPast()) {
		return nil
	}
	p.move = nil
	if stop == nil {
		return p.resumeLive(n.carryOver(p.Threads()))
	}
	if !slices.Contains(p.Threads(), stop.TID) {
		stop.TID = p.Current()
	}
	if p.InPast() && !p.explained {
		p.explained = true
		p.config.Notify(NotProved)
	}
	if p.InPast() || !p.reportSignalAgain() {
		p.stops = append(p.stops, *stop)
	}
	return nil
}
