package listing

import (
	"bufio"
	"cmp"
	"container/heap"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/backstep-dev/backstep/linux/clock"
)

// merge lists parts into spools, one on each core, and then emits all their lines by time. So few replays run at once,
// however many parts overlap. A part that fails does not keep the others from being listed.
func merge(count int, list func(part int, emit emitter) error, emit emitter) error {
	queue := make(chan int, count)
	for n := range count {
		queue <- n
	}
	close(queue)
	runs, failures := make([]*run, count), make([]error, count)
	var workers sync.WaitGroup
	spools := make([]spool, min(runtime.GOMAXPROCS(0), count))
	for i := range spools {
		s := &spools[i]
		defer s.close()
		workers.Go(func() {
			for n := range queue {
				start := s.size
				failures[n] = list(n, s.add)
				runs[n] = &run{part: n, section: io.NewSectionReader(s, start, s.size-start)}
			}
			s.flush()
		})
	}
	workers.Wait()
	for i := range spools {
		if err := spools[i].err; err != nil {
			return fmt.Errorf("keep the parts' lines in a temporary file (set TMPDIR, or list one with --part): %w", err)
		}
	}
	const mostTold = 5
	failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil })
	return errors.Join(append(failures[:min(len(failures), mostTold)], emitRuns(runs, emit))...)
}

// spool keeps lines, each after its time and its length. Once they are many, they go to a file that has no name.
type spool struct {
	buffer []byte
	file   *os.File
	size   int64
	err    error
}

const headerSize, spoolBuffer = 12, 8 << 20

func (s *spool) add(at clock.Time, line []byte) bool {
	s.buffer = binary.LittleEndian.AppendUint64(s.buffer, uint64(at))
	s.buffer = binary.LittleEndian.AppendUint32(s.buffer, uint32(len(line)))
	s.buffer = append(s.buffer, line...)
	s.size += int64(headerSize + len(line))
	if len(s.buffer) < spoolBuffer {
		return true
	}
	if s.file == nil && s.err == nil {
		s.file, s.err = os.CreateTemp("", "backstep-")
		if s.err == nil {
			s.err = os.Remove(s.file.Name())
		}
	}
	s.flush()
	return s.err == nil
}

func (s *spool) flush() {
	if s.file != nil && s.err == nil {
		_, s.err = s.file.Write(s.buffer)
		s.buffer = s.buffer[:0]
	}
}

func (s *spool) ReadAt(into []byte, offset int64) (int, error) {
	if s.file != nil {
		return s.file.ReadAt(into, offset)
	}
	return copy(into, s.buffer[offset:]), nil
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close() // it has no name
	}
}

// run is one part's lines, at the next of which it stands.
type run struct {
	part    int
	section *io.SectionReader
	reader  *bufio.Reader
	time    clock.Time
	line    []byte
}

func (r *run) advance() error {
	var header [headerSize]byte
	if _, err := io.ReadFull(r.reader, header[:]); err != nil {
		return err
	}
	size := int(binary.LittleEndian.Uint32(header[8:]))
	r.time, r.line = clock.Time(binary.LittleEndian.Uint64(header[:])), slices.Grow(r.line[:0], size)[:size]
	_, err := io.ReadFull(r.reader, r.line)
	return err
}

// earliest is a heap.
type earliest []*run

func (e earliest) Len() int { return len(e) }

func (e earliest) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(e[i].time, e[j].time), cmp.Compare(e[i].part, e[j].part)) < 0
}

func (e earliest) Swap(i, j int) { e[i], e[j] = e[j], e[i] }

func (e *earliest) Push(r any) { *e = append(*e, r.(*run)) }

func (e *earliest) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func emitRuns(runs []*run, emit emitter) error {
	const buffers = 32 << 20
	var waiting earliest
	for _, r := range runs {
		if r.section.Size() == 0 {
			continue
		}
		r.reader = bufio.NewReaderSize(r.section, int(min(r.section.Size(), 64<<10, int64(buffers/len(runs)))))
		if err := r.advance(); err != nil {
			return err
		}
		heap.Push(&waiting, r)
	}
	for len(waiting) > 0 && emit(waiting[0].time, waiting[0].line) {
		switch err := waiting[0].advance(); {
		case errors.Is(err, io.EOF):
			heap.Pop(&waiting)
		case err != nil:
			return err
		default:
			heap.Fix(&waiting, 0)
		}
	}
	return nil
}
