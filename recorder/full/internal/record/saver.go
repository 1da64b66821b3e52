//go:build amd64

package record

import (
	"crypto/sha256"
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
	out *recfile.Writer
	// contents numbers the mapped files that have been written, which parts share.
	contents map[[sha256.Size]byte]recfile.Stream
	parts    recfile.Stream
	buffers  sync.Pool
}

// NewSaver starts a recording.
func NewSaver(out *recfile.Writer) *Saver {
	out.Add(recfile.Machine, 0, func(e *recfile.Encoder) { tracefile.EncodeMachine(e, amd64.ThisProcessor()) })
	s := &Saver{out: out, contents: map[[sha256.Size]byte]recfile.Stream{}}
	s.buffers.New = func() any { return new(make([]byte, 0, tracefile.ChunkSize)) }
	return s
}

func (s *Saver) newBuffer() *[]byte {
	buffer := s.buffers.Get().(*[]byte)
	*buffer = (*buffer)[:0]
	return buffer
}

// write queues a section that is made from a buffer, which is then the Saver's again.
// encode runs later, on another goroutine.
func (s *Saver) write(kind recfile.Kind, stream recfile.Stream, buffer *[]byte, encode func(*recfile.Encoder, []byte)) {
	s.out.Add(kind, stream, func(e *recfile.Encoder) {
		encode(e, *buffer)
		if cap(*buffer) <= recfile.MaxBlock {
			s.buffers.Put(buffer)
		}
	})
}

// writeFile names a mapped file in a part, after its contents unless another part has them.
func (s *Saver) writeFile(part recfile.Stream, file *space.File, notify func(string)) {
	id, size, name := file.ID, file.Size(), file.Name
	hash := sha256.New()
	_ = file.Contents(0, size, func(_ uint64, data []byte) error { // writeContents tells of a failure
		hash.Write(data)
		return nil
	})
	sum := [sha256.Size]byte(hash.Sum(nil))
	content, known := s.contents[sum]
	if !known {
		content = recfile.Stream(len(s.contents) + 1)
		s.contents[sum] = content
		if err := s.writeContents(content, file, notify); err != nil {
			s.out.Fail(err)
		}
	}
	s.out.Add(recfile.FileName, part, func(e *recfile.Encoder) { tracefile.EncodeFileName(e, id, content, size, name) })
}

func (s *Saver) writeContents(content recfile.Stream, file *space.File, notify func(string)) error {
	const slowToCopy = 512 << 20
	if file.Size() > tracefile.MaxFileSize {
		return fmt.Errorf("the program maps %q, and the limit on a mapped file is %d GiB", file.Name, tracefile.MaxFileSize>>30)
	}
	if file.Size() > slowToCopy {
		notify(fmt.Sprintf("the program waits while %d MiB of %q are copied", file.Size()>>20, file.Name))
	}
	buffer := s.newBuffer()
	return file.Contents(0, file.Size(), func(at uint64, data []byte) error {
		*buffer = append(*buffer, data...)
		if len(*buffer) == tracefile.ChunkSize || at+uint64(len(data)) == file.Size() {
			s.write(recfile.Content, content, buffer, func(e *recfile.Encoder, data []byte) { *e = append(*e, data...) })
			buffer = s.newBuffer()
		}
		return s.out.Err()
	})
}
