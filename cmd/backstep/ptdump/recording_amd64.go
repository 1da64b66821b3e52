package ptdump

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/parts"
	"github.com/backstep-dev/backstep/recorder/pt"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// ticksAtOnce bounds how much of a recording is held as packets. A tick makes one or two bytes.
var ticksAtOnce recorder.Tick = 1 << 23

// showRecording replays a part of a recording, and shows it as a series of traces.
// The replay stands still while one is shown, so a slow output holds nothing up.
func showRecording(options *Options, files *files, show showFunc) error {
	recording, err := parts.Open(parts.Source{Path: options.Path, Part: options.Part, History: options.History}, options.Messages)
	if err != nil {
		return err
	}
	defer recording.Close()
	files.stored = recording.Run.FileNamed
	events, err := kernel.StoredEntries(recording.File, recording.Part.PID)
	if err != nil {
		return fmt.Errorf("%s: %w", options.Path, err)
	}
	return ptrace.Run(func(tracer *ptrace.Tracer) (err error) {
		process, err := recording.Run.(*full.Run).Replay(tracer, full.Config{StopAtExit: true, Notify: func(string) {}})
		if err != nil {
			return fmt.Errorf("%s: %w", options.Path, err)
		}
		defer func() { err = errors.Join(err, process.Kill()) }()
		extent := process.Extent()
		for from := extent.Begin; from.Before(extent.Present); {
			to := recorder.Position{Tick: from.Tick + ticksAtOnce}
			if extent.Present.Before(to) {
				to = extent.Present
			}
			file, err := packetsBetween(process, from, to, kernel.Samples(events))
			if err != nil {
				return fmt.Errorf("%s: %w; what precedes it is shown", options.Path, err)
			}
			if err := show(file, float64(to.Tick-from.Tick)/float64(extent.Present.Tick-extent.Begin.Tick+1)); err != nil {
				return err
			}
			from, events = to, nil
		}
		return nil
	})
}

// packetsBetween returns what `monitor save-pt` would write for a stretch of the history.
func packetsBetween(process *full.Process, from, to recorder.Position, events []perfdata.Sample) (*perfdata.File, error) {
	if err := process.GoTo(from); err != nil { // which leaves a checkpoint for the next replay to start from
		return nil, err
	}
	snapshot, err := pt.SoftwareBetween(process, from, to)
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	if err := snapshot.WritePerfData(&data, "", events); err != nil {
		return nil, err
	}
	file, err := perfdata.Read(data.Bytes())
	if err != nil {
		return nil, err
	}
	for i, m := range file.Mappings {
		file.Mappings[i].Writable = m.Code == nil // the replay gives all code that cannot change unseen
	}
	return file, file.Damage
}
