package full

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// journey is one command's way through the past.
type journey struct {
	*past
	live   *live
	points *cpu.Points
	origin recorder.Position
	// stops says whose hits end the journey.
	stops func(ptrace.TID) bool
	// searched is the position from which on a search backwards has found nothing.
	searched recorder.Position
}

func (j *journey) catches(number uint64) bool { return j.live.catches(number) }

const progressInterval = 3 * time.Second

// showProgress has a long way backwards tell the user, now and then, where it is.
func (j *journey) showProgress() {
	breathe, told := j.breathe, time.Now()
	j.breathe = func() bool {
		if begin := j.history.Begin().Tick; time.Since(told) > progressInterval {
			told = time.Now()
			j.live.config.Notify(fmt.Sprintf("still searching: %d%% of the way back to the beginning (Ctrl-C stops)",
				100*(j.origin.Tick-j.searched.Tick)/(j.origin.Tick-begin+1)))
		}
		return breathe()
	}
}

func (j *journey) stop(reason inferior.Reason) *inferior.Stop {
	return &inferior.Stop{Reason: reason, TID: j.replay.Current}
}

// signalHere returns the stop for a signal that the current thread has just seen, or nil.
func (j *journey) signalHere(stepping bool) *inferior.Stop {
	r := j.replay
	s, err := r.Thread(r.Current)
	if err != nil || s.SignalAt != r.Position() || !stepping && j.live.settings.PassSignals.Has(s.Signal.Signal()) {
		return nil
	}
	stop := j.stop(inferior.Signalled)
	stop.Signal = s.Signal.Signal()
	return stop
}

// hitHere returns the stop that belongs to the replay's position, or nil. Events can come
// between a thread's arriving at a breakpoint and its running the instruction there. To
// pass a breakpoint gdb lifts it for one step, in which no other thread must run unseen: so
// a hit is at the arrival when going backwards, and just before the instruction when going forwards.
func (j *journey) hitHere(breaks func(next eventlog.Record) bool) (*inferior.Stop, error) {
	r := j.replay
	if _, inCall := j.history.Calls.Around(r.Current, r.Position()); inCall {
		return nil, nil
	}
	if stop := j.signalHere(false); stop != nil {
		return stop, nil
	}
	event, err := r.due()
	if err != nil || r.Guest.Repeats > 0 || r.Position() == j.live.Position() {
		return nil, err
	}
	if j.points.Breaks(r.Guest.Regs.PC()) && breaks(event) {
		if stop := j.points.Hit(r.Current, r.Guest.Regs.PC(), true); stop != nil {
			return stop, nil
		}
	}
	return j.caught(event, inferior.SyscallEntry), nil
}

func runsNext(event eventlog.Record) bool {
	return event == nil || event.Header().Kind.Executes() || event.Header().Flags&eventlog.Faulted != 0
}

// stillThereAtOrigin reports whether the thread has not left its pc by the journey's origin.
// That arrival is the stop that the user is moving away from.
func (j *journey) stillThereAtOrigin() bool {
	r := j.replay
	tick, cursor := r.Guest.Tick, r.Cursor
	for tick < j.origin.Tick {
		event := r.event(cursor)
		if call, starts := j.history.Calls.StartingAt(r.Current, tick); starts && !j.origin.Before(call.To) {
			for tick = call.To.Tick; event != nil && event.Header().Tick < tick; event = r.event(cursor) {
				cursor = cursor.After(event)
			}
			continue
		}
		if event == nil || event.Header().Tick != tick || event.Header().PC == r.Guest.Regs.PC() && event.Header().Kind <= eventlog.Delivery {
			return false
		}
		tick, cursor = tick+1, cursor.After(event)
	}
	return j.origin.PC == r.Guest.Regs.PC() && j.origin.Repeats == 0
}

func (j *journey) caught(event eventlog.Record, reason inferior.Reason) *inferior.Stop {
	if event == nil || event.Header().Kind != eventlog.Syscall || !j.catches(uint64(event.Header().Number)) {
		return nil
	}
	stop := j.stop(reason)
	stop.Syscall = int(event.Header().Number)
	return stop
}

// advance makes one move with the user's points in effect. It returns a stop for what
// happened on the way, and the position at which that began.
func (j *journey) advance(end recorder.Position) (*inferior.Stop, recorder.Position, error) {
	r := j.replay
	r.Points = j.points
	event, err := r.due()
	if err != nil {
		return nil, end, err
	}
	tid, returned := r.Current, j.caught(event, inferior.SyscallReturn)
	access, err := r.move(end, j.catches)
	if err == nil {
		err = j.checkIn()
	}
	if access == nil {
		return returned, r.Position(), err
	}
	return access.Stop(tid), access.Before, err
}

// Scan implements recorder.Replayer.
func (j *journey) Scan(end recorder.Position, effort int, found func(recorder.Position, inferior.Stop)) (recorder.Position, error) {
	r := j.replay
	note := func(at recorder.Position, stop *inferior.Stop) {
		if stop != nil && j.stops(stop.TID) && at.Before(j.origin) {
			found(at, *stop)
		}
	}
	for effort > 0 && r.Position().Before(end) {
		from, tid := r.Position(), r.Current
		event, _ := r.due() // advance reports the error
		executes := event == nil || event.Header().Kind <= eventlog.Delivery
		returns := event != nil && event.Header().Kind == eventlog.Syscall && event.Header().Number == unix.SYS_RT_SIGRETURN
		stop, at, err := j.advance(end)
		if note(at, stop); err != nil {
			return end, err
		}
		if stop != nil || j.points.Breaks(r.Guest.Regs.PC()) {
			effort--
		}
		if r.Position() == from {
			continue
		}
		if returns && j.points.Counts(r.Guest.Regs.PC()) { // its arrival before the handler is the one to count
			_, resumed := r.ResumedInterruption()
			executes = !resumed
		}
		stop, err = j.hitHere(func(eventlog.Record) bool { return executes && r.Current == tid && !j.stillThereAtOrigin() })
		if note(r.Position(), stop); err != nil {
			return end, err
		}
	}
	return r.Position(), j.compare()
}

// searchBack moves to the last hit from floor up to end, and returns its stop; or to floor, and returns nil.
func (j *journey) searchBack(floor, end recorder.Position) (*inferior.Stop, error) {
	if j.points.Counting() {
		return j.searchBackCounting(floor, end)
	}
	return j.seekHit(j.lastHit, floor, end)
}

func (j *journey) seekHit(last func(floor, end recorder.Position) (*hit, error), floor, end recorder.Position) (*inferior.Stop, error) {
	found, err := last(floor, end)
	if err != nil {
		return nil, err
	}
	if found == nil {
		j.searched = floor
		return nil, j.Seek(floor)
	}
	if found.At.Before(floor) { // a rep instruction that was under way
		found.At = floor
	}
	return &found.Hit, j.Seek(found.At)
}

// continueBack goes to the previous stop.
func (j *journey) continueBack() (*inferior.Stop, error) {
	stop, err := j.searchBack(j.history.Begin(), j.origin)
	if stop == nil && err == nil {
		stop = j.stop(inferior.HistoryBegin)
	}
	return stop, err
}

// stepBack undoes the last instruction of a thread, and all that others have done since.
func (j *journey) stepBack(from *history.Machine, tid ptrace.TID) (*inferior.Stop, error) {
	for ; ; from = &j.replay.Machine {
		at, begin := from.Position(), j.history.Begin()
		s, err := from.Thread(tid)
		if err != nil {
			return nil, err
		}
		if !begin.Before(at) || from.Current != tid && s.LastRan.Before(begin) {
			return &inferior.Stop{Reason: inferior.HistoryBegin, TID: tid}, j.Seek(at)
		}
		if call, inCall := j.history.Calls.Around(tid, at); inCall && begin.Before(call.From) {
			if err := j.Seek(call.From); err != nil {
				return nil, err
			}
			continue
		}
		if from.Current != tid && s.LastRan.Tick+1 < at.Tick {
			if stop, err := j.searchBack(s.LastRan, at); stop != nil || err != nil {
				return stop, err
			}
			continue
		}
		f, err := j.retrace(at)
		if err != nil {
			return nil, err
		}
		if f.isStepOf(tid) {
			return j.steppedBack(f)
		}
	}
}

const maxReach = 128

// retrace moves from at to the position before it.
func (j *journey) retrace(at recorder.Position) (footprint, error) {
	for j.replay == nil || !j.replay.usable() || j.replay.Position() != at || len(j.replay.trail) == 0 {
		j.reach = min(max(2*j.reach, 1), maxReach)
		start, begin := recorder.Position{Tick: at.Tick - min(j.reach, at.Tick)}, j.history.Begin()
		if start.Before(begin) {
			start = begin
		}
		if err := j.Seek(start); err != nil {
			return footprint{}, err
		}
		if err := j.replay.treadTo(at); err != nil {
			return footprint{}, err
		}
		if j.replay.Position() != at || len(j.replay.trail) == 0 {
			return footprint{}, j.replay.diverged("it never stands at %v", at)
		}
		if err := j.compare(); err != nil {
			return footprint{}, err
		}
	}
	r := j.replay
	f := r.trail[len(r.trail)-1]
	if r.trail = r.trail[:len(r.trail)-1]; f.permanent {
		j.reach = 0 // what a longer trail had before here was wasted, and may be again
		return f, j.Seek(f.before.Guest.Position())
	}
	return f, r.undo(f)
}

// steppedBack returns the stop for a step back. To learn whether the instruction triggers a
// watchpoint, it runs it once more.
func (j *journey) steppedBack(f footprint) (*inferior.Stop, error) {
	if f.mayTrigger(j.points) {
		j.replay.Points = j.points
		_, access, err := j.replay.tread()
		if err == nil {
			_, err = j.retrace(j.replay.Position())
		}
		if err != nil || access != nil {
			return access.Stop(j.replay.Current), err
		}
	}
	if stop := j.signalHere(false); stop != nil {
		return stop, nil
	}
	return j.stop(inferior.Stepped), nil
}

// forward goes to the next stop, or to the present and then returns nil.
func (j *journey) forward(actions map[ptrace.TID]inferior.Action) (stop *inferior.Stop, err error) {
	r, present := j.replay, j.live.Position()
	for err == nil && (stop == nil || !j.stops(stop.TID)) {
		tid := r.Current
		_, inCall := j.history.Calls.Around(tid, r.Position())
		stepping := actions[tid].Step && !inCall
		switch stop = nil; {
		case r.Position() == j.origin && !j.live.config.HitsWhereResumed:
		case stepping:
			stop = j.signalHere(true)
		default:
			if stop, err = j.hitHere(runsNext); stop != nil && stop.Reason == inferior.HitBreakpoint && j.points.Ignores(r.Guest.Regs.PC()) {
				stop = nil
			}
		}
		switch {
		case err != nil, stop != nil && j.stops(tid):
		case !r.Position().Before(present):
			return nil, j.arrive()
		case stepping:
			stop, err = j.stepForward(tid)
		default:
			stop, _, err = j.advance(present)
		}
	}
	if err == nil && r.Position() == present {
		err = j.arrive()
	}
	return stop, err
}

func (j *journey) stepForward(tid ptrace.TID) (*inferior.Stop, error) {
	j.replay.Points = j.points
	shown, access, err := j.replay.tread()
	switch {
	case !j.replay.HasThread(tid):
		return &inferior.Stop{Reason: inferior.Stepped, TID: j.replay.Current}, err
	case access == nil && shown:
		return &inferior.Stop{Reason: inferior.Stepped, TID: tid}, err
	}
	return access.Stop(tid), err
}

// compare checks the replay's registers against the live process or a checkpoint, if one stands at the same position.
func (j *journey) compare() error {
	r := j.replay
	for _, known := range []*codecache.Guest{&j.live.Guest, &j.history.Checkpoints.AtOrBefore(r.Position()).Guest} {
		if known.Position() == r.Position() && eventlog.Checksum(&known.Regs) != eventlog.Checksum(&r.Guest.Regs) {
			return r.diverged("its registers are different")
		}
	}
	return nil
}

// arrive checks a replay that has caught up.
func (j *journey) arrive() error {
	if j.replay.Position() != j.live.Position() {
		return j.replay.diverged("it does not arrive at the present")
	}
	return j.compare()
}

// retreat ends a journey that was interrupted or has failed, at a position that skips no
// hit and is quick to reach. It returns false if there is none but the present.
func (j *journey) retreat(cause error, backwards bool) (bool, string) {
	j.breathe = nil
	message, goal := "", j.origin
	if !errors.Is(cause, errInterrupted) {
		if message = cause.Error(); errors.Is(cause, unix.ESRCH) {
			message += "; a copy of the program may have been killed for lack of memory: try again"
		}
		j.dropReplay()
	} else if !backwards {
		return true, ""
	} else if i := j.history.Checkpoints.FirstAfter(j.searched); i < len(j.history.Checkpoints) && j.history.Checkpoints[i].Position().Before(goal) {
		goal = j.history.Checkpoints[i].Position()
	}
	if goal == j.live.Position() {
		return false, message
	}
	if err := j.Seek(goal); err != nil {
		j.dropReplay()
		return false, fmt.Sprintf("%v; back at the present", errors.Join(cause, err))
	}
	return true, message
}
