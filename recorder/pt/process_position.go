package pt

import (
	"fmt"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/recorder"
)

// In a PT history, a position's Tick counts the instructions from the beginning. The methods
// here need a paused process, and take a history that cannot be read for an empty one.

func (h *history) describe(at position) recorder.Position {
	var pc arch.Addr
	if at < h.end {
		r := h.runAt(at)
		pc = h.step(r.thread, r.thread.done(at)).pc
	}
	return recorder.Position{Tick: recorder.Tick(at), PC: pc}
}

// Position returns where the user is.
func (p *Process) Position() recorder.Position {
	if p.past == nil {
		return p.Extent().Present
	}
	return p.history.describe(p.past.at)
}

// Extent describes the history. Its log is the packets.
func (p *Process) Extent() (extent recorder.Extent) {
	h, err := p.indexed()
	if err != nil {
		return extent
	}
	extent.Begin, extent.Present, extent.Bound = h.describe(0), h.describe(h.end), p.config.Bound
	if regs, err := p.Process.Registers(p.current); err == nil {
		extent.Present.PC = regs.PC()
	}
	if h.end == 0 {
		extent.Begin = extent.Present
	}
	for _, t := range h.snapshot.Threads {
		for _, piece := range t.Pieces {
			extent.LogBytes += uint64(len(piece))
		}
	}
	extent.Bytes = extent.LogBytes
	for _, m := range h.snapshot.Mappings {
		extent.Bytes += uint64(len(m.Code))
	}
	for _, t := range h.threads {
		extent.Checkpoints += len(t.segments)
	}
	return extent
}

// GoTo moves to a position.
func (p *Process) GoTo(goal recorder.Position) error {
	h, err := p.indexed()
	switch at := position(goal.Tick); {
	case err != nil:
		return err
	case goal.Tick > recorder.Tick(h.end):
		return fmt.Errorf("%v is outside the history, which has %d instructions", goal, h.end)
	case at < h.end && goal.PC != 0 && h.describe(at) != goal:
		return fmt.Errorf("the history has no position %v: the numbers change when its oldest part is dropped", goal)
	default:
		p.moveTo(at)
		return nil
	}
}

// Time returns the timestamps on each side of the user's position.
func (p *Process) Time() (last, next clock.Time) {
	if last, next = clock.Now(), clock.Now(); p.past == nil {
		return last, last
	}
	h, now := p.history, p.past.run.tsc
	last = h.snapshot.Timing.timeOf(now)
	if i := sort.Search(len(h.runs), func(i int) bool { return h.runs[i].tsc > now }); i < len(h.runs) {
		next = h.snapshot.Timing.timeOf(h.runs[i].tsc)
	} else if frozen := h.snapshot.Frozen; frozen != 0 {
		next = max(frozen, last)
	}
	return last, next
}

// PositionAt returns the position of the last instruction that began before t.
func (p *Process) PositionAt(t clock.Time) recorder.Position {
	h, err := p.indexed()
	if err != nil {
		return recorder.Position{}
	}
	at := h.end
	if i := sort.Search(len(h.runs), func(i int) bool { return h.snapshot.Timing.timeOf(h.runs[i].tsc) >= t }); i < len(h.runs) {
		at = h.runs[i].start
	} else if h.snapshot.Frozen == 0 {
		return p.Extent().Present
	}
	return h.describe(max(at-1, 0))
}
