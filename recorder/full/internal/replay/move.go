//go:build amd64

package replay

import (
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// moveTicks bounds one move to some milliseconds, so that a long replay can be interrupted.
const moveTicks = 1 << 22

// move goes some way towards goal, and no further than the first position at or after it.
// It stops before a breakpoint, unless it stands at one, and after a watched access.
// Calls for which stopsAtCall holds, unless that is nil, are moves of their own.
func (s *Session) move(goal recorder.Position, stopsAtCall func(eventlog.Record) bool) (access *cpu.Access, err error) {
	err = s.checking(goal, func(goal recorder.Position) (err error) {
		access, err = s.moveUnchecked(goal, stopsAtCall)
		return err
	})
	return access, err
}

func (s *Session) moveUnchecked(goal recorder.Position, stopsAtCall func(eventlog.Record) bool) (*cpu.Access, error) {
	s.undoLog = s.undoLog[:0]
	event, err := s.due()
	if err != nil {
		return nil, err
	}
	if event != nil {
		return s.applyEvent(event)
	}
	next, err := s.plan(goal, stopsAtCall)
	if err != nil {
		return nil, err
	}
	at, limit := s.Position(), next.target.Tick
	var stopsAt []arch.Addr
	switch {
	case at.Tick == next.target.Tick && at.PC == next.target.PC: // the target is inside this rep instruction
		return s.execute(next.target.Repeats - at.Repeats)
	case s.needsStub || at.Repeats > 0 || s.Points.Breaks(at.PC):
		return s.execute(math.MaxUint64)
	case next.exits:
	case at.Tick < limit: // a breakpoint at the target's pc could be hit in every tick before
		limit--
	default:
		stopsAt = []arch.Addr{next.target.PC}
	}
	s.Cache.Slots.Use(codecache.NoSlot, false, nil)
	s.Cache.Calls.Start(codecache.CallsReplayed, next.records)
	outcome, err := s.Run(min(limit, at.Tick+moveTicks), stopsAt...)
	s.PassSamples(s.Current, true)
	if replayed, tsc := s.Cache.Calls.Take(); len(replayed) > 0 {
		s.Cursor, s.TSC = s.Cursor.After(replayed), tsc
		s.NoteObserved(replayed)
	}
	s.needsStub = outcome.Exit == codecache.NeedsStub || outcome.Exit == codecache.OutOfTicks || outcome.Call != nil
	s.Task.Signals = nil
	return outcome.Access, err
}

// plan is how far translated code can go by itself.
type plan struct {
	records []byte // that it replays on the way
	target  recorder.Position
	exits   bool // it stops at the target unasked
}

func (s *Session) plan(goal recorder.Position, stopsAtCall func(eventlog.Record) bool) (plan, error) {
	room := codecache.MaxLoad
	if s.Points != noPoints { // it may well stop soon
		room /= 16
	}
	run, err := s.source.Records(s.Cursor)
	if err != nil {
		return plan{}, err
	}
	size := 0
	for size < len(run) {
		event := eventlog.First(run[size:])
		if size+len(event) > room || !s.replaysUnseen(event, goal, stopsAtCall) {
			break
		}
		size += len(event)
	}
	next, err := EventAt(s.source, s.Cursor.After(run[:size]))
	if next == nil || goal.Before(next.Header().Position()) {
		return plan{run[:size], goal, false}, err
	}
	return plan{run[:size], next.Header().Position(), next.Header().Flags&eventlog.AtExit != 0}, nil
}

// replaysUnseen reports whether translated code can replay an event, and nobody wants to stop at it.
func (s *Session) replaysUnseen(event eventlog.Record, goal recorder.Position, stopsAtCall func(eventlog.Record) bool) bool {
	header := event.Header()
	if header.Flags&eventlog.Simple == 0 || header.Tick >= goal.Tick ||
		stopsAtCall != nil && header.Kind == eventlog.Syscall && stopsAtCall(event) {
		return false
	}
	if header.IsLoad() && !s.readyForLoad(event) {
		return false
	}
	if s.Points.Watching() {
		for effect := range event.Effects() {
			if effect.Tag == eventlog.Memory && s.Points.Watches(effect.Range()) {
				return false
			}
		}
	}
	return true
}

// readyForLoad makes translated code apply a load's event, and reports whether it can.
func (s *Session) readyForLoad(event eventlog.Record) bool {
	pc := event.Header().PC
	if s.executed != nil || s.Points.Breaks(pc) {
		return false
	}
	for effect := range event.Effects() {
		if effect.Tag == eventlog.Memory && s.Space.Any(effect.Range(), func(m space.Mapping) bool { return !m.Writable() }) {
			return false
		}
	}
	s.Cache.Loads.AddSite(pc)
	return true
}

// execute runs the instruction at the pc, for which the log has no event: at most repeats iterations of it.
func (s *Session) execute(repeats uint64) (*cpu.Access, error) {
	inst := s.Fetch()
	if inst.Class != codecache.Ordinary && inst.Class != codecache.InPlace {
		return nil, s.diverged("it reached an instruction whose outcome is not in the log")
	}
	s.needsStub = false
	for { // a signal from outside means nothing to a replay
		s.Task.Signals = nil
		stepped, err := s.Repeat(&inst, repeats)
		if stepped.Ran && s.executed != nil {
			s.executed(&inst)
		}
		if err != nil || stepped.Ran {
			return stepped.Access, err
		}
		if n := len(s.Task.Signals); n > 0 && s.Task.Signals[n-1].IsFault() {
			if inst.Class == codecache.Ordinary && inst.Ticks() && !inst.Flow.Direct() {
				return nil, s.branchNowhere()
			}
			return nil, s.diverged("it got %s", history.SignalName(s.Task.Signals[n-1].Signal()))
		}
	}
}

// branchNowhere runs an indirect branch to a non-canonical address, as a smashed stack leads to.
// In place that faults, but translated code gets to the address, as it did when it was recorded.
func (s *Session) branchNowhere() error {
	points, tick := s.Points, s.Guest.Tick
	defer func() { s.Points, s.Task.Signals = points, nil }()
	s.Points = noPoints
	if _, err := s.Run(tick + 1); err != nil || s.Guest.Tick > tick {
		return err
	}
	return s.diverged("it cannot take the branch")
}
