//go:build amd64

package record

import (
	"fmt"
	"sync"

	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// Saver writes the histories of any number of sessions to one file, each as a part of it.
// A failure to write is the Writer's to tell, and never stops a process.
type Saver struct {
	out     *recfile.Writer
	store   *tracefile.Store
	origins origins
	heirs   map[ptrace.TID]inheritance
	parts   recfile.Stream
	buffers sync.Pool
	sources *sourceKeeper
	// held is the memory that the parts' latest snapshots take.
	held uint64
}

// NewSaver starts a recording. Any goroutine may call notify.
func NewSaver(out *recfile.Writer, sources recorder.Sources, notify func(string)) *Saver {
	out.Add(recfile.Machine, 0, func(e *recfile.Encoder) { tracefile.EncodeMachine(e, amd64.ThisProcessor()) })
	s := &Saver{out: out, store: tracefile.NewStore(out), origins: origins{}, heirs: map[ptrace.TID]inheritance{}}
	s.sources = newSourceKeeper(s.store, sources, notify)
	s.buffers.New = func() any { return new(make([]byte, 0, tracefile.SectionSize)) }
	return s
}

// Finish waits until the sources have been kept.
func (s *Saver) Finish() { s.sources.finish(true) }

// Abandon is Finish for a recording that is not wanted.
func (s *Saver) Abandon() { s.sources.finish(false) }

// Empty reports whether no part has begun.
func (s *Saver) Empty() bool { return s.parts == 0 }

func (s *Saver) newPart() recfile.Stream {
	if s.parts == tracefile.MaxParts {
		s.out.Fail(fmt.Errorf("a recording can have no more than %d parts", tracefile.MaxParts))
	}
	s.parts++
	return s.parts
}

func (s *Saver) writeDigest(part recfile.Stream, at markedDigest) {
	if data := at.digest.Encode(); len(data) <= tracefile.MaxDigest {
		s.out.Add(recfile.Digest, part, func(e *recfile.Encoder) { tracefile.EncodeDigest(e, at.Mark, data) })
	}
}

func (s *Saver) newBuffer() *[]byte {
	buffer := s.buffers.Get().(*[]byte)
	*buffer = (*buffer)[:0]
	return buffer
}

// writeEvents queues a batch with the records in a buffer, which is then the Saver's again.
func (s *Saver) writeEvents(part recfile.Stream, batch tracefile.Batch, records *[]byte) {
	s.out.Add(recfile.Events, part, func(e *recfile.Encoder) {
		batch.Records = *records
		batch.Encode(e)
		s.buffers.Put(records)
	})
}

// writeFile names a mapped file in a part, after those of its contents that the recording lacks.
func (s *Saver) writeFile(part recfile.Stream, pid ptrace.TID, file *space.File, notify func(string)) {
	const slowToCopy = 512 << 20
	if file.Size() > tracefile.MaxFileSize {
		s.out.Fail(fmt.Errorf("the program maps %q, and the limit on a mapped file is %d GiB", file.Name, tracefile.MaxFileSize>>30))
		return
	}
	if file.Size() > slowToCopy {
		notify(fmt.Sprintf("the program waits while %d MiB of %q are copied", file.Size()>>20, file.Name))
	}
	if err := s.store.WriteFile(part, file, s.sources.of(pid, file)); err != nil {
		s.out.Fail(err)
	}
}
