//go:build amd64

package record

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// Ring writes histories that have stayed in memory, each once it has ended.
type Ring struct {
	Saver *Saver
	// Wants says whether to write the history of a process that has exited or been killed, with a shell's status.
	Wants func(pid ptrace.TID, status int, killed bool) bool
	// Progress is Export's.
	Progress func(share float64)
	// waiting are the histories of processes that run on, and are not to wait for the writing.
	waiting []*Export
}

// Flush writes the histories of the processes that have been released. Call it once they run again.
func (r *Ring) Flush() {
	for _, x := range r.waiting {
		r.save(x)
		x.history.Close()
	}
	r.waiting = nil
}

func (r *Ring) save(x *Export) {
	if err := x.Save(r.Saver); err != nil {
		r.Saver.out.Fail(err)
	}
}

func (r *Ring) wants(pid ptrace.TID, ending tracefile.Ending) bool {
	const killedBase = 128
	switch ending.Fate {
	case tracefile.Exited:
		return r.Wants(pid, ending.Status, false)
	case tracefile.Killed:
		return r.Wants(pid, killedBase+ending.Status, true)
	}
	return ending.Fate != tracefile.Execed
}

// ringKeeper notes what a Ring will need of a process, and cannot have once that has gone. Without a Ring it does nothing.
type ringKeeper struct {
	ring  *Ring
	clock *Clock
	last  markedDigest
	// lastFile is the latest whose sources have been asked for.
	lastFile space.FileID
}

func (k *ringKeeper) noteDigest(a *addressSpace) {
	if k.ring != nil {
		k.last = a.digestHere()
	}
}

// noteFiles has the sources of new files kept now, since they may be edited long before the history is written.
func (k *ringKeeper) noteFiles(a *addressSpace) {
	for k.ring != nil && k.lastFile < a.history.Files.Last() {
		k.lastFile++
		if file := a.history.Files.Get(k.lastFile); file != nil {
			k.ring.Saver.sources.of(a.pid, file)
		}
	}
}

// finishRing hands the history to the Ring, as finish ends a part.
func (s *sink) finishRing(stops []inferior.Stop) {
	k, h, ending := s.keeper, s.history, s.endingBy(stops)
	s.keeper.ring = nil
	if h == nil || len(h.Checkpoints) == 0 || !k.ring.wants(s.pid, ending) {
		return
	}
	x := &Export{
		history: h, program: s.program, endedAt: clock.ReadTSC(), ending: ending, last: k.last, end: k.last.Mark,
		tail: slices.Clone(s.Cache.Calls.Peek()), Progress: k.ring.Progress, Notify: s.notify,
	}
	x.scale = k.clock.Scale()
	if s.ending.Fate != tracefile.Stopped && s.status != GivenUp { // else it may be in the midst of an event
		x.end = s.mark()
	}
	broken := s.changedAtEnd()
	if dated, ok := errors.AsType[datedBreak](broken); ok {
		reason, _ := errors.AsType[historyBreak](broken)
		s.notify(fmt.Sprintf("the end of the history cannot be replayed: %v", reason))
		if !h.Break(history.Gap{End: dated.sound.Position, Check: dated.sound.Check, Reason: string(reason)}) {
			return
		}
	}
	if s.status == Gone || h.Clones.AnyForProgramToReap() {
		k.ring.save(x)
		return
	}
	k.ring.waiting, s.historyParted = append(k.ring.waiting, x), true
}
