package pt

import (
	"iter"
	"sync"
)

// Segment is the stretch of a trace from one PSB to the next.
type Segment struct {
	Start, End int    // offsets
	TSC        uint64 // at Start, or 0 if the trace has no time
}

// Index returns the segments of a trace. It reads only the packets that follow each PSB.
func Index(data []byte, config Config) []Segment {
	var segments []Segment
	events := NewEventReader(data, config)
	for start := events.packets.pos; start < len(data); {
		end := findPSB(data, start+len(psbBytes))
		events.packets.data = data[:end]
		events.seek(start)
		var first Event
		events.Next(&first)
		segments = append(segments, Segment{start, end, first.TSC})
		start = end
	}
	return segments
}

// Parallel decodes segments on several goroutines, and yields in order what digest makes of
// each. digest is handed a decoder that is at the segment. Few results are held at a time.
func Parallel[T any](data []byte, code Code, config Config, workers int, digest func(*Decoder) T) iter.Seq2[Segment, T] {
	return func(yield func(Segment, T) bool) {
		segments := Index(data, config)
		results := make([]chan T, max(workers, 1))
		stop := make(chan struct{})
		var running sync.WaitGroup
		defer running.Wait()
		defer close(stop)
		for worker := range results {
			results[worker] = make(chan T, 1)
			running.Go(func() {
				decoder := NewDecoder(data, code, config)
				for i := worker; i < len(segments); i += len(results) {
					decoder.Seek(segments[i])
					select {
					case results[worker] <- digest(decoder):
					case <-stop:
						return
					}
				}
			})
		}
		for i, segment := range segments {
			if !yield(segment, <-results[i%len(results)]) {
				return
			}
		}
	}
}
