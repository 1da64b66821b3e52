package full

import (
	"encoding/binary"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// threadState is one of the program's threads. It is never changed in place, so that moments can share it.
type threadState struct {
	id ptrace.TID
	// These three are stale while the thread is current. The live process keeps no vectors here.
	regs    arch.Registers
	repeats uint64
	vectors *vectorState

	signal   ptrace.Siginfo // the last one seen
	signalAt recorder.Position
	lastRan  recorder.Position // where it last gave way to another, or zero

	interruptions []interruption // the latest last
}

// vectorState holds a thread's vector registers. Those of a thread that waits in a system
// call cannot be read, nor can they change, so they are filled in when it next stops.
type vectorState struct{ arch.XState }

// timeline is what a process's registers and memory leave out of a moment in its run.
type timeline struct {
	threads []*threadState // never changed in place
	current ptrace.TID
	cursor  eventlog.Cursor // of the next event
	tsc     clock.TSC       // of the last event
}

// moment is all of the program's state but for its memory.
type moment struct {
	timeline
	guest codecache.Guest
}

// world is a process that holds the program at some position: the live one, or a replay.
// Both change it by the same methods, so that they agree.
type world struct {
	cpu.CPU
	timeline
}

func (w *world) position() recorder.Position { return w.Guest.Position() }

// word reads eight bytes, of which any that cannot be read count as zero.
func (w *world) word(addr arch.Addr) uint64 {
	return binary.LittleEndian.Uint64(append(w.ReadSome(arch.Span(addr, 8)), make([]byte, 8)...))
}

func (w *world) moment() moment { return moment{w.timeline, w.Guest} }

func (t *timeline) indexOf(tid ptrace.TID) int {
	return slices.IndexFunc(t.threads, func(s *threadState) bool { return s.id == tid })
}

func (t *timeline) thread(tid ptrace.TID) (*threadState, error) {
	if i := t.indexOf(tid); i >= 0 {
		return t.threads[i], nil
	}
	return nil, fmt.Errorf("thread %d does not exist at this point of the run: %w", tid, unix.ESRCH)
}

func (t *timeline) threadIDs() []ptrace.TID {
	ids := make([]ptrace.TID, len(t.threads))
	for i, s := range t.threads {
		ids[i] = s.id
	}
	return ids
}

// edit replaces a thread, if it exists, with a changed copy.
func (t *timeline) edit(tid ptrace.TID, change func(*threadState)) {
	if i := t.indexOf(tid); i >= 0 {
		changed := *t.threads[i]
		change(&changed)
		t.threads = slices.Clone(t.threads)
		t.threads[i] = &changed
	}
}

func (t *timeline) addThread(tid ptrace.TID) {
	t.threads = append(slices.Clip(t.threads), &threadState{id: tid})
}

func (t *timeline) removeThread(tid ptrace.TID) {
	t.threads = slices.DeleteFunc(slices.Clone(t.threads), func(s *threadState) bool { return s.id == tid })
}

func (w *world) registers(tid ptrace.TID) (arch.Registers, error) {
	s, err := w.thread(tid)
	switch {
	case err != nil:
		return arch.Registers{}, err
	case tid == w.current:
		return w.Guest.Regs, nil
	}
	return s.regs, nil
}

func (w *world) setRegisters(tid ptrace.TID, regs arch.Registers) {
	if tid == w.current {
		w.Guest.Regs, w.Guest.Repeats = regs, 0
		return
	}
	w.edit(tid, func(s *threadState) { s.regs, s.repeats = regs, 0 })
}

// makeCurrent puts away the current thread, with its vectors, and takes
// out the general registers of another, which it returns.
func (w *world) makeCurrent(tid ptrace.TID, vectors *vectorState) (*threadState, error) {
	next, err := w.thread(tid)
	if err != nil {
		return nil, err
	}
	w.edit(w.current, func(s *threadState) {
		s.regs, s.repeats, s.vectors, s.lastRan = w.Guest.Regs, w.Guest.Repeats, vectors, w.position()
	})
	w.current, w.Guest.Regs, w.Guest.Repeats = tid, next.regs, next.repeats
	return next, nil
}

// noteSignal is the effect of a SignalSeen event at the present position.
func (w *world) noteSignal(tid ptrace.TID, info ptrace.Siginfo) {
	after := w.position()
	after.Tick++
	w.edit(tid, func(s *threadState) { s.signal, s.signalAt = info, after })
}

// nextVersion names the code as the event at the present position leaves it.
func (w *world) nextVersion() space.Version { return space.Version(w.Guest.Tick + 1) }

// changeMappings follows a change of the mappings, which makes the code version.
func (w *world) changeMappings(change space.Change, version space.Version) {
	w.ClaimCache()
	if w.Space.Apply(change, version) {
		w.Cache.Invalidate(change.Range)
		w.Cache.Invalidate(change.To)
	}
}

// holdsFixedCode reports whether r has code that translations do not verify.
func (w *world) holdsFixedCode(r arch.Range) bool {
	return w.Space.Any(r, func(m space.Mapping) bool {
		return m.Executable() && !m.Writable() && !m.Has(space.ExternallyWritable)
	})
}

// noteWrite follows a write from outside, which can be where the program cannot write, and so to code.
func (w *world) noteWrite(r arch.Range, version space.Version) {
	if w.readOnly(r) {
		w.changeMappings(flagChange(space.Flag, arch.Range{Start: r.Start.PageDown(), End: r.End.PageUp()}, space.Dirtyable), version)
	}
}

func (w *world) readOnly(r arch.Range) bool {
	return w.Space.Any(r, func(m space.Mapping) bool { return !m.Writable() && !m.Has(space.ExternallyWritable) })
}
