package pt

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
)

// Process adds a PT history to the engine that runs a process. It implements inferior.Recorded.
type Process struct {
	inferior.Process // the present
	config           Config
	source           Source
	broken           error // why there is no source
	notes            notes
	library          symbols.Library

	breakpoints map[breakpointKey]inferior.Breakpoint
	watchpoints []inferior.Watchpoint
	// signalled are the signals that threads are stopped with. Going back makes the client forget them.
	signalled []inferior.Stop
	forgotten bool
	current   ptrace.TID

	history *history // nil until needed, and again once the process has run
	past    *moment  // nil at the present
	journey *journey
	stops   []inferior.Stop
}

var _ inferior.Recorded = (*Process)(nil)

type breakpointKey struct {
	addr     arch.Addr
	hardware bool
}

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
	p := &Process{Process: engine, config: config}
	return p, p.begin()
}

func (p *Process) begin() error {
	p.notes = notes{first: map[ptrace.TID]arch.Registers{}, born: map[ptrace.TID]uint64{}}
	p.breakpoints, p.watchpoints, p.signalled = map[breakpointKey]inferior.Breakpoint{}, nil, nil
	if p.source, p.broken = p.config.Open(); p.broken != nil {
		return p.broken
	}
	for _, tid := range slices.Backward(p.Process.Threads()) {
		regs, err := p.Process.Registers(tid)
		if err := errors.Join(err, p.source.Follow(tid)); err != nil {
			p.broken = errors.Join(err, p.source.Close())
			return p.broken
		}
		p.notes.first[tid], p.current = regs, tid
	}
	return nil
}

func (p *Process) close() (err error) {
	p.forgetHistory()
	p.library.Close()
	if p.library = (symbols.Library{}); p.broken == nil {
		p.broken, err = errors.New("tracing has ended"), p.source.Close()
	}
	return err
}

// Engine returns the engine that runs the present.
func (p *Process) Engine() inferior.Process { return p.Process }

// Snapshot returns the packets so far. The process must be paused.
func (p *Process) Snapshot() (*Snapshot, error) {
	if p.broken != nil {
		return nil, p.broken
	}
	snapshot, err := p.source.Snapshot()
	if err == nil && !snapshot.Software {
		completeCode(snapshot.Mappings, p.Process)
	}
	return snapshot, err
}

// FreezeOn lets a source that can do so end the trace by itself, the moment that a thread
// reaches the trigger. Freeze is to be called all the same.
func (p *Process) FreezeOn(trigger Trigger) error {
	if source, ok := p.source.(selfFreezing); ok && p.broken == nil {
		return source.FreezeOn(trigger)
	}
	return nil
}

// Freeze ends the trace for what happened at a time just past. A Snapshot then makes sure that it is kept.
func (p *Process) Freeze(at clock.Time) error {
	if p.broken != nil {
		return p.broken
	}
	return p.source.Freeze(at)
}

// indexed returns the history up to the present. The process must be paused.
func (p *Process) indexed() (*history, error) {
	if p.history != nil {
		return p.history, nil
	}
	snapshot, err := p.Snapshot()
	if err != nil {
		return nil, fmt.Errorf("there is no trace: %w", err)
	}
	now, err := newPresent(p.Process, &p.library)
	if err == nil {
		p.history = newHistory(snapshot, &p.notes, now)
	}
	return p.history, err
}

func (p *Process) forgetHistory() {
	if p.history != nil {
		p.history.code.close()
	}
	p.history, p.past, p.journey = nil, nil, nil
}

// Threads implements inferior.Process.
func (p *Process) Threads() []ptrace.TID {
	if p.past != nil {
		return p.past.living(p.past.at)
	}
	return p.Process.Threads()
}

// Current implements inferior.Recorded.
func (p *Process) Current() ptrace.TID {
	if p.past != nil {
		return p.past.run.thread.tid
	}
	return p.current
}

// SetBreakpoint implements inferior.Process. In the past it accepts any address, since code may have been there.
func (p *Process) SetBreakpoint(b inferior.Breakpoint) error {
	if err := p.Process.SetBreakpoint(b); err != nil {
		if _, unmapped := p.Process.ReadMemory(b.Addr, make([]byte, 1)); p.past == nil || unmapped == nil {
			return err
		}
	}
	p.breakpoints[breakpointKey{b.Addr, b.Hardware}] = b
	return nil
}

// ClearBreakpoint implements inferior.Process.
func (p *Process) ClearBreakpoint(addr arch.Addr, hardware bool) error {
	delete(p.breakpoints, breakpointKey{addr, hardware})
	return p.Process.ClearBreakpoint(addr, hardware)
}

// SetWatchpoint implements inferior.Process.
func (p *Process) SetWatchpoint(w inferior.Watchpoint) error {
	err := p.Process.SetWatchpoint(w)
	if err == nil {
		p.watchpoints = append(p.watchpoints, w)
	}
	return err
}

// ClearWatchpoint implements inferior.Process.
func (p *Process) ClearWatchpoint(w inferior.Watchpoint) error {
	if i := slices.Index(p.watchpoints, w); i >= 0 {
		p.watchpoints = slices.Delete(p.watchpoints, i, i+1)
	}
	return p.Process.ClearWatchpoint(w)
}

// Configure implements inferior.Process.
func (p *Process) Configure(settings inferior.Settings) {
	settings.InPlace = true
	p.Process.Configure(settings)
}

// Resume implements inferior.Process.
func (p *Process) Resume(actions map[ptrace.TID]inferior.Action) error {
	switch {
	case p.journey != nil:
		return nil
	case p.past != nil:
		return p.goForward(actions)
	}
	return p.resumeLive(actions)
}

func (p *Process) resumeLive(actions map[ptrace.TID]inferior.Action) error {
	if p.retell() {
		return nil
	}
	p.signalled = slices.DeleteFunc(p.signalled, func(s inferior.Stop) bool { _, resumed := actions[s.TID]; return resumed })
	p.forgetHistory()
	p.config.Resuming()
	return p.Process.Resume(actions)
}

// retell reports again a signal that the client has forgotten, so that it is not lost.
func (p *Process) retell() bool {
	retold := p.forgotten && len(p.signalled) > 0
	if p.forgotten = false; retold {
		p.stops = append(p.stops, p.signalled[len(p.signalled)-1])
	}
	return retold
}

// Handle implements inferior.Process.
func (p *Process) Handle(event ptrace.Event) error {
	if event.Kind == ptrace.Woken && p.journey != nil {
		return p.travel()
	}
	if event.Kind == ptrace.Cloned && p.broken == nil {
		p.followBirth(event.TID)
	}
	return p.Process.Handle(event)
}

// followBirth traces a new thread before the engine lets it run.
func (p *Process) followBirth(parent ptrace.TID) {
	child, err := parent.EventTID()
	if err != nil { // the process is being killed
		return
	}
	p.notes.born[child] = uint64(clock.ReadTSC())
	delete(p.notes.first, child)
	if err := p.source.Follow(child); err != nil {
		p.config.Notify(fmt.Sprintf("thread %d will have no history: %v", child, err))
	}
}

// Deadline implements inferior.Process.
func (p *Process) Deadline() time.Time {
	if p.journey != nil {
		return p.journey.began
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
	if ok {
		p.followStop(stop)
	}
	return stop, ok
}

func (p *Process) followStop(stop inferior.Stop) {
	var err error
	switch p.current = stop.TID; stop.Reason {
	case inferior.Signalled:
		p.signalled = append(p.signalled, stop)
	case inferior.Exited, inferior.Killed:
		err = p.close()
	case inferior.Execed:
		if err = p.close(); stop.Message == "" {
			err = errors.Join(err, p.begin())
		}
	}
	if err != nil {
		p.config.Notify(fmt.Sprintf("tracing has failed: %v", err))
	}
}

// Pause implements inferior.Process. A journey ends where it has got to.
func (p *Process) Pause() error {
	p.journey = nil
	return p.Process.Pause()
}

// Release implements inferior.Process. The process is at the present, wherever the user was.
func (p *Process) Release() (inferior.Handover, error) {
	if err := p.close(); err != nil {
		p.config.Notify(fmt.Sprintf("tracing has failed: %v", err))
	}
	return p.Process.Release()
}

// Kill implements inferior.Process.
func (p *Process) Kill() error { return errors.Join(p.close(), p.Process.Kill()) }
