package gdbserver

import (
	"cmp"
	"errors"

	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/recorder/parts"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// openRecording comes before listening, so that no client waits on a file that is refused.
func (c *Config) openRecording() error {
	t := &c.Target
	if t.Mode != "" && t.Mode != target.RecordAuto && t.Mode != target.RecordFull || t.Chaos || len(t.KernelEvents) > 0 || t.FreezeOn != "" {
		return errors.New("a recording is replayed as it was made: give --record, --chaos, --kernel-events and --freeze-on only with a live program")
	}
	opened, err := parts.Open(parts.Source{Path: c.Replay, Part: c.ReplayPart, History: t.History}, cmp.Or(t.Warnings, c.Log))
	if err != nil {
		return err
	}
	journal, err := kernel.StoredJournal(opened.File, opened.Part.PID)
	if err != nil {
		opened.Close()
		return err
	}
	c.Server.Program.Path = opened.Part.Executable // which `run` needs
	t.Replay = &target.Replay{Recording: opened, Journal: journal}
	return nil
}
