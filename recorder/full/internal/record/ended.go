//go:build amd64

package record

import (
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// Ended is the history of a program that runs on unrecorded.
type Ended struct {
	History *history.History
	End     tracefile.Mark
	// Digest is that of the end, or nil.
	Digest *digest.Digest
	Clock  *Clock
	// Reason completes "the program ...".
	Reason  string
	held    []*space.File
	program *programInfo
}

// CheckFiles looks for changes to the files that the checkpoints map.
func (e *Ended) CheckFiles() error {
	for _, file := range e.held {
		file.Check(true)
		if file.Lost() {
			return fmt.Errorf("the history needs %q, which has changed and was too large to keep", file.Name)
		}
	}
	return nil
}

// crowded is an unrecordable after which the program needs all that the history holds.
type crowded struct{ unrecordable }

// noteEnd keeps the history as far as the last turn, if err says that the program cannot be recorded.
func (l *runLoop) noteEnd(err error) {
	lack, isCrowded := errors.AsType[crowded](err)
	reason, ok := errors.AsType[unrecordable](err)
	if isCrowded {
		reason, ok = lack.unrecordable, true
	}
	if !ok {
		return
	}
	t, sink, before := l.current(), l.log.sink, l.turnBegan
	unchanged := t != nil && t.isStopped() && t.call == nil && l.mark() == before
	switch {
	case sink.pending != nil:
		if unchanged {
			sink.writeDigest()
		}
		sink.flush(before)
	case !isCrowded && l.keepsEnded:
		if sound := l.soundUntil(); sound.Before(before.Position) {
			before, unchanged = sound, false
		}
		if unchanged {
			_ = l.checkpoints.take() // without it the end is checked by its registers alone
		}
		l.ended = &Ended{End: before, Clock: l.clock, Reason: string(reason), program: l.program}
	}
}

// partWithHistory takes the history of a process that is about to be released, or returns nil if that cannot last.
func (p *process) partWithHistory() *Ended {
	if e := p.loop.ended; e != nil && p.partWith(e) {
		return e
	}
	return nil
}

// partWith gives the history to e, if it can last. Without a Digest it ends in a gap.
func (p *process) partWith(e *Ended) bool {
	a := p.space
	if a.history == nil || a.historyParted || a.history.Clones.AnyForProgramToReap() {
		return false
	}
	p.checkpoints.dropReplay()
	sound := e.Digest != nil || a.history.Break(history.Gap{End: e.End.Position, Check: e.End.Check, Reason: e.Reason})
	if !sound || a.history.InGap(e.End.Position) {
		return false
	}
	for _, file := range a.mapped.all() {
		if file.System {
			e.held = append(e.held, file.File)
		} else { // nothing will tell when the program lets go of it
			p.checkpoints.mappings.unmapped.release(file.File)
		}
	}
	e.History, a.historyParted = a.history, true
	return true
}
