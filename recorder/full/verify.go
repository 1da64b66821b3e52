//go:build amd64

package full

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

func (r *Run) open(tracer *ptrace.Tracer) (*replay.File, error) {
	if _, err := os.Stat("/proc/self/exe"); err != nil {
		return nil, fmt.Errorf("replay needs the proc file system: mount /proc (%w)", err)
	}
	return replay.OpenFile(r.part, tracer, r.bound)
}

// Unchecked returns the position after which the run has no digest, unless that is its end.
func (r *Run) Unchecked() (from recorder.Position, some bool) {
	from = r.part.LastDigest()
	return from, from != r.part.End.Position
}

// stretch is the run from its beginning or a snapshot to the next, or to its end, and what its verification has come to.
type stretch struct {
	from    recorder.Position
	to      tracefile.Mark
	checked recorder.Position
	err     error
}

// verifier hands a run's stretches to its workers, in order.
type verifier struct {
	*Run
	stretches []stretch
	next      atomic.Int64
	// done counts the ticks that have been replayed.
	done     atomic.Uint64
	progress func(share float64)
}

// Verify replays the run to its end on up to so many cores, and fails at the first difference.
// It tells progress, from any goroutine, what share of that is done.
func (r *Run) Verify(cores int, progress func(share float64)) (recorder.Verdict, error) {
	const workerOverhead = 32 << 20
	v, largest := &verifier{Run: r, progress: progress}, uint64(0)
	from := r.part.Begin()
	for _, s := range r.part.Snapshots {
		v.stretches = append(v.stretches, stretch{from: from, to: s.Digest.Mark, checked: from})
		from, largest = s.Position(), max(largest, s.Size)
	}
	v.stretches = append(v.stretches, stretch{from: from, to: r.part.End, checked: from})
	room := int(r.bound / (3*largest + workerOverhead)) // for a replay, and the snapshots that it keeps
	var workers sync.WaitGroup
	for range max(1, min(cores, room, len(v.stretches))) {
		workers.Go(v.work)
	}
	workers.Wait()
	return v.verdict()
}

func (v *verifier) work() {
	for {
		n := int(v.next.Add(1)) - 1
		if n >= len(v.stretches) {
			return
		}
		s := &v.stretches[n]
		s.err = ptrace.Run(func(tracer *ptrace.Tracer) error { return v.verify(tracer, s) })
		if s.err != nil {
			v.next.Store(int64(len(v.stretches)))
		}
	}
}

func (v *verifier) verify(tracer *ptrace.Tracer, s *stretch) error {
	file, err := v.open(tracer)
	if err != nil {
		return err
	}
	defer file.Close()
	total, counted := v.part.End.Tick-v.part.Begin().Tick+1, s.from.Tick
	s.checked, err = file.Verify(s.from, s.to, func(at recorder.Position) {
		v.progress(float64(v.done.Add(uint64(at.Tick-counted))) / float64(total))
		counted = at.Tick
	})
	return err
}

func (v *verifier) verdict() (recorder.Verdict, error) {
	verdict := recorder.Verdict{Begin: v.part.Begin(), End: v.part.End.Position, Checked: v.part.Begin()}
	for _, s := range v.stretches {
		if verdict.Checked == s.from {
			verdict.Checked = s.checked
		}
		if s.err != nil {
			return verdict, s.err
		}
	}
	return verdict, nil
}
