//go:build amd64

package full

import (
	"fmt"
	"os"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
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

// Verify replays the run to its end, on a tracer's thread of its own, and fails at the first
// difference. It tells progress what share of that is done.
func (r *Run) Verify(progress func(share float64)) (verdict recorder.Verdict, err error) {
	err = ptrace.Run(func(tracer *ptrace.Tracer) error {
		file, err := r.open(tracer)
		if err != nil {
			return err
		}
		defer file.Close()
		begin, end := file.History().Begin(), file.End().Position
		checked, err := file.Verify(func(at recorder.Position) { progress(float64(at.Tick-begin.Tick) / float64(end.Tick-begin.Tick+1)) })
		verdict = recorder.Verdict{Begin: begin, End: end, Checked: checked}
		return err
	})
	return verdict, err
}
