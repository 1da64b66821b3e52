package target

import (
	"errors"
	"fmt"
	"io"
)

// RecordMode says whether and how processes are recorded.
type RecordMode string

// The values of --record.
const (
	RecordAuto   RecordMode = "auto"
	RecordFull   RecordMode = "full"
	RecordPT     RecordMode = "pt"
	RecordPTSoft RecordMode = "pt-soft"
	RecordOff    RecordMode = "off"
)

// RecordModes lists them.
var RecordModes = []RecordMode{RecordAuto, RecordFull, RecordPT, RecordPTSoft, RecordOff}

// Recording is the options that concern history.
type Recording struct {
	Mode RecordMode
	// History bounds the bytes that history takes.
	History uint64
	// StopAtExit stops a process just before it ends.
	StopAtExit bool
	// Chaos varies the thread schedule, as Seed decides.
	Chaos bool
	Seed  uint64
	// Paranoid has replay check all memory at every event.
	Paranoid bool
	// Attached makes RecordAuto record a process that is attached to, though that slows it.
	Attached bool
	// KernelEvents are the trace events to collect beside the history.
	KernelEvents []string
	// PT says what the processor traces, and FreezeOn at what event it and the kernel stop.
	PT       PTOptions
	FreezeOn string
	// ClientFlushes says that the client forgets registers and memory after each monitor command.
	ClientFlushes bool
	// Warnings, unless nil, is told why a process is not recorded, for a user who does not see the Log.
	Warnings io.Writer
}

// PTOptions are the --pt-* options.
type PTOptions struct {
	Kernel, Streaming bool
	// Filters are each [FUNC@]FILE.
	Filters []string
}

// Check refuses options that cannot work on this machine, before any process is touched.
func (r *Recording) Check() error {
	if errNoRecorder != nil && (r.Mode != RecordAuto && r.Mode != RecordOff || r.Chaos || r.Paranoid) {
		return fmt.Errorf("cannot record: %w; --record=off debugs without a history", errNoRecorder)
	}
	if r.Mode == RecordPT {
		return checkPT(r.PT)
	}
	if r.PT.Kernel || r.PT.Streaming || len(r.PT.Filters) > 0 {
		return errors.New("--pt-kernel, --pt-stream and --pt-filter need --record=pt")
	}
	return nil
}
