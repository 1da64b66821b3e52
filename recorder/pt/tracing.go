package pt

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// tracing keeps a Source on every thread of the program that a process runs now.
type tracing struct {
	engine inferior.Process
	config Config
	source Source
	broken error // why there is no source
	notes  notes
	// current is the thread of the latest stop in the present.
	current ptrace.TID
}

// notes is what the debugger has seen and done, which no packet tells. Times are TSCs.
type notes struct {
	// first has the registers of the threads that were there when tracing began, and born the birth of others.
	first map[ptrace.TID]arch.Registers
	born  map[ptrace.TID]uint64
	edits []edit
}

// edit is a change by the user: to a thread's registers, or with no thread to memory.
type edit struct {
	tsc           uint64
	tid           ptrace.TID
	before, after arch.Registers
}

func (t *tracing) begin() error {
	t.notes = notes{first: map[ptrace.TID]arch.Registers{}, born: map[ptrace.TID]uint64{}}
	t.source, t.broken = t.config.Open()
	if t.broken != nil {
		return t.broken
	}
	for _, tid := range slices.Backward(t.engine.Threads()) {
		regs, err := t.engine.Registers(tid)
		if err := errors.Join(err, t.source.Follow(tid)); err != nil {
			t.broken = errors.Join(err, t.source.Close())
			return t.broken
		}
		t.notes.first[tid], t.current = regs, tid
	}
	return nil
}

func (t *tracing) end() error {
	if t.broken != nil {
		return nil
	}
	t.broken = errors.New("tracing has ended")
	return t.source.Close()
}

// Snapshot returns the packets so far. The process must be paused.
func (t *tracing) Snapshot() (*Snapshot, error) {
	if t.broken != nil {
		return nil, t.broken
	}
	snapshot, err := t.source.Snapshot()
	if err == nil && !snapshot.Software {
		completeCode(snapshot.Mappings, t.engine)
	}
	return snapshot, err
}

// FreezeOn lets a source that can do so end the trace by itself, the moment that a thread
// reaches the trigger. Freeze is to be called all the same.
func (t *tracing) FreezeOn(trigger recorder.Trigger) error {
	if source, ok := t.source.(selfFreezing); ok && t.broken == nil {
		return source.FreezeOn(trigger)
	}
	return nil
}

// Freeze ends the trace for what happened at a time just past. Keep then makes sure that it is kept.
func (t *tracing) Freeze(at clock.Time) error {
	if t.broken != nil {
		return t.broken
	}
	return t.source.Freeze(at)
}

// Keep copies a frozen trace out of the kernel's buffers. The process must be paused.
func (t *tracing) Keep() error {
	_, err := t.Snapshot()
	return err
}

// followBirth traces a new thread before the engine lets it run.
func (t *tracing) followBirth(parent ptrace.TID) {
	child, err := parent.EventTID()
	if err != nil { // the process is being killed
		return
	}
	t.notes.born[child] = uint64(clock.ReadTSC())
	delete(t.notes.first, child)
	if err := t.source.Follow(child); err != nil {
		t.config.Notify(fmt.Sprintf("thread %d will have no history: %v", child, err))
	}
}
