//go:build amd64

package full

import (
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
)

// Events implements recorder.Journal. The process must be paused.
func (n *navigator) Events(from recorder.Tick, visit func(*recorder.Event) bool) error {
	if err := n.checkFiles(); err != nil {
		return err
	}
	return replay.Events(n.source, from, visit)
}

// checkFiles keeps the user's place, if a mapped file has changed under a live history.
func (n *navigator) checkFiles() error {
	switch {
	case n.source.File() != nil, n.timeline.View.Diverted():
		return nil
	case n.view.inPast():
		return n.GoTo(n.Position())
	}
	return n.timeline.Prepare()
}

// SetWitness implements recorder.Witnessed.
func (n *navigator) SetWitness(w recorder.Witness) { n.client.Witness = w }

// Events implements recorder.Journal, on a tracer's thread of its own.
func (r *Run) Events(from recorder.Tick, visit func(*recorder.Event) bool) error {
	return ptrace.Run(func(tracer *ptrace.Tracer) error {
		file, err := r.open(tracer)
		if err != nil {
			return err
		}
		defer file.Close()
		return replay.Events(file, from, visit)
	})
}
