package wire

import (
	"io"
	"sync/atomic"
	"time"
)

// helperDelay is how long a wait lasts before the helper starts to read.
const helperDelay = 2 * time.Millisecond

// reader reads a stream on its owner's goroutine, which is the fast way. While the owner
// waits for something else it lends the stream to a helper goroutine, which takes up the
// loan only if the wait is long. So a run of single steps involves no other thread.
type reader struct {
	stream io.Reader
	buffer []byte
	wake   func()

	loans       uint64
	offered     atomic.Uint64 // the number of the loan on offer, or 0; whoever clears it has the stream
	urgent      atomic.Bool
	offers      chan struct{}
	results     chan readResult
	outstanding bool // the helper has the stream, until its result is taken
}

type readResult struct {
	data []byte
	err  error
}

func newReader(stream io.Reader, wake func()) *reader {
	r := &reader{
		stream: stream, buffer: make([]byte, 64<<10), wake: wake,
		offers: make(chan struct{}, 1), results: make(chan readResult, 1),
	}
	go r.help()
	return r
}

func (r *reader) close() { close(r.offers) }

func (r *reader) help() {
	for range r.offers {
		loan := r.offered.Load()
		if !r.urgent.Load() {
			time.Sleep(helperDelay)
		}
		if loan != 0 && r.offered.CompareAndSwap(loan, 0) {
			r.results <- r.readStream()
			r.wake()
		}
	}
}

func (r *reader) lend(urgent bool, wait func()) {
	if r.outstanding {
		wait()
		return
	}
	r.loans++
	r.urgent.Store(urgent)
	r.offered.Store(r.loans)
	select {
	case r.offers <- struct{}{}:
	default:
	}
	wait()
	r.outstanding = r.offered.Swap(0) == 0
}

// ready reports whether read would return at once.
func (r *reader) ready() bool { return len(r.results) > 0 }

// read returns more input, which is valid until the next read or lend.
func (r *reader) read() ([]byte, error) {
	var result readResult
	if r.outstanding {
		result, r.outstanding = <-r.results, false
	} else {
		result = r.readStream()
	}
	return result.data, result.err
}

func (r *reader) readStream() readResult {
	n, err := r.stream.Read(r.buffer)
	return readResult{r.buffer[:n], err}
}
