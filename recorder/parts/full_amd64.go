package parts

import (
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

func readParts(file *recfile.Reader, history uint64) ([]recorder.Part, loader, error) {
	contents, err := full.OpenRecording(file, history)
	if err != nil {
		return nil, nil, err
	}
	return contents.Parts(), func(part int, progress func(int64)) (Run, error) { return contents.Load(part, progress) }, nil
}

// Replay starts the part, paused at its beginning.
func (r *Recording) Replay(tracer *ptrace.Tracer, options ReplayOptions) (Replay, error) {
	return r.Run.(*full.Run).Replay(tracer, full.Config{StopAtExit: options.StopAtExit, HitsWhereResumed: options.HitsWhereResumed, Notify: options.Notify})
}

// NewClock returns a clock at the part's beginning.
func (r *Recording) NewClock() Clock { return r.Run.(*full.Run).NewClock() }
