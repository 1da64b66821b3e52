//go:build amd64

package replay

import (
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// scanner runs a session forwards with the user's breakpoints and watchpoints in effect, and
// tells where they would stop it. It implements recorder.Replayer.
type scanner struct {
	*seeker
	client *Client
	calls  history.InferiorCalls
	// origin is where the user was, and end where the history ends.
	origin recorder.Position
	end    tracefile.Mark
	// stops says whose hits count.
	stops func(ptrace.TID) bool
	// witness is nil but in a move forwards that has one.
	witness *witness
	// loaded, unless nil, is the mappings at the origin, whose libraries the client knows.
	loaded *space.Space
}

func (c *scanner) stopsAtCall(call eventlog.Record) bool {
	return c.client.catches(uint64(call.Header().Number)) || c.witness.wants(call)
}

func (c *scanner) stop(reason inferior.Reason) *inferior.Stop {
	return &inferior.Stop{Reason: reason, TID: c.session.Current}
}

// inCall reports whether the current thread is inside a function that the debugger called.
func (c *scanner) inCall() bool {
	_, inside := c.calls.Around(c.session.Current, c.session.Position())
	return inside
}

// signalHere returns the stop for a signal that the current thread has just seen, or nil.
func (c *scanner) signalHere(stepping bool) *inferior.Stop {
	s := c.session
	t, err := s.Thread(s.Current)
	if err != nil || t.SignalAt != s.Position() || !stepping && c.client.Settings.PassSignals.Has(t.Signal.Signal()) {
		return nil
	}
	return &inferior.Stop{Reason: inferior.Signalled, TID: t.ID, Signal: t.Signal.Signal()}
}

// hitHere returns the stop that belongs to the session's position, or nil. Next is the event
// that is due there, and breaks says whether a breakpoint there counts.
//
// Events can come between a thread's arriving at a breakpoint and its running the instruction
// there. To pass a breakpoint gdb lifts it for one step, in which no other thread must run unseen:
// so a hit is at the arrival when going backwards, and just before the instruction when going forwards.
func (c *scanner) hitHere(next eventlog.Record, breaks bool) *inferior.Stop {
	s := c.session
	if c.inCall() {
		return nil
	}
	if stop := c.signalHere(false); stop != nil {
		return stop
	}
	if s.Guest.Repeats > 0 || s.Position() == c.end.Position {
		return nil
	}
	if pc := s.Guest.Regs.PC(); breaks && c.client.Points.Breaks(pc) {
		if stop := c.client.Points.Hit(s.Current, pc, true); stop != nil {
			return stop
		}
	}
	return c.caught(next, inferior.SyscallEntry)
}

// caught returns the stop for an event, if that is a system call that the user catches.
func (c *scanner) caught(event eventlog.Record, reason inferior.Reason) *inferior.Stop {
	if event == nil || event.Header().Kind != eventlog.Syscall || !c.client.catches(uint64(event.Header().Number)) {
		return nil
	}
	return &inferior.Stop{Reason: reason, TID: c.session.Current, Syscall: int(event.Header().Number)}
}

// advance makes one move towards end, where next is the event that is due. It returns a stop
// for what happened on the way, and the position at which that began.
func (c *scanner) advance(next eventlog.Record, end recorder.Position) (*inferior.Stop, recorder.Position, error) {
	s := c.session
	s.Points = &c.client.Points
	tid, returned := s.Current, c.caught(next, inferior.SyscallReturn)
	access, err := s.move(end, c.stopsAtCall)
	if access == nil {
		return returned, s.Position(), err
	}
	return access.Stop(tid), access.Before, err
}

// Scan implements recorder.Replayer.
func (c *scanner) Scan(end recorder.Position, effort int, found func(recorder.Position, inferior.Stop)) (recorder.Position, error) {
	s := c.session
	var loads libraryHits
	note := func(at recorder.Position, stop *inferior.Stop) {
		if stop != nil && c.stops(stop.TID) && at.Before(c.origin) && !loads.merge(c, at, stop) {
			found(at, *stop)
		}
	}
	for effort > 0 && s.Position().Before(end) {
		from, tid := s.Position(), s.Current
		event, err := s.due()
		if err != nil {
			return end, err
		}
		stop, at, err := c.advance(event, end)
		if err == nil {
			err = c.poll(true)
		}
		if err != nil {
			return end, err
		}
		note(at, stop)
		if pc := s.Guest.Regs.PC(); stop != nil || c.client.Points.Breaks(pc) && pc != c.client.Settings.LibraryBreakpoint {
			effort--
		}
		if s.Position() == from {
			continue
		}
		stop, err = c.hitOnArrival(tid, event)
		if err != nil {
			return end, err
		}
		note(s.Position(), stop)
	}
	return s.Position(), c.compare()
}

// hitOnArrival is hitHere for going backwards. Thread tid has just moved, by event unless that is nil.
func (c *scanner) hitOnArrival(tid ptrace.TID, event eventlog.Record) (*inferior.Stop, error) {
	s, points := c.session, &c.client.Points
	next, err := s.due()
	if err != nil {
		return nil, err
	}
	arrived := isStep(event) && s.Current == tid && points.Breaks(s.Guest.Regs.PC())
	if arrived {
		interrupted, err := s.handlerComesFirst()
		if err != nil {
			return nil, err
		}
		arrived = !interrupted
	}
	if arrived {
		arrived, err = c.leavesBeforeOrigin()
	}
	return c.hitHere(next, arrived), err
}

// leavesBeforeOrigin reports whether the current thread has left its pc by the origin. If not,
// its arrival here is the stop that the user is moving away from.
func (c *scanner) leavesBeforeOrigin() (bool, error) {
	s := c.session
	pc, tick, cursor := s.Guest.Regs.PC(), s.Guest.Tick, s.Cursor
	for tick < c.origin.Tick {
		if call, starts := c.calls.StartingAt(s.Current, tick); starts && !c.origin.Before(call.To) {
			tick = call.To.Tick
			continue
		}
		event, err := EventAt(c.source, cursor)
		if event == nil {
			return true, err
		}
		cursor = cursor.After(event)
		switch header := event.Header(); {
		case header.Tick < tick: // inside a call that has been passed over
		case header.Tick > tick, header.PC == pc && isStep(event):
			return true, nil
		default:
			tick++
		}
	}
	return c.origin.PC != pc || c.origin.Repeats != 0, nil
}

// compare checks the session's registers against the history's end or a checkpoint, if one stands at the same position.
func (c *scanner) compare() error {
	s := c.session
	at, sum := s.Position(), eventlog.Checksum(&s.Guest.Regs)
	checkpoint := c.source.History().Checkpoints.AtOrBefore(at)
	if c.end.Position == at && c.end.Check != sum || checkpoint.Position() == at && eventlog.Checksum(&checkpoint.Guest.Regs) != sum {
		return s.diverged("its registers are different")
	}
	return nil
}
