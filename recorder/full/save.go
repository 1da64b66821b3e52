//go:build amd64

package full

import (
	"errors"

	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/library"
	"github.com/backstep-dev/backstep/recorder/full/internal/record"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// Saver writes the histories of any number of processes to one file, each as a part of it.
// A failure to write is the Writer's to tell, and never stops a process.
type Saver = record.Saver

// NewSaver starts a recording. Finish must precede the closing of the Writer. Any goroutine may call notify.
func NewSaver(out *recfile.Writer, sources recorder.Sources, notify func(string)) *Saver {
	return record.NewSaver(out, sources, notify)
}

// Ring has a Saver write histories only once they have ended.
type Ring = record.Ring

// Pool shares one bound among the histories of a tree.
type Pool = record.Pool

// NewPool returns one with no history in it.
func NewPool(bound uint64) *Pool { return record.NewPool(bound) }

// Library keeps translated code from one process for the next.
type Library = library.Library

// Export is a live history that is ready to be saved.
type Export = record.Export

// Exporter is the ability of an engine to give its history to a file. The process must be paused, and the user may be anywhere.
type Exporter interface {
	Export() (*Export, error)
}

var (
	_ Exporter             = (*Process)(nil)
	_ Exporter             = (*Ended)(nil)
	_ recorder.CrashTeller = (*Process)(nil)
)

// Export implements Exporter.
func (p *Process) Export() (*Export, error) {
	if earlier, ok := p.control.(*earlierControl); ok {
		return earlier.ended.Export(), nil
	}
	live, ok := p.control.(*liveControl)
	if !ok {
		return nil, errors.New("this is the replay of a recording: copy that file instead")
	}
	return live.session.Export()
}

// Export implements Exporter.
func (e *Ended) Export() (*Export, error) {
	if err := e.source.Replayable(); err != nil {
		return nil, err
	}
	return e.source.ended.Export(), nil
}

// Crashed implements recorder.CrashTeller.
func (p *Process) Crashed() bool {
	if live, ok := p.control.(*liveControl); ok {
		return live.session.Outlook().Fate == tracefile.Killed
	}
	file, ok := p.control.(*fileControl)
	return ok && file.end.part.Fate == tracefile.Killed
}
