package pt

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/ptrace"
)

// A tracedThread has an event while it lives, and then its final trace.
type tracedThread struct {
	tid   ptrace.TID
	event *perf.Aux
	final ThreadTrace
	heard clock.Time // of its last record

	// When streaming: what has been drained, with a nil wherever packets were lost.
	chunks  [][]byte
	size    uint64
	dropped bool
}

// collect empties a thread's rings.
func (s *hardware) collect(t *tracedThread) {
	if t.event == nil {
		return
	}
	// The kernel publishes the head before the record that tells of a loss there, and writes no
	// more until it is enabled again. So no loss lies inside what precedes this head.
	head, full := t.event.Head(), false
	t.event.Records(func(kind uint32, record []byte) {
		switch kind {
		case unix.PERF_RECORD_SAMPLE:
			s.freezeAt(perf.SampleTime(record))
		case unix.PERF_RECORD_AUX:
			body := record[perf.HeaderSize:]
			if s.config.Streaming && arch.Word(body[16:])&unix.PERF_AUX_FLAG_TRUNCATED != 0 {
				t.keep(t.event.Drain(arch.Word(body)+arch.Word(body[8:])), s.config.BufferBytes)
				t.chunks, full = append(t.chunks, nil), true
			}
		default:
			s.sideband.add(s.host, t, record)
		}
	})
	now := s.host.readPair()
	if now.Time.Sub(s.scale[len(s.scale)-1].Time) > time.Minute {
		s.scale.Add(now)
	}
	if s.sideband.takeLoss(s.host, t, now.Time) && s.config.Streaming && !full {
		// The lost record may have been the one that told of a full buffer.
		s.note(t.event.Enable(false))
		t.keep(t.event.Drain(t.event.Head()), s.config.BufferBytes)
		t.chunks, full = append(t.chunks, nil), true
	}
	if s.config.Streaming {
		t.keep(t.event.Drain(head), s.config.BufferBytes)
	}
	if full && s.frozen == 0 {
		s.note(t.event.Enable(true))
	}
}

func (t *tracedThread) keep(data []byte, limit uint64) {
	if len(data) > 0 {
		t.chunks, t.size = append(t.chunks, data), t.size+uint64(len(data))
	}
	for t.size > limit {
		t.size -= uint64(len(t.chunks[0]))
		t.chunks[0], t.chunks, t.dropped = nil, t.chunks[1:], true
	}
}

// trace returns all that is kept of a thread that is not running.
func (s *hardware) trace(t *tracedThread) ThreadTrace {
	if t.event == nil {
		return t.final
	}
	// A wait can return before the thread has left its CPU, which is when the head is published.
	s.note(t.event.Enable(false))
	s.collect(t)
	trace := ThreadTrace{TID: t.tid, Wrapped: t.dropped}
	if s.config.Streaming {
		start := 0
		for i, chunk := range append(slices.Clip(t.chunks), nil) {
			if chunk == nil && i > start {
				trace.Pieces = append(trace.Pieces, slices.Concat(t.chunks[start:i]...))
			}
			if chunk == nil {
				start = i + 1
			}
		}
		trace.Truncated = len(t.chunks) > 0 && t.chunks[len(t.chunks)-1] == nil
	} else if data, wrapped := t.event.Copy(); len(data) > 0 {
		trace.Pieces, trace.Wrapped = [][]byte{data}, wrapped
	}
	if s.frozen == 0 {
		s.note(t.event.Enable(true))
	}
	return trace
}
