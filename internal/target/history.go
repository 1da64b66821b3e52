package target

import (
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/internal/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// RecordMode says whether and how processes are recorded.
type RecordMode string

// The values of --record.
const (
	RecordAuto RecordMode = "auto"
	RecordFull RecordMode = "full"
	RecordOff  RecordMode = "off"
)

// RecordModes lists them.
var RecordModes = []RecordMode{RecordAuto, RecordFull, RecordOff}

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
}

func (t *Target) enableHistory() {
	if t.config.Mode != RecordOff {
		t.abilities.Reverser = t
	}
}

// Reverse starts going backwards. A process with no history is already at the beginning.
func (t *Target) Reverse(thread gdbstub.Thread, step, alone bool) error {
	return t.with(thread.PID, func(p *process) error {
		recorded, ok := p.engine.(inferior.Recorded)
		if !ok {
			t.queued = append(t.queued, gdbstub.Stop{Reason: gdbstub.HistoryBegin, Thread: thread})
			return nil
		}
		if err := p.pause(); err != nil {
			return err
		}
		if err := recorded.Reverse(ptrace.TID(thread.TID), step, alone); err != nil {
			return err
		}
		p.paused = false
		return nil
	})
}
