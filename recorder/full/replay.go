package full

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// replay is a clone that runs the program again from a checkpoint, with every input from
// the log. All of the program's threads take turns on its one kernel thread.
type replay struct {
	history.Machine
	mapper
	onDisk    []*space.File
	needsStub bool // for the instruction at the pc
	trail     []footprint
	// executed, unless nil, hears of each instruction that execute runs.
	executed func(*codecache.Instruction)
}

// noPoints is for running where nothing is to stop us.
var noPoints = new(cpu.Points)

// newReplay starts a replay at a checkpoint, with a spare cache unless that is nil.
func (h *source) newReplay(c *history.Checkpoint, spare *codecache.Cache) (*replay, error) {
	m, onDisk, err := h.restore(c)
	if err == nil && spare != nil {
		if err = m.moveTo(spare); err != nil {
			m.discard()
		}
	}
	if err != nil {
		return nil, err
	}
	return m.replayAt(c.State, c.Mappings, onDisk)
}

func (m mapper) replayAt(at history.State, mappings *space.Space, onDisk []*space.File) (*replay, error) {
	r := &replay{mapper: m, onDisk: onDisk}
	r.Context = at.Context
	r.CPU = cpu.CPU{Cache: m.cache, Memory: m.memory, Space: mappings.Clone(), Task: &m.clone.Task, Guest: at.Guest, Points: noPoints, Replays: true}
	current, err := r.Thread(r.Current)
	if err == nil {
		err = r.Task.TID.SetXState(current.Vectors.XState)
	}
	if err != nil {
		m.discard()
		return nil, err
	}
	return r, nil
}

// wholeMoment is the present moment with the current thread's vector registers in it.
func (r *replay) wholeMoment() (history.State, error) {
	at := r.Snapshot()
	state, err := r.Task.TID.XState()
	at.EditThread(r.Current, func(s *history.Thread) { s.Vectors = &history.Vectors{XState: state} })
	return at, err
}

// divergence is replay's finding that it no longer does what the program did.
type divergence struct {
	at   recorder.Position
	what string
	// suspects are the likely causes.
	suspects string
}

func (d divergence) Error() string {
	return fmt.Sprintf("replay differs from the recorded run at %v (%s), so that part of the past cannot be shown; %s", d.at, d.what, d.suspects)
}

func (r *replay) diverged(format string, args ...any) error {
	suspects := "something that the recorder does not see may have changed the program's memory"
	if r.stored != nil {
		suspects = cmp.Or(r.stored.processorDifference(), suspects)
	}
	return divergence{r.Position(), fmt.Sprintf(format, args...), suspects}
}

// due returns the event at the present position, or nil.
func (r *replay) due() (eventlog.Record, error) {
	event := r.event(r.Cursor)
	if event == nil {
		return nil, nil
	}
	switch at := event.Header().Position(); at.Compare(r.Position()) {
	case -1:
		return nil, r.diverged("it missed the event at %v", at)
	case 1:
		return nil, nil
	}
	return event, nil
}

// moveTicks bounds one move to some milliseconds, so that a long replay can be interrupted.
const moveTicks = 1 << 22

// move goes some way towards goal, and no further than the first position at or after it.
// It stops before a breakpoint, unless it stands at one, and after a watched access.
// Calls for which stopsAtCall holds are moves of their own.
func (r *replay) move(goal recorder.Position, stopsAtCall func(uint64) bool) (*cpu.Access, error) {
	r.trail = r.trail[:0]
	event, err := r.due()
	if err != nil {
		return nil, err
	}
	if event != nil {
		return r.applyEvent(event)
	}
	at := r.Position()
	records, target, exits := r.plan(goal, stopsAtCall)
	if within := at.Tick == target.Tick && at.PC == target.PC; within || r.needsStub || at.Repeats > 0 || r.Points.Breaks(at.PC) {
		if within {
			return r.execute(target.Repeats - at.Repeats)
		}
		return r.execute(math.MaxUint64)
	}
	limit, stopsAt := target.Tick, []arch.Addr(nil)
	switch {
	case exits:
	case at.Tick < target.Tick:
		limit--
	default:
		stopsAt = []arch.Addr{target.PC}
	}
	r.Cache.Slots.Use(codecache.NoSlot, false)
	r.Cache.Calls.Start(codecache.CallsReplayed, records)
	outcome, err := r.Run(min(limit, at.Tick+moveTicks), stopsAt...)
	r.PassSamples(r.Current, true)
	if replayed, tsc := r.Cache.Calls.Take(); len(replayed) > 0 {
		r.Cursor, r.TSC = r.Cursor.After(replayed), tsc
	}
	r.needsStub = outcome.Exit == codecache.NeedsStub || outcome.Exit == codecache.OutOfTicks || outcome.Call != nil
	r.Task.Signals = nil
	return outcome.Access, err
}

// plan returns the records that translated code can replay by itself on the way to goal,
// and the position at which it has to stop; and whether it does so by itself.
func (r *replay) plan(goal recorder.Position, stopsAtCall func(uint64) bool) (records []byte, target recorder.Position, exits bool) {
	room := codecache.MaxLoad
	if r.Points != noPoints { // it may well stop soon
		room /= 16
	}
	run, size := r.Log.From(r.Cursor), 0
	for size < len(run) {
		next := eventlog.First(run[size:])
		if size+len(next) > room || !r.replaysUnseen(next, goal, stopsAtCall) {
			break
		}
		size += len(next)
	}
	if next := r.event(r.Cursor.After(run[:size])); next != nil && !goal.Before(next.Header().Position()) {
		return run[:size], next.Header().Position(), next.Header().Flags&eventlog.AtExit != 0
	}
	return run[:size], goal, false
}

func (r *replay) replaysUnseen(event eventlog.Record, goal recorder.Position, stopsAtCall func(uint64) bool) bool {
	header := event.Header()
	if header.Flags&eventlog.Simple == 0 || header.Tick >= goal.Tick ||
		stopsAtCall != nil && header.Kind == eventlog.Syscall && stopsAtCall(uint64(header.Number)) {
		return false
	}
	if r.Points.Watching() {
		for effect := range event.Effects() {
			if r.Points.Watches(effect.Range()) {
				return false
			}
		}
	}
	return true
}

// execute runs the instruction at the pc, for which the log has no event.
func (r *replay) execute(repeats uint64) (*cpu.Access, error) {
	inst := r.Fetch()
	if inst.Class != codecache.Ordinary && inst.Class != codecache.InPlace {
		return nil, r.diverged("it reached an instruction whose outcome is not in the log")
	}
	for r.needsStub = false; ; {
		r.Task.Signals = nil
		stepped, err := r.Repeat(&inst, repeats)
		if stepped.Ran && r.executed != nil {
			r.executed(&inst)
		}
		if err != nil || stepped.Ran {
			return stepped.Access, err
		}
		if n := len(r.Task.Signals); n > 0 && r.Task.Signals[n-1].IsFault() {
			if inst.Class == codecache.Ordinary && inst.Ticks() && !inst.Flow.Direct() {
				return r.branchNowhere()
			}
			return nil, r.diverged("it got %s", history.SignalName(r.Task.Signals[n-1].Signal()))
		}
	}
}

// branchNowhere runs an indirect branch to a non-canonical address, as a smashed stack leads to.
// In place that faults, but translated code gets to the address: see live.takeBackBranch.
func (r *replay) branchNowhere() (*cpu.Access, error) {
	points, tick := r.Points, r.Guest.Tick
	defer func() { r.Points, r.Task.Signals = points, nil }()
	r.Points = noPoints
	if _, err := r.Run(tick + 1); err != nil || r.Guest.Tick > tick {
		return nil, err
	}
	return nil, r.diverged("it cannot take the branch")
}

// applyEvent does what the log says happened at the present position.
func (r *replay) applyEvent(event eventlog.Record) (*cpu.Access, error) {
	header := event.Header()
	if eventlog.Checksum(&r.Guest.Regs) != header.Check {
		return nil, r.diverged("its registers are different")
	}
	var watched cpu.Watched
	for effect := range event.Effects() {
		switch effect.Tag {
		case eventlog.Memory:
			watched = append(watched, r.Remember(effect.Range())...)
		case eventlog.Mapping:
			watched = append(watched, r.Remember(eventlog.Value[space.Change](effect.Data).Range)...)
		}
	}
	if header.Kind == eventlog.Delivery {
		r.NoteDelivery(false)
	}
	codecache.FinishCall(&r.Guest.Regs, header)
	for effect := range event.Effects() {
		if err := effectAppliers[effect.Tag](r, effect); err != nil {
			return nil, fmt.Errorf("replay the event at %v: %w", header.Position(), err)
		}
	}
	r.Guest.Tick++
	r.Cursor, r.TSC, r.needsStub = r.Cursor.After(event), header.TSC, false
	return r.Changed(watched), nil
}

var effectAppliers = [...]func(*replay, eventlog.Effect) error{
	eventlog.Memory: func(r *replay, e eventlog.Effect) error {
		r.NoteWrite(e.Range(), r.NextVersion())
		return r.Memory.Write(e.Addr, e.Data)
	},
	eventlog.Registers: func(r *replay, e eventlog.Effect) error {
		r.SetThreadRegisters(ptrace.TID(e.Addr), eventlog.Value[arch.Registers](e.Data))
		return nil
	},
	eventlog.XState: func(r *replay, e eventlog.Effect) error {
		return r.setXState(ptrace.TID(e.Addr), r.ownXState(e.Data))
	},
	eventlog.Signal: func(r *replay, e eventlog.Effect) error {
		r.NoteSignal(ptrace.TID(e.Addr), ptrace.Siginfo(e.Data))
		return nil
	},
	eventlog.Mapping: func(r *replay, e eventlog.Effect) error {
		return r.remap(eventlog.Value[space.Change](e.Data), r.NextVersion())
	},
	eventlog.NewThread: func(r *replay, e eventlog.Effect) error {
		r.AddThread(ptrace.TID(e.Addr))
		return nil
	},
	eventlog.RunThread: func(r *replay, e eventlog.Effect) error { return r.switchTo(ptrace.TID(e.Addr)) },
	eventlog.ThreadExit: func(r *replay, e eventlog.Effect) error {
		r.RemoveThread(ptrace.TID(e.Addr))
		return nil
	},
}

func (r *replay) remap(change space.Change, version space.Version) error {
	err := r.apply(change, r.Space)
	r.ChangeMappings(change, version)
	return err
}

func (r *replay) switchTo(tid ptrace.TID) error {
	state, err := r.Task.TID.XState()
	if err != nil {
		return err
	}
	next, err := r.MakeCurrent(tid, &history.Vectors{XState: state})
	if err != nil {
		return err
	}
	return r.Task.TID.SetXState(next.Vectors.XState)
}

func (r *replay) setXState(tid ptrace.TID, state arch.XState) error {
	if tid == r.Current {
		return r.Task.TID.SetXState(state)
	}
	r.EditThread(tid, func(s *history.Thread) { s.Vectors = &history.Vectors{XState: state} })
	return nil
}

func (r *replay) xstate(tid ptrace.TID) (arch.XState, error) {
	s, err := r.Thread(tid)
	switch {
	case err != nil:
		return nil, err
	case tid == r.Current:
		return r.Task.TID.XState()
	case s.Vectors == nil:
		return nil, fmt.Errorf("the history lacks the vector registers of thread %d", tid)
	}
	return append(arch.XState(nil), s.Vectors.XState...), nil
}

var errNotKept = errors.New("the past contents of this memory, which is shared, are not kept")

// readMemory stops short of memory whose past is not known.
func (r *replay) readMemory(addr arch.Addr, buffer []byte) (int, error) {
	for m := range r.Space.Within(arch.Span(addr, uint64(len(buffer)))) {
		if m.Has(space.Unknown) {
			n, _ := r.Memory.Read(addr, buffer[:m.Start-addr])
			return n, errNotKept
		}
	}
	return r.Memory.Read(addr, buffer)
}
