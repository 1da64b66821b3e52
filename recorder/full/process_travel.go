package full

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// newJourney readies a move from where the user is. It fails if the past cannot be entered.
func (p *Process) newJourney() (*journey, error) {
	l := p.live
	if l.end != recording {
		return nil, errors.New("the program has no history any more")
	}
	if slices.ContainsFunc(l.order, func(t *liveThread) bool { return t.phase != parked }) {
		return nil, errors.New("cannot go back while a vfork child has the program's memory: continue until it has execed")
	}
	origin, present := p.shown().Position(), l.Position()
	if p.inPast {
		origin = p.past.replay.Position()
	}
	if err := l.checkFiles(true); err != nil {
		return nil, err
	}
	l.history.Checkpoints.DropIf(func(c *history.Checkpoint) bool {
		return c.Temporary && slices.ContainsFunc(c.OnDisk, (*space.File).Changed)
	})
	if p.playback == nil && (origin == present || origin.Before(l.history.Begin())) {
		origin, p.inPast = l.Position(), false
	}
	return &journey{
		past: &p.past, live: l, points: &p.points, origin: origin, searched: origin,
		stops: func(ptrace.TID) bool { return true },
	}, nil
}

// Reverse implements inferior.Recorded.
func (p *Process) Reverse(tid ptrace.TID, step, alone bool) error {
	p.past.endDiversion()
	j, err := p.newJourney()
	if err != nil {
		return err
	}
	from := *p.shown()
	if _, err := from.Thread(tid); err != nil {
		tid = from.Current
	}
	if alone {
		j.stops = func(other ptrace.TID) bool { return other == tid }
	}
	p.leavePresent()
	p.moved = true
	p.embark(func() {
		j.showProgress()
		var stop *inferior.Stop
		if step {
			stop, err = j.stepBack(&from, tid)
		} else {
			p.past.reach = 0
			stop, err = j.continueBack()
		}
		p.conclude(j, stop, err, true)
	})
	return nil
}

// leavePresent lets the stops that the user has seen at the present be seen again on returning.
func (p *Process) leavePresent() {
	if p.playback != nil {
		p.playback.announced = false
	}
	if !p.inPast {
		for _, t := range p.live.order {
			t.announced = false
		}
		p.live.revisited, p.live.endAnnounced, p.past.reach = true, false, 0
	}
	p.inPast = true
}

// conclude ends a journey. One that fails ends where it began, as if history ended there.
func (p *Process) conclude(j *journey, stop *inferior.Stop, err error, backwards bool) {
	if err != nil {
		var message string
		if p.inPast, message = j.retreat(err, backwards); errors.Is(err, errInterrupted) {
			if !p.inPast {
				p.enterPresent(nil)
			}
			return
		}
		stop = &inferior.Stop{Reason: inferior.HistoryEnd, TID: p.Current(), Message: message}
		if backwards {
			stop.Reason = inferior.HistoryBegin
		}
	}
	if !p.inPast || p.past.replay.Position() == p.live.Position() {
		p.enterPresent(stop)
	}
	if stop != nil {
		if !p.shown().HasThread(stop.TID) {
			stop.TID = p.Current()
		}
		p.stops = append(p.stops, *stop)
	}
}

// enterPresent returns to the live process. The client has forgotten the signals that it
// was told of there, unless stop tells it again.
func (p *Process) enterPresent(stop *inferior.Stop) {
	if p.playback != nil {
		p.standAtEnd()
		return
	}
	moved := p.moved
	p.inPast, p.moved = false, false
	for _, t := range p.live.order {
		told := stop != nil && stop.Reason == inferior.Signalled && stop.TID == t.TID
		queued := slices.ContainsFunc(t.stops, func(s inferior.Stop) bool { return s.Reason == inferior.Signalled })
		if moved && t.reported != nil && !told && !queued {
			p.live.offer(t, *t.reported)
		}
	}
}

// goForward is Resume in the past.
func (p *Process) goForward(actions map[ptrace.TID]inferior.Action) {
	if tid := p.past.calling(); tid != 0 {
		p.call(tid, actions[tid])
		return
	}
	if p.past.diverted() {
		p.live.config.Notify("the past is read-only: your changes to it are dropped")
	}
	p.past.endDiversion()
	known := p.Threads()
	j, err := p.newJourney()
	if err == nil && !p.inPast {
		p.live.resume(actions)
		return
	}
	if err != nil {
		p.stops = append(p.stops, inferior.Stop{Reason: inferior.HistoryEnd, TID: p.Current(), Message: err.Error()})
		return
	}
	// A thread that is yet to be born runs unless the client has picked out some to run.
	everyone := len(actions) >= len(known)
	j.stops = func(tid ptrace.TID) bool {
		_, named := actions[tid]
		return named || everyone
	}
	p.past.reach, p.moved = 0, true
	p.embark(func() {
		var stop *inferior.Stop
		if err = j.Seek(j.origin); err == nil {
			stop, err = j.forward(actions)
		}
		if p.playback != nil && stop == nil && err == nil {
			stop = p.stopAtEnd(j)
		}
		if p.conclude(j, stop, err, false); stop == nil && err == nil {
			p.live.resume(p.carryOver(actions, everyone))
		}
	})
}

// carryOver turns actions for the past into those for the present. Signals named there were the past's.
func (p *Process) carryOver(actions map[ptrace.TID]inferior.Action, everyone bool) map[ptrace.TID]inferior.Action {
	live := maps.Clone(actions)
	everyone = everyone || !slices.ContainsFunc(p.live.order, func(t *liveThread) bool { _, named := actions[t.TID]; return named })
	for _, t := range p.live.order {
		if action, named := actions[t.TID]; named || everyone {
			action.Signal = 0
			live[t.TID] = action
		}
	}
	return live
}

func (p *Process) call(tid ptrace.TID, action inferior.Action) {
	j := &journey{past: &p.past, live: p.live, points: &p.points}
	p.embark(func() {
		stop, err := j.call(tid, action)
		if errors.Is(err, errInterrupted) {
			return
		}
		if err != nil {
			stop = &inferior.Stop{Reason: inferior.HistoryEnd, TID: tid, Message: err.Error()}
		}
		p.stops = append(p.stops, *stop)
	})
}

// stateBefore returns the running thread's state one instruction before the present, at.
func (p *Process) stateBefore(at recorder.Position) (codecache.Guest, error) {
	defer p.past.dropReplay()
	p.past.reach = 0
	if _, err := (&journey{past: &p.past, live: p.live}).retrace(at); err != nil {
		return codecache.Guest{}, err
	}
	return p.past.replay.Guest, nil
}

// Position returns where the user is.
func (p *Process) Position() recorder.Position {
	if p.inPast {
		return p.past.replay.Position()
	}
	return p.live.Position()
}

// Extent describes the history.
func (p *Process) Extent() recorder.Extent {
	h := p.past.history
	return recorder.Extent{
		Begin: h.Begin(), Present: p.live.Position(), Checkpoints: len(h.Checkpoints),
		Bytes: h.size(), LogBytes: h.logSize(), Bound: h.Bound,
	}
}

// GoTo moves to the first position at or after goal. The process must be paused.
func (p *Process) GoTo(goal recorder.Position) error {
	err := p.guarded(func() error { return p.goTo(goal) })
	if errors.As(err, new(breakdown)) {
		p.recoverPlayback(err)
		p.stops = nil
	}
	return err
}

func (p *Process) goTo(goal recorder.Position) error {
	p.past.endDiversion()
	present := p.live.Position()
	j, err := p.newJourney()
	switch {
	case err != nil:
		return err
	case goal.Tick < j.history.Begin().Tick || present.Tick < goal.Tick:
		return fmt.Errorf("%v is outside the history, which runs from %v to %v", goal, j.history.Begin(), present)
	case !goal.Before(present) && p.playback != nil:
		goal = present
	case !goal.Before(present):
		if p.inPast {
			p.enterPresent(nil)
		}
		return nil
	}
	p.leavePresent()
	p.past.reach = 0
	if err = j.Seek(goal); err != nil {
		p.inPast, _ = j.retreat(err, true)
	}
	if !p.inPast || p.past.replay.Position() == p.live.Position() {
		p.enterPresent(nil)
	}
	return err
}

// Time returns when the last event before the user's position happened, and the first
// after it; at the present, when the program stopped.
func (p *Process) Time() (last, next clock.Time) {
	l, w := p.live, p.shown()
	nextTSC := l.stoppedAt
	_ = p.guarded(func() error { // the next move reports a file that cannot be read
		if event := p.past.history.event(w.Cursor); event != nil {
			nextTSC = event.Header().TSC
		}
		return nil
	})
	if !p.inPast {
		return l.timeOf(nextTSC), l.timeOf(nextTSC)
	}
	return l.timeOf(w.TSC), l.timeOf(nextTSC)
}

// PositionAt returns the position of the first event that ended at or after t, and so of the
// system call that was then under way; or else the present.
func (p *Process) PositionAt(t clock.Time) recorder.Position {
	return p.firstEvent(t, eventlog.Kind.Executes)
}

func (p *Process) firstEvent(t clock.Time, wanted func(eventlog.Kind) bool) recorder.Position {
	at := p.live.Position()
	_ = p.guarded(func() error { at = p.searchEvents(t, wanted); return nil }) // as in Time
	return at
}

func (p *Process) searchEvents(t clock.Time, wanted func(eventlog.Kind) bool) recorder.Position {
	l := p.live
	cursor := l.history.Checkpoints[0].Cursor
	for _, c := range l.history.Checkpoints {
		if !c.Temporary && l.timeOf(c.TSC) < t {
			cursor = c.Cursor
		}
	}
	for event := p.past.history.event(cursor); event != nil; event = p.past.history.event(cursor) {
		if wanted(event.Header().Kind) && l.timeOf(event.Header().TSC) >= t {
			return event.Header().Position()
		}
		cursor = cursor.After(event)
	}
	return l.Position()
}
