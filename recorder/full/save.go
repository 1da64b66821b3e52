package full

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// Saver writes the histories of any number of processes to one file, each as a part of it.
// A failure to write is the Writer's to tell, and never stops a process.
type Saver struct {
	out *recfile.Writer
	// contents numbers the mapped files that have been written, which parts share.
	contents map[space.ContentID]recfile.Stream
	parts    recfile.Stream
	buffers  sync.Pool
}

// NewSaver starts a recording.
func NewSaver(out *recfile.Writer) *Saver {
	out.Add(recfile.Machine, 0, func(e *recfile.Encoder) { tracefile.EncodeMachine(e, amd64.ThisProcessor()) })
	s := &Saver{out: out, contents: map[space.ContentID]recfile.Stream{}}
	s.buffers.New = func() any { return new(make([]byte, 0, tracefile.ChunkSize)) }
	return s
}

func (s *Saver) newBuffer() *[]byte {
	buffer := s.buffers.Get().(*[]byte)
	*buffer = (*buffer)[:0]
	return buffer
}

// write queues a section that is made from a buffer, which is then the Saver's again.
func (s *Saver) write(kind recfile.Kind, stream recfile.Stream, buffer *[]byte, encode func(*recfile.Encoder, []byte)) {
	s.out.Add(kind, stream, func(e *recfile.Encoder) {
		if encode(e, *buffer); cap(*buffer) <= recfile.MaxBlock {
			s.buffers.Put(buffer)
		}
	})
}

// saving is a history on its way to a Saver. A nil one does nothing.
type saving struct {
	*Saver
	live *live
	part recfile.Stream
	// pending are the records that no section has yet, and ahead counts the bytes that were
	// taken from translated code before the log got them.
	pending  *[]byte
	ahead    int
	reached  tracefile.Mark
	lastFile space.FileID
	names    map[ptrace.TID]string
	// unread are the vector registers of threads that were in the kernel when the part began.
	unread map[ptrace.TID]*history.Vectors
	ending tracefile.Ending
}

// savingInterval is the work between the checkpoints of a history that nobody goes back in.
// The last one is kept only for takeBackBranch.
func savingInterval(cost time.Duration) time.Duration { return max(2*time.Second, 100*cost) }

// beginSaving starts a part at the history's first checkpoint, which is the present.
func (l *live) beginSaving(c *history.Checkpoint) error {
	if l.config.Saver == nil {
		return nil
	}
	l.config.Saver.parts++
	s := &saving{Saver: l.config.Saver, live: l, part: l.config.Saver.parts, names: map[ptrace.TID]string{}, unread: map[ptrace.TID]*history.Vectors{}}
	b, err := l.beginning()
	if err != nil {
		return err
	}
	for _, t := range c.Threads {
		s.unread[t.ID] = t.Vectors
	}
	l.saving, s.pending = s, s.newBuffer()
	s.saveFiles()
	if err := s.savePages(); err != nil {
		return err
	}
	s.saveVectors()
	s.nameThreads(l.ThreadIDs()...)
	s.out.Add(recfile.Begin, s.part, b.Encode)
	return nil
}

func (l *live) beginning() (*tracefile.Beginning, error) {
	maps, err := procfs.Maps(l.Current)
	if err != nil {
		return nil, err
	}
	vdso := findVDSO(maps, l.Memory)
	b := &tracefile.Beginning{
		Tick: l.Guest.Tick, Clock: l.scale[0], Current: l.Current, Mappings: slices.Clone(l.Space.All()),
		VDSOFunctions: vdso.Functions, VDSOReturn: vdso.Return,
	}
	if b.PID = l.pid; l.saving != nil {
		b.Reason = l.saving.ending.Text
	} else if l.Guest.Regs.ThreadPointer() != 0 { // an exec leaves none
		b.Reason = "was running already"
	}
	for _, t := range l.Threads {
		thread := tracefile.Thread{ID: t.ID, Regs: t.Regs, Repeats: t.Repeats}
		if t.ID == l.Current {
			thread.Regs, thread.Repeats = l.Guest.Regs, l.Guest.Repeats
		}
		b.Threads = append(b.Threads, thread)
	}
	if b.Executable, err = procfs.Executable(l.Current); err == nil {
		b.Auxv, err = os.ReadFile(fmt.Sprintf("/proc/%d/auxv", l.Current))
	}
	return b, err
}

// savePages writes the memory that neither files nor zeros tell.
func (s *saving) savePages() error {
	l := s.live
	maps, err := procfs.Maps(l.Current)
	if err != nil {
		return err
	}
	var whole, dirtyable []arch.Range
	for _, found := range maps {
		for m := range l.Space.Within(found.Range) {
			switch {
			case m.Has(space.ExternallyWritable): // the shadow has it
			case m.Has(space.VDSO), m.File == space.NoFile && found.Inode != 0:
				whole = append(whole, m.Range)
			case m.Has(space.Dirtyable):
				dirtyable = append(dirtyable, m.Range)
			}
		}
	}
	written, err := pages.Find(l.Current, dirtyable, pages.Anonymous)
	run, buffer := arch.Range{}, s.newBuffer()
	flush := func() {
		if start := run.Start; run.Len() > 0 {
			s.write(recfile.Pages, s.part, buffer, func(e *recfile.Encoder, data []byte) { tracefile.EncodePages(e, start, data) })
			buffer = s.newBuffer()
		}
	}
	add := func(addr arch.Addr, contents []byte) {
		if addr != run.End || run.Len() == tracefile.ChunkSize {
			flush()
			run.Start = addr
		}
		run.End, *buffer = addr+arch.PageSize, append(*buffer, contents...)
	}
	for _, r := range append(whole, written...) {
		pages.Read(l.Memory, r, add)
	}
	for addr, page := range l.shadow {
		add(addr, page[:])
	}
	flush()
	return err
}

// saveFiles writes the files that have been mapped since it last did.
func (s *saving) saveFiles() {
	files := &s.live.history.Files
	for s.lastFile < files.Last() {
		s.lastFile++
		if file := files.Get(s.lastFile); file != nil {
			s.flush(tracefile.Mark{}) // so that a file that is cut short has as many events as it can
			s.saveFile(file)
		}
	}
}

func (s *saving) saveFile(file *space.File) {
	id, size, name := file.ID, file.Size(), file.Name
	content, known := s.contents[file.ContentID()]
	if !known {
		content = recfile.Stream(len(s.contents) + 1)
		s.contents[file.ContentID()] = content
		if err := s.saveContents(file, content); err != nil {
			s.out.Fail(err)
		}
	}
	s.out.Add(recfile.FileName, s.part, func(e *recfile.Encoder) { tracefile.EncodeFileName(e, id, content, size, name) })
}

func (s *saving) saveContents(file *space.File, content recfile.Stream) error {
	const slowToCopy = 512 << 20
	if file.Size() > tracefile.MaxFileSize {
		return fmt.Errorf("the program maps %q, and the limit on a mapped file is %d GiB", file.Name, tracefile.MaxFileSize>>30)
	} else if file.Size() > slowToCopy {
		s.live.config.Notify(fmt.Sprintf("the program waits while %d MiB of %q are copied", file.Size()>>20, file.Name))
	}
	return file.Contents(0, file.Size(), func(_ uint64, data []byte) error {
		for chunk := range slices.Chunk(data, tracefile.ChunkSize) {
			buffer := s.newBuffer()
			*buffer = append(*buffer, chunk...)
			s.write(recfile.Content, content, buffer, func(e *recfile.Encoder, data []byte) { *e = append(*e, data...) })
		}
		return s.out.Err()
	})
}

func (s *saving) saveVectors() {
	for tid, vectors := range s.unread {
		if state := vectors.XState; state != nil {
			s.out.Add(recfile.Thread, s.part, func(e *recfile.Encoder) { tracefile.EncodeThread(e, tid, "", state) })
			delete(s.unread, tid)
		}
	}
}

// nameThreads writes the names that have changed.
func (s *saving) nameThreads(tids ...ptrace.TID) {
	if s == nil {
		return
	}
	for _, tid := range tids {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/comm", s.live.pid, tid)) // one that has gone keeps its name
		if name := strings.TrimSuffix(string(text), "\n"); name != "" && name != s.names[tid] {
			s.names[tid] = name
			s.out.Add(recfile.Thread, s.part, func(e *recfile.Encoder) { tracefile.EncodeThread(e, tid, name, nil) })
		}
	}
}

// add takes the records that the log is about to.
func (s *saving) add(records []byte) {
	if s == nil || s.pending == nil {
		return
	}
	s.saveFiles()
	s.saveVectors()
	known := min(s.ahead, len(records))
	if s.ahead, records = s.ahead-known, records[known:]; len(*s.pending)+len(records) > cap(*s.pending) {
		s.flush(tracefile.Mark{})
	}
	*s.pending = append(*s.pending, records...)
}

// flush writes the pending records, and a position unless that is zero.
func (s *saving) flush(reached tracefile.Mark) {
	if len(*s.pending) == 0 && !s.reached.Before(reached.Position) {
		return
	}
	batch := tracefile.Batch{Clock: clock.ReadPair(), Reached: reached}
	s.write(recfile.Events, s.part, s.pending, func(e *recfile.Encoder, records []byte) {
		batch.Records = records
		batch.Encode(e)
	})
	s.pending, s.reached = s.newBuffer(), reached
}

// catchUp writes all that is known of the run, without disturbing a thread that runs or waits.
func (s *saving) catchUp() {
	l := s.live
	if logged := l.Cache.Calls.Peek(); len(logged) > s.ahead {
		s.add(logged)
		s.ahead = len(logged)
	}
	var reached tracefile.Mark
	if s.ending.Fate != tracefile.Stopped && l.end != givenUp { // else it may be in the midst of an event
		reached = tracefile.Mark{Position: l.Position(), Check: eventlog.Checksum(&l.Guest.Regs)}
	}
	s.flush(reached)
}

// Flush hands all that is known of the history to Config.Saver. The process may be running.
func (l *live) Flush() {
	if s := l.saving; s != nil && s.pending != nil {
		before := s.reached
		if s.catchUp(); s.reached != before {
			s.nameThreads(s.live.ThreadIDs()...)
		}
	}
}

// hear notes why recording stops.
func (s *saving) hear(stop inferior.Stop) {
	if s != nil && stop.Reason == inferior.Unrecordable {
		s.ending = tracefile.Ending{Fate: tracefile.Stopped, Text: stop.Message}
	}
}

// withdraw ends a part that cannot be replayed truly. The reason completes "the program ...".
func (s *saving) withdraw(reason string) {
	if s != nil {
		s.end(tracefile.Ending{Fate: tracefile.Invalidated, Text: reason})
	}
}

func (s *saving) end(ending tracefile.Ending) {
	s.ending, s.pending = ending, nil
	s.out.Add(recfile.Ending, s.part, ending.Encode)
}

// finish ends the part of a process that has ended or execed, or is about to be released.
func (s *saving) finish() {
	if s == nil || s.pending == nil {
		return
	}
	s.catchUp()
	l, ending := s.live, tracefile.Ending{Fate: tracefile.Stopped, Text: s.ending.Text}
	for _, stop := range l.processStops {
		switch stop.Reason {
		case inferior.Exited:
			ending = tracefile.Ending{Fate: tracefile.Exited, Status: stop.Code}
		case inferior.Killed:
			ending = tracefile.Ending{Fate: tracefile.Killed, Status: int(stop.Signal)}
		case inferior.Execed:
			ending = tracefile.Ending{Fate: tracefile.Execed, Text: stop.Path}
		}
	}
	if ending.Fate == tracefile.Stopped && l.end == gone {
		ending = tracefile.Ending{Fate: tracefile.Killed, Status: int(unix.SIGKILL)}
	}
	for _, m := range l.Space.All() {
		if file := l.history.Files.Get(m.File); file != nil && !m.Has(space.ExternallyWritable) && file.Check() && !file.Intact() {
			ending = tracefile.Ending{Fate: tracefile.Invalidated, Text: fmt.Sprintf("may have read %q while another process changed it", file.Name)}
			l.config.Notify("the history cannot be replayed: the program " + ending.Text)
		}
	}
	s.end(ending)
}
