//go:build amd64

package pt

import (
	"cmp"
	"errors"
	"fmt"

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

// begin traces every thread, the oldest first since that gets the most room. One that
// cannot be traced has no history, but it is an error only if none can be.
func (t *tracing) begin() error {
	t.notes = notes{first: map[ptrace.TID]arch.Registers{}, born: map[ptrace.TID]uint64{}}
	t.source, t.broken = t.config.Open()
	if t.broken != nil {
		return t.broken
	}
	if source, ok := t.source.(codeKeeper); ok {
		source.readThrough(t.engine.ReadMemory)
	}
	threads := t.engine.Threads()
	var failures []error
	for _, tid := range threads {
		regs, err := t.engine.Registers(tid)
		if err := cmp.Or(err, t.source.Follow(tid)); err != nil {
			failures = append(failures, err)
			continue
		}
		t.notes.first[tid], t.current = regs, cmp.Or(t.current, tid)
	}
	if len(failures) == 0 {
		return nil
	}
	if len(failures) == len(threads) {
		t.broken = errors.Join(failures[0], t.source.Close())
		return t.broken
	}
	t.config.Notify(fmt.Sprintf("%d of %d threads will have no history: %v", len(failures), len(threads), failures[0]))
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
	return t.source.Snapshot()
}

// excerpt is Snapshot for about the newest reach of the trace, or more.
func (t *tracing) excerpt(reach uint64, proceed progress) (snapshot *Snapshot, err error) {
	if source, ok := t.source.(excerpter); ok && t.broken == nil {
		snapshot, err = source.excerpt(reach, proceed)
	} else {
		snapshot, err = t.Snapshot()
	}
	if err != nil {
		return nil, fmt.Errorf("there is no trace: %w", err)
	}
	return snapshot.excerpt(reach), nil
}

// keepCode is for when the process is about to run.
func (t *tracing) keepCode() {
	if source, ok := t.source.(codeKeeper); ok && t.broken == nil {
		source.keepCode()
	}
}

// write changes memory, and has the source keep any code there as it was and as it becomes.
func (t *tracing) write(addr arch.Addr, data []byte) error {
	t.keepCode()
	err := t.engine.WriteMemory(addr, data)
	if source, ok := t.source.(codeKeeper); ok && t.broken == nil {
		source.noteWrite(arch.Span(addr, uint64(len(data))))
	}
	return err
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
