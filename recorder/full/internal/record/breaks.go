//go:build amd64

package record

import (
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// datedBreak is a historyBreak that leaves the history sound up to a mark. Any other voids all of it.
type datedBreak struct {
	error
	sound tracefile.Mark
}

func (b datedBreak) Unwrap() error { return b.error }

// brokenSince dates err, if it is a historyBreak, no later than a mark.
func brokenSince(sound tracefile.Mark, err error) error {
	reason, ok := errors.AsType[historyBreak](err)
	if dated, has := errors.AsType[datedBreak](err); !ok || has && dated.sound.Before(sound.Position) {
		return err
	}
	return datedBreak{reason, sound}
}

// mark returns the present position. No task may be running instructions.
func (a *addressSpace) mark() tracefile.Mark {
	return tracefile.Mark{Position: a.Position(), Check: eventlog.Checksum(&a.Guest.Regs)}
}

// restartOnBreak begins another part of the history if err is a historyBreak. It returns any other error as it is.
func (k *checkpointer) restartOnBreak(err error) error {
	reason, ok := errors.AsType[historyBreak](err)
	if !ok {
		return err
	}
	dated, _ := errors.AsType[datedBreak](brokenSince(k.soundUntil(), err))
	if !errors.As(err, new(datedBreak)) {
		dated.sound = tracefile.Mark{}
	}
	k.dropReplay()
	kept := k.sink.breakOff(reason, dated.sound)
	if !k.sink.begun() {
		kept = k.history.Break(history.Gap{End: dated.sound.Position, Check: dated.sound.Check, Reason: string(reason)})
	}
	if kept {
		k.notify(fmt.Sprintf("the history has a gap here, and what came before is kept: %v", reason))
	} else {
		k.notify(fmt.Sprintf("history starts afresh here: %v", reason))
	}
	return k.beginHistory(kept && !k.sink.begun())
}

// breakOff ends the part at a mark, and reports whether anything is left of it.
func (s *sink) breakOff(reason historyBreak, sound tracefile.Mark) bool {
	if s.pending == nil {
		return false
	}
	if sound.Before(s.first) {
		s.end(tracefile.Ending{Fate: tracefile.Invalidated, Text: string(reason)})
		return false
	}
	s.writeVectors()
	s.flush(tracefile.Mark{})
	s.end(tracefile.Ending{Fate: tracefile.Broken, Text: string(reason), Sound: sound})
	return true
}

// soundUntil returns the present, or the position from which on tasks may have seen what a call under way has done.
func (a *addressSpace) soundUntil() tracefile.Mark {
	sound := a.mark()
	for _, c := range a.overstaying {
		if c.breaksHistory() && c.overstay.sound.Before(sound.Position) {
			sound = c.overstay.sound
		}
	}
	return sound
}
