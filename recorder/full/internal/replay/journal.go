//go:build amd64

package replay

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// Events implements recorder.Journal. It reads the log, and replays only as far as visit asks for a State.
// The files of a live history must have been checked.
func Events(source Source, from recorder.Tick, visit func(*recorder.Event) bool) error {
	if err := source.Replayable(); err != nil {
		return err
	}
	h := source.History()
	start := h.Checkpoints[0]
	if from > 0 {
		start = h.Checkpoints.AtOrBefore(recorder.Position{Tick: from})
	}
	j := &journal{
		source: source, times: source.Clock(), state: lazyState{seeker: newSeeker(source)}, from: from, visit: visit,
		cursor: start.Cursor, current: start.Current, ran: map[ptrace.TID]clock.TSC{}, began: h.Checkpoints[0].TSC,
	}
	defer j.state.dropSession()
	j.gap, j.hasGap = h.GapAfter(start.Position())
	if from == 0 && !visit(j.begin(recorder.HistoryBegin, start.Position(), start.TSC)) {
		return j.state.failure
	}
	err := j.run()
	return errors.Join(err, j.state.failure)
}

// journal is one pass over a log.
type journal struct {
	source Source
	times  Clock
	state  lazyState
	from   recorder.Tick
	visit  func(*recorder.Event) bool
	event  recorder.Event

	cursor  eventlog.Cursor
	records []byte // from the cursor on
	current ptrace.TID
	// ran has when each thread last ended an event of its own. For any other, that was no earlier than began.
	ran   map[ptrace.TID]clock.TSC
	began clock.TSC
	// gap is the next one.
	gap    history.Gap
	hasGap bool
	// toldAt is the cursor after the last entry to a handler whose interrupted call has been told of.
	toldAt eventlog.Cursor
}

func (j *journal) run() (err error) {
	for end := j.source.End().Position; ; {
		if len(j.records) == 0 {
			if j.records, err = j.source.Records(j.cursor); err != nil {
				return err
			}
		}
		var record eventlog.Record
		at := end
		if len(j.records) > 0 {
			record = eventlog.First(j.records)
			at = earlier(record.Header().Position(), end)
		}
		switch {
		case j.hasGap && !at.Before(j.gap.End):
			if !j.skipGap() {
				return nil
			}
		case at == end:
			j.tell(j.begin(recorder.HistoryEnd, end, j.times.StoppedAt()))
			return nil
		case !j.take(record):
			return nil
		}
	}
}

// skipGap reports whether to go on.
func (j *journal) skipGap() bool {
	h := j.source.History()
	next := h.Checkpoints.FirstAfter(j.gap.End)
	if !j.tell(j.begin(recorder.HistoryGap, j.gap.End, max(j.began, j.ran[j.current]))) || next == len(h.Checkpoints) {
		return false
	}
	c := h.Checkpoints[next]
	j.cursor, j.records, j.current = c.Cursor, nil, c.Current
	j.gap, j.hasGap = h.GapAfter(c.Position())
	return true
}

// take passes a record, and reports whether to go on.
func (j *journal) take(record eventlog.Record) bool {
	header, goOn := record.Header(), true
	switch {
	case header.Tick < j.from:
	case header.Kind == eventlog.Syscall:
		e := j.begin(recorder.SystemCall, header.Position(), header.TSC)
		if !describeCall(j.source, e, record) {
			learnCall(e)
		}
		goOn = j.tell(e)
	case header.Kind == eventlog.SignalSeen:
		goOn = j.tellInterrupted(header) && j.tellSignal(record)
	}
	if header.Kind.Executes() {
		j.ran[j.current] = header.TSC
	}
	for effect := range record.Effects() {
		switch tid := ptrace.TID(effect.Addr); effect.Tag {
		case eventlog.NewThread:
			j.ran[tid] = header.TSC
		case eventlog.RunThread:
			j.current = tid
		case eventlog.ThreadExit:
			delete(j.ran, tid)
		}
	}
	j.cursor, j.records = j.cursor.After(record), j.records[len(record):]
	return goOn
}

// begin reuses the one event.
func (j *journal) begin(kind recorder.EventKind, at recorder.Position, tsc clock.TSC) *recorder.Event {
	j.state.at = at
	j.event = recorder.Event{
		Kind: kind, Position: at, TID: j.current, State: &j.state, Outputs: j.event.Outputs[:0],
		Time: j.times.TimeOf(tsc), Since: j.times.TimeOf(max(j.began, j.ran[j.current])),
	}
	return &j.event
}

func (j *journal) tell(e *recorder.Event) bool { return e.Tick < j.from || j.visit(e) }

func (j *journal) tellSignal(record eventlog.Record) bool {
	e := j.begin(recorder.SignalArrival, record.Header().Position(), record.Header().TSC)
	for effect := range record.Effects() {
		if effect.Tag == eventlog.Signal {
			e.TID, e.Signal = ptrace.TID(effect.Addr), ptrace.Siginfo(effect.Data)
		}
	}
	return j.tell(e)
}

// tellInterrupted tells of the call, if any, that a signal ends. The log has no event for that, and its result is in the handler's frame.
func (j *journal) tellInterrupted(signal *eventlog.Header) bool {
	cursor := j.cursor
	for j.toldAt <= cursor {
		record, _ := EventAt(j.source, cursor) // the error comes again, in its turn
		if record == nil || record.Header().PC != signal.PC || record.Header().Kind.Executes() || record.Header().Kind == eventlog.Switch {
			break
		}
		cursor = cursor.After(record)
		if record.Header().Kind != eventlog.Delivery {
			continue
		}
		j.toldAt = cursor
		result, ended := resultInFrame(record)
		if !ended {
			break
		}
		e := j.begin(recorder.SystemCall, signal.Position(), signal.TSC)
		e.Result = result
		learnCall(e)
		j.ran[j.current] = signal.TSC
		return j.tell(e)
	}
	return true
}

// resultInFrame reports whether a handler will return to after the system call at which it was entered.
func resultInFrame(delivery eventlog.Record) (result uint64, ended bool) {
	const raxAt, ripAt = 152, 176 // in struct rt_sigframe
	for effect := range delivery.Effects() {
		if effect.Tag == eventlog.Memory && len(effect.Data) >= ripAt+8 {
			resumesAt := arch.Addr(binary.LittleEndian.Uint64(effect.Data[ripAt:]))
			return binary.LittleEndian.Uint64(effect.Data[raxAt:]), resumesAt == delivery.Header().PC+arch.SyscallLen
		}
	}
	return 0, false
}

// describeCall adds what the log has of a call, and reports whether its arguments are among that.
func describeCall(source Source, e *recorder.Event, record eventlog.Record) bool {
	const onlyI386 = math.MaxUint16 // the number of a call by int $0x80 that is like no 64-bit one
	header := record.Header()
	e.Number, e.Args, e.Result = uint64(header.Number), header.Args, header.Result
	for effect := range record.Effects() {
		switch effect.Tag {
		case eventlog.Memory:
			e.Outputs = append(e.Outputs, recorder.Output{Addr: effect.Addr, Data: effect.Data})
		case eventlog.Input:
			if effect.Addr < arch.Addr(len(e.Inputs)) {
				e.Inputs[effect.Addr] = effect.Data
			}
		case eventlog.Descriptor:
			if file, err := tracefile.DecodeDescriptor(effect.Data); err == nil {
				e.Files = append(e.Files, file)
			}
		case eventlog.NewThread:
			e.NewThread = ptrace.TID(effect.Addr)
		}
	}
	if file := source.File(); header.Number == onlyI386 || file != nil && file.part.recording.Version() == 1 {
		return false
	}
	e.ABI = syscalls.AMD64
	return true
}

// learnCall takes a call's number and arguments from the registers before it.
func learnCall(e *recorder.Event) {
	threads, err := e.State.Threads()
	if err != nil {
		return
	}
	regs := threads[e.TID]
	e.ABI, e.Number, e.Args = recorder.CallAt(e.State, &regs)
}

// lazyState is a position that is replayed to only if it is asked about. Positions come in order. It implements recorder.State.
type lazyState struct {
	*seeker
	at recorder.Position
	// failure ends all replay.
	failure error
}

func (l *lazyState) reach() error {
	if l.failure != nil || l.session.usable() && l.session.Position() == l.at {
		return l.failure
	}
	l.failure = l.source.File().contain(func() error {
		if err := l.startBefore(l.at); err != nil {
			return err
		}
		for l.session.Position().Before(l.at) {
			l.source.File().feedWatchdog()
			if _, err := l.session.move(l.at, nil); err != nil {
				return err
			}
		}
		if l.session.Position() != l.at {
			return l.session.diverged("it never stands at %v", l.at)
		}
		return l.checkHere()
	})
	return l.failure
}

func (l *lazyState) Read(addr arch.Addr, buffer []byte) (int, error) {
	if err := l.reach(); err != nil {
		return 0, err
	}
	return sessionState{l.session}.Read(addr, buffer)
}

func (l *lazyState) Threads() (map[ptrace.TID]arch.Registers, error) {
	if err := l.reach(); err != nil {
		return nil, err
	}
	return sessionState{l.session}.Threads()
}

// sessionState is where a session stands, as a recorder.State.
type sessionState struct{ session *Session }

func (s sessionState) Read(addr arch.Addr, buffer []byte) (int, error) {
	return s.session.readMemory(addr, buffer)
}

func (s sessionState) Threads() (map[ptrace.TID]arch.Registers, error) {
	threads := map[ptrace.TID]arch.Registers{}
	for _, tid := range s.session.ThreadIDs() {
		threads[tid], _ = s.session.ThreadRegisters(tid) // it exists
	}
	return threads, nil
}
