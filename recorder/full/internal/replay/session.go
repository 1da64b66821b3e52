//go:build amd64

package replay

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Session is a clone that runs the program again from a checkpoint, with every input from
// the log. All of the program's threads take turns on its one kernel thread.
type Session struct {
	history.Machine
	source Source
	mapper *mapper // nil if the session is empty
	// onDisk are the files that the clone maps as they lie on disk.
	onDisk    []*space.File
	needsStub bool // for the instruction at the pc
	undoLog   undoLog
	// began is the position of the program's own checkpoint that it comes from.
	began recorder.Position
	// written are the pages that it, or those that it comes from, had written when they were last forked.
	written pages.Runs
	// spoilt says that it has failed a check, and unchecked that nobody sees its memory, so that it needs none.
	spoilt, unchecked bool
	// executed, unless nil, hears of each instruction that execute runs.
	executed func(*codecache.Instruction)
}

// noPoints is for running where nothing is to stop us.
var noPoints = new(cpu.Points)

// emptySession returns one that has no process, no threads and no memory.
func emptySession() *Session {
	return &Session{Machine: history.Machine{CPU: cpu.CPU{Space: new(space.Space)}}}
}

// newSession starts one in a clone that has the memory of the state at. If it fails, it kills the clone.
func newSession(source Source, m *mapper, at history.State, mappings *space.Space, onDisk []*space.File) (*Session, error) {
	s := &Session{source: source, mapper: m, onDisk: onDisk}
	s.CPU = cpu.CPU{Cache: m.cache, Memory: m.clone.Memory, Space: mappings.Clone(), Task: &m.clone.Task, Points: noPoints, Replays: true}
	s.Doubtful = m.history.Doubtful
	if err := s.load(at); err != nil {
		s.discard()
		return nil, err
	}
	return s, nil
}

// fork returns a copy, which has the same code cache.
func (s *Session) fork() (*Session, error) {
	at, err := s.wholeSnapshot()
	if err != nil {
		return nil, err
	}
	s.noteWrites()
	m, err := forkMapper(s.source.History(), s.mapper.clone)
	if err != nil {
		return nil, err
	}
	copied, err := newSession(s.source, m, at, s.Space, s.onDisk)
	if err == nil {
		copied.began, copied.written = s.began, s.written
	}
	return copied, err
}

// load takes over a state that has the current thread's vector registers in it.
func (s *Session) load(at history.State) error {
	s.Context, s.Guest = at.Context, at.Guest
	current, err := s.Thread(s.Current)
	if err != nil {
		return err
	}
	return s.Task.TID.SetExtraRegisters(current.Vectors.ExtraRegisters)
}

// wholeSnapshot is the present state, with the current thread's vector registers in it.
func (s *Session) wholeSnapshot() (history.State, error) {
	at := s.Snapshot()
	state, err := s.xstate(s.Current)
	at.EditThread(s.Current, func(t *history.Thread) { t.Vectors = &history.Vectors{ExtraRegisters: state} })
	return at, err
}

func (s *Session) discard() {
	if s.mapper != nil {
		s.mapper.clone.Kill()
	}
}

// usable reports whether the session's memory is still that of the past.
func (s *Session) usable() bool {
	return s.mapper != nil && !s.spoilt && !s.mapper.clone.Dead && !slices.ContainsFunc(s.onDisk, (*space.File).Changed)
}

// mapsChangedFile reports whether a file that it maps from disk in r has changed, which nobody may have noticed yet.
func (s *Session) mapsChangedFile(r arch.Range) bool {
	return s.Space.Any(r, func(m space.Mapping) bool {
		file := s.mapper.history.Files.Get(m.File)
		return slices.Contains(s.onDisk, file) && file.Differs()
	})
}

func (s *Session) switchTo(tid ptrace.TID) error {
	state, err := s.Task.TID.ExtraRegisters()
	if err != nil {
		return err
	}
	next, err := s.MakeCurrent(tid, &history.Vectors{ExtraRegisters: state})
	if err != nil {
		return err
	}
	return s.Task.TID.SetExtraRegisters(next.Vectors.ExtraRegisters)
}

func (s *Session) setXState(tid ptrace.TID, state arch.ExtraRegisters) error {
	if tid == s.Current {
		return s.Task.TID.SetExtraRegisters(state)
	}
	s.EditThread(tid, func(t *history.Thread) { t.Vectors = &history.Vectors{ExtraRegisters: state} })
	return nil
}

func (s *Session) xstate(tid ptrace.TID) (arch.ExtraRegisters, error) {
	t, err := s.Thread(tid)
	switch {
	case err != nil:
		return nil, err
	case tid == s.Current:
		return s.Task.TID.ExtraRegisters()
	case t.Vectors == nil:
		return nil, fmt.Errorf("the history lacks the vector registers of thread %d", tid)
	}
	return slices.Clone(t.Vectors.ExtraRegisters), nil
}

var errNotKnown = errors.New("what this memory held here is not known: another process may have written to it, or it was too large to keep")

// readMemory stops short of memory whose past is not known.
func (s *Session) readMemory(addr arch.Addr, buffer []byte) (int, error) {
	if s.mapper == nil {
		return 0, unix.ESRCH
	}
	wanted := arch.Span(addr, uint64(len(buffer)))
	if known := s.KnownPrefix(s.mapper.history, wanted); known != wanted {
		n, _ := s.Memory.Read(addr, buffer[:known.Len()])
		return n, errNotKnown
	}
	return s.Memory.Read(addr, buffer)
}
