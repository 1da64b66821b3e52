package output

import (
	"errors"
	"io"
	"slices"
	"sync"
	"time"
)

// ErrStalled is the failure of an output that was not waited for any longer.
var ErrStalled = errors.New("its reader has stalled")

const (
	// pieceSize is the most that is written at once. How long that takes tells whether the reader has stalled.
	pieceSize = 1 << 20
	// lastWait is how long a piece may take once backstep has been asked to end.
	lastWait = 2 * time.Second
	// pollInterval is how often a wait asks whether it has been.
	pollInterval = 50 * time.Millisecond
)

// Ending, unless nil, reports whether backstep has been asked to end. Any goroutine may call it.
type Ending func() bool

func (e Ending) asked() bool { return e != nil && e() }

// SpoolOptions say how long a writer is kept waiting.
type SpoolOptions struct {
	// Backlog is how many bytes may be unwritten when Write returns.
	Backlog int
	// Patience, unless 0, is how long a piece may take while Write waits, before the spool fails.
	Patience time.Duration
	Ending   Ending
}

// Attached is for an output that an attached process depends on. A stream is waited for only while it takes
// 4 MiB a second, which lets a large image through. A disk may pause for longer, and still be sound.
func Attached(stream bool, ending Ending) SpoolOptions {
	options := SpoolOptions{Backlog: 64 << 20, Patience: 5 * time.Second, Ending: ending}
	if stream {
		options.Patience = 250 * time.Millisecond
	}
	return options
}

// Spool writes on a goroutine of its own, so that a write that blocks can be given up.
// One goroutine at a time may use it.
type Spool struct {
	queue
	options SpoolOptions
}

// NewSpool returns a spool, which is to be flushed in the end.
func NewSpool(out io.Writer, options SpoolOptions) *Spool {
	return &Spool{queue: newQueue(out), options: options}
}

// Idle reports whether everything has been written.
func (s *Spool) Idle() bool {
	size, _, err := s.state()
	return size == 0 && err == nil
}

func (s *Spool) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, pieceSize) {
		s.add(piece)
		if err := s.await(s.options.Backlog, s.options.Patience); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// Flush waits for a reader however late, unless backstep has been asked to end. It returns the first failure.
func (s *Spool) Flush() error { return s.await(0, 0) }

// await waits until at most so many bytes are unwritten.
func (s *Spool) await(backlog int, patience time.Duration) error {
	for asked := time.Now(); ; {
		size, since, err := s.state()
		if err != nil || size <= backlog {
			return err
		}
		if !s.options.Ending.asked() {
			asked = time.Now()
		}
		stuck := time.Since(since)
		if patience > 0 && stuck > patience || min(stuck, time.Since(asked)) > lastWait {
			s.failIfStuck(since)
		}
		select {
		case <-s.progress:
		case <-time.After(pollInterval):
		}
	}
}

// queue writes pieces in order, on a goroutine that lasts while there are any.
type queue struct {
	out io.Writer
	// progress is signalled after each piece.
	progress chan struct{}

	mu     sync.Mutex
	pieces [][]byte
	size   int
	since  time.Time // when the first piece began to be written
	err    error
}

func newQueue(out io.Writer) queue { return queue{out: out, progress: make(chan struct{}, 1)} }

func (q *queue) state() (size int, since time.Time, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.size, q.since, q.err
}

func (q *queue) add(piece []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err != nil {
		return
	}
	q.pieces = append(q.pieces, slices.Clone(piece))
	q.size += len(piece)
	if len(q.pieces) == 1 {
		q.since = time.Now()
		go q.writeAll(q.pieces[0])
	}
}

func (q *queue) writeAll(piece []byte) {
	for piece != nil {
		_, err := q.out.Write(piece)
		piece = q.next(err)
		select {
		case q.progress <- struct{}{}:
		default:
		}
	}
}

// next takes the result of writing the first piece, and returns the one after it, or nil.
func (q *queue) next(err error) []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err == nil {
		q.err = err
	}
	if q.err != nil || len(q.pieces) == 1 {
		q.pieces, q.size = nil, 0
		return nil
	}
	q.size -= len(q.pieces[0])
	q.pieces[0] = nil
	q.pieces, q.since = q.pieces[1:], time.Now()
	return q.pieces[0]
}

// failIfStuck gives up, if the piece that was begun at that time is still being written.
func (q *queue) failIfStuck(since time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.size > 0 && q.since.Equal(since) {
		q.pieces, q.err = nil, ErrStalled
	}
}
