//go:build amd64

package record

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// sink copies an address space's history to a Saver as it grows. Each time that the history begins,
// so does a part of the file. Without a Saver it does nothing.
type sink struct {
	*addressSpace
	saver  *Saver
	notify func(string)
	// started is the process's procfs.Stat.Started.
	started uint64
	keeper  ringKeeper
	part
}

// part is what a sink knows of the part that it writes, or wrote last.
type part struct {
	stream recfile.Stream
	// pending are the records that no section has yet; nil unless the part is being written.
	pending *[]byte
	// ahead counts the bytes that were taken from translated code before the log got them.
	ahead    int
	first    recorder.Position
	reached  tracefile.Mark
	lastFile space.FileID
	// unread are the vector registers of tasks that were in the kernel when the part began.
	unread    map[ptrace.TID]*history.Vectors
	ending    tracefile.Ending
	digests   digestPace
	snapshots snapshotter
	summaries summarizer
}

func (s *sink) begun() bool { return s.stream != 0 }

// begin starts a part at the history's first checkpoint, which is the present.
func (s *sink) begin(c *history.Checkpoint, first clock.Pair) error {
	if s.saver == nil {
		s.keeper.noteFiles(s.addressSpace)
		return nil
	}
	b, err := s.beginning(first)
	if err != nil {
		return err
	}
	process := s.describeProcess()
	s.part = part{stream: s.saver.newPart(), pending: s.saver.newBuffer(), unread: map[ptrace.TID]*history.Vectors{}}
	for _, t := range c.Threads {
		s.unread[t.ID] = t.Vectors
	}
	s.first, s.digests = s.Position(), newDigestPace(s.Position())
	s.snapshots = newSnapshotter(s.addressSpace, s.saver, s.stream)
	s.summaries.restart(s.addressSpace)
	s.writeFiles()
	if err := s.writePages(); err != nil {
		return err
	}
	s.writeVectors()
	s.saver.out.Add(recfile.Surroundings, s.stream, surroundingsOf(&s.Context).Encode)
	s.saver.out.Add(recfile.Process, s.stream, func(e *recfile.Encoder) { tracefile.EncodeProcess(e, process) })
	s.saver.out.Add(recfile.Begin, s.stream, b.Encode)
	return nil
}

// runningAlready is the Reason of a part that begins in mid-run.
const runningAlready = "was running already"

func newBeginning(at history.State, mappings *space.Space, vdso codecache.VDSO, first clock.Pair) *tracefile.Beginning {
	b := &tracefile.Beginning{
		Tick: at.Guest.Tick, Clock: first, Current: at.Current, Mappings: slices.Clone(mappings.All()),
		VDSOFunctions: vdso.Functions, VDSOReturn: vdso.Return,
	}
	for _, t := range at.Threads {
		thread := tracefile.Thread{ID: t.ID, Regs: t.Regs, Repeats: t.Repeats}
		if t.ID == at.Current {
			thread.Regs, thread.Repeats = at.Guest.Regs, at.Guest.Repeats
		}
		b.Threads = append(b.Threads, thread)
	}
	return b
}

func (s *sink) beginning(first clock.Pair) (_ *tracefile.Beginning, err error) {
	b := newBeginning(s.Snapshot(), s.Space, s.vdso, first)
	b.PID = s.pid
	if s.begun() {
		b.Reason = s.ending.Text
	} else if s.Guest.Regs.ThreadPointer() != 0 { // an exec leaves none
		b.Reason = runningAlready
	}
	b.Executable, err = procfs.Executable(s.Current)
	if err == nil {
		b.Auxv, err = procfs.ReadFile(fmt.Sprintf("/proc/%d/auxv", s.Current))
	}
	return b, err
}

// imageRanges returns the memory of a process that an image needs whole, and that of which it needs the written pages.
func imageRanges(tid ptrace.TID, mappings *space.Space) (whole, dirtyable []arch.Range, _ error) {
	maps, err := procfs.Maps(tid)
	for _, found := range maps {
		for m := range mappings.Within(found.Range) {
			switch {
			case m.Has(space.ExternallyWritable): // the shadow has it
			case m.Has(space.VDSO), m.File == space.NoFile && found.Inode != 0:
				whole = append(whole, m.Range)
			case m.Has(space.Dirtyable):
				dirtyable = append(dirtyable, m.Range)
			}
		}
	}
	return whole, dirtyable, err
}

// imageRuns returns the memory that neither files nor zeros tell, but for what the shadow has.
func (a *addressSpace) imageRuns() (pages.Runs, error) {
	whole, dirtyable, err := imageRanges(a.Current, a.Space)
	if err != nil {
		return nil, err
	}
	written, err := pages.AllAnonymous(a.Current, dirtyable)
	return pages.Join(whole, written), err
}

// readImage passes on the pages of runs and of the shadow. It reports whether the process lived through that.
func (a *addressSpace) readImage(runs pages.Runs, use func(arch.Addr, []byte)) bool {
	for _, r := range runs {
		pages.Read(a.Memory, r, use)
	}
	for addr, page := range a.shadow.snapshot(a.Space, nil) {
		use(addr, page[:])
	}
	_, err := a.Current.Registers()
	return err == nil
}

func (s *sink) writePages() error {
	runs, err := s.imageRuns()
	image := s.saver.store.NewImage(s.stream)
	s.readImage(runs, image.Add)
	image.Flush()
	return err
}

// writeFiles writes the files that have been mapped since it last did.
func (s *sink) writeFiles() {
	for s.lastFile < s.history.Files.Last() {
		s.lastFile++
		if file := s.history.Files.Get(s.lastFile); file != nil {
			if !s.saver.store.Has(file) { // so that a recording that is cut short has as many events as it can
				s.flush(tracefile.Mark{})
			}
			s.saver.writeFile(s.stream, s.pid, file, s.notify)
		}
	}
}

// writeVectors writes those of unread that have been filled in.
func (s *sink) writeVectors() {
	for tid, vectors := range s.unread {
		if state := vectors.ExtraRegisters; state != nil {
			s.saver.out.Add(recfile.Thread, s.stream, func(e *recfile.Encoder) { tracefile.EncodeThread(e, tid, "", state) })
			delete(s.unread, tid)
		}
	}
}

// add takes the records that the log has just taken, or is yet to.
func (s *sink) add(records []byte) {
	if s.pending == nil {
		s.keeper.noteFiles(s.addressSpace)
		return
	}
	s.writeFiles()
	s.writeVectors()
	known := min(s.ahead, len(records))
	s.ahead -= known
	records = records[known:]
	if len(*s.pending)+len(records) > cap(*s.pending) {
		s.flush(tracefile.Mark{})
	}
	if len(records) <= cap(*s.pending) {
		*s.pending = append(*s.pending, records...)
		return
	}
	for record := range eventlog.All(records) {
		s.saver.store.WriteLargeEvent(s.stream, tracefile.Batch{Clock: clock.ReadPair()}, record)
	}
}

// flush writes the pending records, and a position unless that is zero.
func (s *sink) flush(reached tracefile.Mark) {
	if len(*s.pending) == 0 && !s.reached.Before(reached.Position) {
		return
	}
	s.saver.writeEvents(s.stream, tracefile.Batch{Clock: clock.ReadPair(), Reached: reached}, s.pending)
	s.pending, s.reached = s.saver.newBuffer(), reached
}

// catchUp writes all that is known of the run, without disturbing a task that runs or waits.
func (s *sink) catchUp() {
	if logged := s.Cache.Calls.Peek(); len(logged) > s.ahead {
		s.add(logged)
		s.ahead = len(logged)
	}
	var reached tracefile.Mark
	if s.ending.Fate != tracefile.Stopped && s.status != GivenUp { // else it may be in the midst of an event
		reached = tracefile.Mark{Position: s.Position(), Check: eventlog.Checksum(&s.Guest.Regs)}
	}
	s.flush(reached)
}

// sync is catchUp, if a part is being written.
func (s *sink) sync() {
	if s.pending == nil {
		return
	}
	s.catchUp()
}

// noteStop keeps the reason why recording stops, which the client is being told.
func (s *sink) noteStop(stop inferior.Stop) {
	if stop.Reason == inferior.Unrecordable {
		s.ending = tracefile.Ending{Fate: tracefile.Stopped, Text: stop.Message}
	}
	if stop.Fault != nil {
		s.finish([]inferior.Stop{stop})
	}
}

func (s *sink) end(ending tracefile.Ending) {
	ending.Time = clock.Now()
	s.ending, s.pending = ending, nil
	s.snapshots.finish()
	s.noteEnd(ending.Fate)
	s.saver.out.Add(recfile.Ending, s.stream, ending.Encode)
}

// finish ends the part of a process that has ended or execed, as one of stops says, or is about to be released.
func (s *sink) finish(stops []inferior.Stop) {
	if s.keeper.ring != nil {
		s.finishRing(stops)
	}
	if s.pending == nil {
		return
	}
	s.catchUp()
	broken := s.changedAtEnd()
	if dated, ok := errors.AsType[datedBreak](broken); ok {
		reason, _ := errors.AsType[historyBreak](broken)
		s.notify(fmt.Sprintf("the end of the history cannot be replayed: %v", reason))
		s.breakOff(reason, dated.sound)
		return
	}
	s.end(s.endingBy(stops))
}

func (s *sink) endingBy(stops []inferior.Stop) tracefile.Ending {
	ending := tracefile.Ending{Fate: tracefile.Stopped, Text: s.ending.Text}
	if s.status == Gone {
		ending = tracefile.Ending{Fate: tracefile.Killed, Status: int(unix.SIGKILL)}
	}
	for _, stop := range stops {
		switch stop.Reason {
		case inferior.Exited:
			ending = tracefile.Ending{Fate: tracefile.Exited, Status: stop.Code}
		case inferior.Killed:
			ending = tracefile.Ending{Fate: tracefile.Killed, Status: int(stop.Signal)}
		case inferior.Execed:
			ending = tracefile.Ending{Fate: tracefile.Execed, Text: stop.Path}
		}
	}
	return ending
}

// changedAtEnd returns a datedBreak if a mapped file has changed since it was last looked at, too late to be logged.
func (s *sink) changedAtEnd() (broken error) {
	for _, file := range s.mapped.all() {
		since := file.compared
		if file.Differs() {
			since = file.checked
		}
		if since.runs != s.runs && file.Check(true) && len(s.changedIn(file)) > 0 {
			broken = earlierBreak(broken, brokenSince(s.sinceGap(since).at, changedWhileMapped(file.Name)))
		}
	}
	return broken
}
