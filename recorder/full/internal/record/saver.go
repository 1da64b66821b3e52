//go:build amd64

package record

import (
	"fmt"
	"sync"

	"github.com/backstep-dev/backstep/arch/amd64"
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
	parts   recfile.Stream
	buffers sync.Pool
}

// NewSaver starts a recording.
func NewSaver(out *recfile.Writer) *Saver {
	out.Add(recfile.Machine, 0, func(e *recfile.Encoder) { tracefile.EncodeMachine(e, amd64.ThisProcessor()) })
	s := &Saver{out: out, store: tracefile.NewStore(out), origins: origins{}}
	s.buffers.New = func() any { return new(make([]byte, 0, tracefile.SectionSize)) }
	return s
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
func (s *Saver) writeFile(part recfile.Stream, file *space.File, notify func(string)) {
	const slowToCopy = 512 << 20
	if file.Size() > tracefile.MaxFileSize {
		s.out.Fail(fmt.Errorf("the program maps %q, and the limit on a mapped file is %d GiB", file.Name, tracefile.MaxFileSize>>30))
		return
	}
	if file.Size() > slowToCopy {
		notify(fmt.Sprintf("the program waits while %d MiB of %q are copied", file.Size()>>20, file.Name))
	}
	read := func(use func([]byte) error) error {
		return file.Contents(0, file.Size(), func(_ uint64, data []byte) error { return use(data) })
	}
	if err := s.store.WriteFile(part, file.ID, file.Name, read); err != nil {
		s.out.Fail(err)
	}
}
