package target

import (
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// SaveTo has every history that begins from now on, and the kernel's events, written to a recording.
func (t *Target) SaveTo(out *recfile.Writer) {
	if t.saver = full.NewSaver(out); t.journal != nil {
		t.journal.SaveTo(out)
	}
}

// Flush brings the recording up to date, without stopping any process.
func (t *Target) Flush() {
	for _, p := range t.processes {
		if recorded, ok := p.engine.(*full.Process); ok {
			recorded.Flush()
		}
	}
}

// Choose says whether a process, whose one thread is stopped, is to be recorded once it is
// resumed. It reports whether it will be: one that is recorded already stays so.
func (t *Target) Choose(pid gdbstub.ID, wanted bool) (bool, error) {
	return ask(t, pid, func(p *process) (bool, error) {
		if p.recorded() != nil {
			return true, nil
		}
		if p.history.wanted = wanted; !wanted {
			return false, nil
		}
		return true, p.pause()
	})
}

// Ended pauses a process. If it turns out to have ended, it returns the stop that says how.
func (t *Target) Ended(pid gdbstub.ID) (stop gdbstub.Stop, ended bool) {
	p, err := t.process(pid)
	if err != nil || p.pause() != nil || len(p.engine.Threads()) > 0 {
		return stop, false
	}
	for next, ok := p.engine.NextStop(); ok; next, ok = p.engine.NextStop() {
		if next.Reason == inferior.Exited || next.Reason == inferior.Killed {
			stop, _ = t.accept(p, next) // only other stops can fail
			return stop, true
		}
	}
	return stop, false
}
