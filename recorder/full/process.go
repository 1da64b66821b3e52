// Package full records a process in software, and replays it to show any moment of its past.
//
// The program runs as translated code that counts ticks (internal/codecache), one thread at a
// time, and whatever its instructions do not determine goes into a log (internal/eventlog).
// Now and then the process is forked into a checkpoint. To go back, a copy of a checkpoint
// runs forwards again with its inputs from the log, checking its registers at each event.
//
// The files named live* run the real process; replay, past, trail, travel, search and scout go
// through history; history, clone and restore keep checkpoints; save and playback* take a history to
// a file and back. Everything runs on the tracer's thread.
package full

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// MinHistory is the smallest Config.History.
const MinHistory = history.MinBound

// Config says how to record.
type Config struct {
	// History bounds the memory that the log, the checkpoints and copies of mapped files take.
	History uint64
	// StopAtExit stops the program just before it ends.
	StopAtExit bool
	// Chaos varies the thread schedule, by ChaosSeed.
	Chaos     bool
	ChaosSeed uint64
	// Notify tells the user something that is not a stop.
	Notify func(string)
	// Resuming, unless nil, is called whenever the real process is about to run.
	Resuming func()
	// HitsWhereResumed makes a thread that is resumed at a breakpoint in the past hit it, as one in the present does.
	HitsWhereResumed bool
	// Saver, unless nil, takes the history, of which little then stays in memory.
	Saver *Saver
}

// Process is a recorded process. It implements inferior.Recorded.
type Process struct {
	live *live
	// playback is nil unless the history comes from a file. live then only stands for its end.
	playback *playback
	past     past
	points   cpu.Points
	inPast   bool
	// moved says that the client has run in the past, and so has forgotten the present's signals.
	moved bool

	// A journey runs as a coroutine, so that the event loop goes on while it is long.
	proceed func() (struct{}, bool)
	abandon func()
	stops   []inferior.Stop // of journeys
}

var _ inferior.Recorded = (*Process)(nil)

// Start records a stopped process from here on. Its error is an *inferior.Refusal.
func Start(tracer *ptrace.Tracer, process inferior.Handover, config Config) (*Process, error) {
	if err := check(process); err != nil {
		return nil, &inferior.Refusal{Cause: err, Process: process}
	}
	config.History = max(config.History, MinHistory)
	p := new(Process)
	if err := p.adopt(tracer, process, config); err != nil {
		return nil, &inferior.Refusal{Cause: err, Process: process}
	}
	if err := p.begin(); err != nil {
		back, releaseErr := p.Release()
		return nil, &inferior.Refusal{Cause: errors.Join(err, releaseErr), Process: back}
	}
	return p, nil
}

func (p *Process) adopt(tracer *ptrace.Tracer, process inferior.Handover, config Config) error {
	l, err := adopt(tracer, process, config, &p.points)
	if err == nil {
		p.live, l.dropReplay, l.stateBefore = l, p.past.dropReplay, p.stateBefore
	}
	return err
}

func (p *Process) begin() error {
	err := p.live.begin()
	p.past.history = &source{History: p.live.history}
	return err
}

// followExec starts the history of a new program. If that cannot be recorded, the stop has
// a Message that says why, and the process can only be released.
func (p *Process) followExec() error {
	old := p.live
	process := inferior.Handover{PID: old.pid, Launched: old.launched, Threads: []inferior.HeldThread{old.execed}}
	p.close()
	p.points = cpu.Points{}
	if err := p.adopt(old.tracer, process, old.config); err != nil {
		return err
	}
	l := p.live
	l.settings, l.processStops, l.Guest.Tick, l.scale = old.settings, old.processStops, old.Guest.Tick, old.scale
	l.report(l.order[0], inferior.Stop{Reason: inferior.SyscallReturn, Syscall: old.execCall}) // dropped unless it is caught
	err := check(process)
	if err == nil {
		err = p.begin()
	}
	if err != nil {
		l.end, l.processStops[len(l.processStops)-1].Message = givenUp, fmt.Sprintf("recording has stopped: %v", err)
	}
	return nil
}

// PID implements inferior.Process.
func (p *Process) PID() ptrace.TID { return p.live.pid }

// shown returns the process whose state the user is to see.
func (p *Process) shown() *history.Machine {
	if p.inPast {
		return &p.past.view().Machine
	}
	return &p.live.Machine
}

// Threads implements inferior.Process.
func (p *Process) Threads() []ptrace.TID {
	if p.live.end == gone {
		return nil
	}
	return p.shown().ThreadIDs()
}

// Current implements inferior.Recorded.
func (p *Process) Current() ptrace.TID { return p.shown().Current }

// SetBreakpoint implements inferior.Process. In the past it accepts any address, since code may be there at another time.
func (p *Process) SetBreakpoint(b inferior.Breakpoint) error {
	if !p.inPast && !b.Hardware {
		if _, err := p.live.Memory.Read(b.Addr, make([]byte, 1)); err != nil {
			return err
		}
	}
	p.points.SetBreakpoint(b)
	return nil
}

// ClearBreakpoint implements inferior.Process.
func (p *Process) ClearBreakpoint(addr arch.Addr, hardware bool) error {
	p.points.ClearBreakpoint(addr, hardware)
	return nil
}

// SetWatchpoint implements inferior.Process.
func (p *Process) SetWatchpoint(w inferior.Watchpoint) error {
	const userSpaceEnd, maxWatched = 1<<47 - arch.PageSize, 1 << 30
	if r := w.Range; r.End <= r.Start || r.End > userSpaceEnd || r.Len() > maxWatched {
		return fmt.Errorf("cannot watch %v to %v: a watchpoint covers from 1 byte to 1 GiB of the program's addresses", r.Start, r.End)
	}
	p.points.SetWatchpoint(w)
	return nil
}

// ClearWatchpoint implements inferior.Process.
func (p *Process) ClearWatchpoint(w inferior.Watchpoint) error {
	p.points.ClearWatchpoint(w)
	return nil
}

// Configure implements inferior.Process.
func (p *Process) Configure(settings inferior.Settings) { p.live.configure(settings) }

// Resume implements inferior.Process.
func (p *Process) Resume(actions map[ptrace.TID]inferior.Action) error {
	switch {
	case p.proceed != nil:
	case p.playback != nil && p.leavesEnd():
	case p.inPast:
		p.goForward(actions)
	default:
		p.live.resume(actions)
	}
	return nil
}

// Owns implements inferior.Process.
func (p *Process) Owns(tid ptrace.TID) bool {
	return p.playback == nil && p.live.end != gone && p.live.owns(tid) || p.ownsClone(tid)
}

func (p *Process) ownsClone(tid ptrace.TID) bool {
	return p.live.history != nil && p.live.history.Clones.Owns(tid)
}

// Handle implements inferior.Process.
func (p *Process) Handle(event ptrace.Event) error {
	switch {
	case p.ownsClone(event.TID):
		p.live.history.Clones.Hear(event)
	case event.Kind == ptrace.Woken && p.proceed != nil:
		p.continueJourney()
	default:
		p.live.handle(event)
	}
	return p.followEnd()
}

// followEnd deals with an exit or an exec.
func (p *Process) followEnd() error {
	switch p.live.end {
	case gone:
		p.close()
	case replaced:
		if err := p.followExec(); !errors.Is(err, unix.ESRCH) {
			return err
		}
		p.live.end = dying
	}
	return nil
}

func (p *Process) close() {
	p.interrupt()
	p.past.dropReplay()
	p.inPast, p.stops = false, nil
	if p.playback != nil {
		p.playback.close()
		return
	}
	p.live.saving.finish()
	p.live.close()
}

// Deadline implements inferior.Process.
func (p *Process) Deadline() time.Time {
	if p.proceed != nil {
		return p.past.breathed
	}
	return p.live.due
}

// NextStop implements inferior.Process.
func (p *Process) NextStop() (inferior.Stop, bool) {
	if len(p.stops) == 0 {
		stop, ok := p.live.nextStop()
		p.live.saving.hear(stop)
		return stop, ok
	}
	stop := p.stops[0]
	if p.stops = slices.Delete(p.stops, 0, 1); stop.Reason == inferior.Exited || stop.Reason == inferior.Killed { // of a playback
		p.live.end = gone
		p.close()
	}
	return stop, true
}

// Pause implements inferior.Process.
func (p *Process) Pause() error {
	if p.interrupt(); p.inPast || p.live.end == gone {
		return nil
	}
	return errors.Join(p.live.pause(), p.followEnd())
}

// Release implements inferior.Process. The process is at the present, wherever the user was.
func (p *Process) Release() (inferior.Handover, error) {
	if p.playback != nil {
		return inferior.Handover{}, errors.New("a recording has no process to run natively")
	}
	if p.interrupt(); p.inPast {
		p.enterPresent(nil)
	}
	p.past.dropReplay()
	if err := errors.Join(p.live.stopAll(), p.followEnd()); p.live.end == gone {
		return inferior.Handover{}, errors.Join(err, fmt.Errorf("process %d has ended: %w", p.live.pid, unix.ESRCH))
	}
	p.live.saving.finish()
	handover, err := p.live.release()
	p.live.end = gone
	p.close()
	return handover, err
}

// Kill implements inferior.Process.
func (p *Process) Kill() error {
	var err error
	if p.interrupt(); p.live.end != gone && p.playback == nil {
		err = p.live.tracer.Kill(p.live.pid)
	}
	p.live.end = gone
	p.close()
	return err
}

// embark starts work that may be long. It gets as far as it can before it first has to breathe.
func (p *Process) embark(work func()) {
	p.past.breathed = time.Now()
	p.proceed, p.abandon = iter.Pull(func(yield func(struct{}) bool) {
		p.past.breathe = func() bool { return yield(struct{}{}) }
		work()
		p.past.breathe = nil
	})
	p.continueJourney()
}

func (p *Process) continueJourney() {
	more := false
	err := p.guarded(func() error { _, more = p.proceed(); return nil })
	if !more {
		p.proceed, p.abandon = nil, nil
	}
	if err != nil {
		p.recoverPlayback(err)
	}
}

func (p *Process) interrupt() {
	if p.proceed != nil {
		err := p.guarded(func() error { p.abandon(); return nil })
		if p.proceed, p.abandon = nil, nil; err != nil {
			p.recoverPlayback(err)
		}
	}
}
