//go:build amd64

package pt

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/ptrace"
)

// A tracedThread has its events while it lives, and then its final trace.
type tracedThread struct {
	tid      ptrace.TID
	event    *perf.Aux
	mappings *perf.Mappings
	config   perf.AuxConfig
	final    ThreadTrace
	// heard is a time up to which no record of a mapping has been lost.
	heard clock.Time
	// held keeps the event disabled for now.
	held bool

	// When streaming: the last bytes that have been drained, up to limit, with a nil wherever packets were lost.
	chunks      [][]byte
	size, limit uint64
	dropped     bool

	// Otherwise: holed says that packets are missing somewhere before this offset of the area.
	holed   bool
	holeEnd uint64
}

func (t *tracedThread) open(open perf.Opener) (err error) {
	t.mappings, err = perf.OpenMappings(open, t.tid)
	if err != nil {
		return err
	}
	t.event, err = perf.OpenAux(open, t.tid, t.config)
	if err != nil {
		return errors.Join(err, t.mappings.Close())
	}
	return nil
}

func (t *tracedThread) close() error {
	err := errors.Join(t.event.Close(), t.mappings.Close())
	t.event, t.mappings, t.chunks = nil, nil, nil
	return err
}

// takeAux takes an AUX record, and reports whether the kernel has disabled the event for want of room.
// PARTIAL comes from a processor that cannot trace while VMX is on, and says that there are holes.
func (t *tracedThread) takeAux(record []byte) (full bool) {
	body := record[perf.HeaderSize:]
	offset, size, flags := arch.Word(body), arch.Word(body[8:]), arch.Word(body[16:])
	partial := flags&unix.PERF_AUX_FLAG_PARTIAL != 0
	if !t.config.Streaming {
		if partial {
			t.holed, t.holeEnd = true, offset // here that is the new head
		}
		return false
	}
	if partial {
		t.keep(t.event.Drain(offset))
		t.event.Drain(offset + size)
	} else {
		t.keep(t.event.Drain(offset + size))
	}
	full = flags&unix.PERF_AUX_FLAG_TRUNCATED != 0
	if full || partial {
		t.markLoss()
	}
	return full
}

// takeLoss follows a loss of records, which may have told of a full buffer or, if mayHaveHoles,
// of holes. It leaves the event disabled, if it reports true.
func (t *tracedThread) takeLoss(mayHaveHoles bool) (bool, error) {
	if !t.config.Streaming && !mayHaveHoles {
		return false, nil
	}
	err := t.event.Enable(false)
	if !t.config.Streaming {
		t.holed, t.holeEnd = true, t.event.Head()
		return true, err
	}
	if data := t.event.Drain(t.event.Head()); !mayHaveHoles {
		t.keep(data)
	}
	t.markLoss()
	return true, err
}

func (t *tracedThread) markLoss() {
	if n := len(t.chunks); n == 0 || t.chunks[n-1] != nil {
		t.chunks = append(t.chunks, nil)
	}
}

func (t *tracedThread) keep(data []byte) {
	if len(data) > 0 {
		t.chunks, t.size = append(t.chunks, data), t.size+uint64(len(data))
	}
	for t.size > t.limit {
		t.size -= uint64(len(t.chunks[0]))
		t.chunks[0], t.chunks, t.dropped = nil, t.chunks[1:], true
	}
}

// packets returns all that is kept. The event must be disabled, and its records taken.
func (t *tracedThread) packets() ThreadTrace {
	trace := ThreadTrace{TID: t.tid}
	if t.config.Streaming {
		start := 0
		for i, chunk := range append(slices.Clip(t.chunks), nil) {
			if chunk == nil && i > start {
				trace.Pieces = append(trace.Pieces, slices.Concat(t.chunks[start:i]...))
			}
			if chunk == nil {
				start = i + 1
			}
		}
		trace.Wrapped = t.dropped || len(t.chunks) > 0 && t.chunks[0] == nil
		trace.Truncated = len(t.chunks) > 0 && t.chunks[len(t.chunks)-1] == nil
		return trace
	}
	data, wrapped := t.event.Copy()
	if t.holed {
		data, wrapped = t.event.CopySince(t.holeEnd), true
		trace.Truncated = len(data) == 0
	}
	if len(data) > 0 {
		trace.Pieces = [][]byte{data}
	}
	trace.Wrapped = wrapped
	return trace
}

// threadSet is the traced threads of a process, living and ended, oldest first.
type threadSet struct {
	pid     ptrace.TID
	threads []*tracedThread
}

// living yields the threads that have not ended.
func (s *threadSet) living(yield func(*tracedThread) bool) {
	for _, t := range s.threads {
		if t.event != nil && !yield(t) {
			return
		}
	}
}

// find returns a living thread, or nil.
func (s *threadSet) find(tid ptrace.TID) *tracedThread {
	for t := range s.living {
		if t.tid == tid {
			return t
		}
	}
	return nil
}

// anyThread returns one through which /proc shows the process. The leader may have ended.
func (s *threadSet) anyThread() ptrace.TID {
	for t := range s.living {
		return t.tid
	}
	return s.pid
}

// forgetEnded drops the oldest of the threads that have ended, until their packets fit in room.
func (s *threadSet) forgetEnded(room uint64) {
	for i, t := range slices.Backward(s.threads) {
		if t.event != nil {
			continue
		}
		size := uint64(0)
		for _, piece := range t.final.Pieces {
			size += uint64(len(piece))
		}
		if size > room {
			s.threads = slices.Delete(s.threads, i, i+1)
		}
		room -= min(size, room)
	}
}
