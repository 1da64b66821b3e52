package target

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/pt"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// ptSaver is `monitor save-pt`.
type ptSaver struct {
	recorders recorders
	events    kernelEvents
	ending    func() bool
}

func (s ptSaver) save(p *process, args []string) (string, error) {
	path := strings.Join(args, " ")
	if path == "" {
		return "", errors.New("name the file to write, as in `monitor save-pt perf.data`")
	}
	if err := p.Suspend(); err != nil {
		return "", err
	}
	snapshot, err := s.snapshot(p)
	if err != nil {
		return "", err
	}
	entries, err := s.events.entries(p)
	if err != nil && !errors.As(err, new(noEventsError)) {
		return "", err
	}
	var file bytes.Buffer
	if err := snapshot.WritePerfData(&file, filepath.Base(p.executable), kernel.Samples(entries)); err != nil {
		return "", err
	}
	options := output.Options{Inputs: output.Inputs{Program: p.executable, Process: p.PID}, StdoutInUse: true, Ending: s.ending}
	if err := output.WriteFile(path, file.Bytes(), options); err != nil {
		return "", err
	}
	return fmt.Sprintf("Wrote %d bytes to %s on the stub's machine, for `backstep decode` or `perf script`.", file.Len(), path), nil
}

// snapshot returns the packets of a process's history, whichever kind that is.
func (s ptSaver) snapshot(p *process) (*pt.Snapshot, error) {
	switch engine := p.Engine.(type) {
	case *pt.Process:
		return engine.Snapshot()
	case *full.Process:
		return s.recorders.openSoftware(engine).Snapshot()
	}
	return nil, p.recording.whyNoHistory()
}
