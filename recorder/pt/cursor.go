//go:build amd64

package pt

import (
	"errors"
	"fmt"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// cursor is the user's place in the history. A Position's Tick counts the instructions from the
// beginning. The methods need a paused process, and take a history that cannot be read for an empty one.
type cursor struct {
	trace   *tracing
	library symbols.Library
	history *history // nil until needed, and again once the process has run
	reach   uint64   // of the history's excerpt
	past    *moment  // nil at the present
	// visited says that the user has been in the past, which makes the client forget the present's signals.
	visited bool
	assume  bool
	// resumptions counts the times that the real process has run on, each of which ends the marks.
	resumptions uint64
}

// indexed returns the history of the whole trace, in which alone positions have their numbers.
func (c *cursor) indexed() (*history, error) {
	if c.history == nil || c.history.snapshot.partial {
		if err := c.index(wholeReach, ignoreProgress); err != nil {
			return nil, err
		}
	}
	return c.history, nil
}

// extend replaces the history by one that goes further back.
func (c *cursor) extend(proceed progress) error {
	if c.history == nil {
		return c.index(firstReach, proceed)
	}
	return c.index(min(reachGrowth*c.reach, wholeReach), proceed)
}

// index makes the history of an excerpt. The user stays as far from the present as before.
func (c *cursor) index(reach uint64, proceed progress) error {
	snapshot, err := c.trace.excerpt(reach, proceed)
	if err != nil {
		return err
	}
	now, err := newPresent(c.trace.engine, &c.library)
	if err != nil {
		return err
	}
	h, err := newHistory(snapshot, &c.trace.notes, now, proceed)
	if err != nil {
		return err
	}
	var back position
	if c.past != nil {
		back = c.history.end - c.past.at
	}
	c.forgetHistory()
	c.history, c.reach = h, reach
	c.AssumeFrames(c.assume)
	c.moveTo(max(h.end-back, 0))
	return nil
}

// AssumeFrames chooses whether to show what holds only if the program left its saved registers alone.
func (c *cursor) AssumeFrames(assume bool) {
	c.assume = assume
	if c.history == nil {
		return
	}
	for _, t := range c.history.threads {
		t.frames.Assume = assume
	}
	c.history.window = nil
	c.moveTo(c.position())
}

func (c *cursor) forgetHistory() {
	if c.history != nil {
		c.history.code.close()
	}
	c.history, c.past = nil, nil
}

// Current implements inferior.Recorded.
func (c *cursor) Current() ptrace.TID {
	if c.past != nil {
		return c.past.run.thread.tid
	}
	return c.trace.current
}

// InPast reports whether the user is anywhere but at the present.
func (c *cursor) InPast() bool { return c.past != nil }

func (c *cursor) position() position {
	if c.past == nil {
		return c.history.end
	}
	return c.past.at
}

func (c *cursor) moveTo(at position) {
	c.past = nil
	if at < c.history.end {
		c.past, c.visited = c.history.momentAt(at), true
	}
}

func (c *cursor) gapStop(reason inferior.Reason, why string) *inferior.Stop {
	return &inferior.Stop{Reason: reason, TID: c.Current(), Message: fmt.Sprintf("passed a gap in the history (%s); you can go on from here", why)}
}

func (h *history) describe(at position) recorder.Position {
	var pc arch.Addr
	if at < h.end {
		r := h.runAt(at)
		pc = h.step(r.thread, r.thread.done(at)).pc
	}
	return recorder.Position{Tick: recorder.Tick(at), PC: pc}
}

// Position returns where the user is.
func (c *cursor) Position() recorder.Position {
	if c.past == nil {
		return c.Extent().Present
	}
	h, err := c.indexed()
	if err != nil {
		return recorder.Position{}
	}
	return h.describe(c.position())
}

const markFormat = recorder.MarkPrefix + "%d-%d"

// Mark names the user's place by its distance from the present, which takes no reading of the trace.
func (c *cursor) Mark() string {
	var back position
	if c.past != nil {
		back = c.history.end - c.past.at
	}
	return fmt.Sprintf(markFormat, c.resumptions, back)
}

// GoToMark moves to a place that Mark has named.
func (c *cursor) GoToMark(mark string) error {
	var resumptions uint64
	var back position
	if _, err := fmt.Sscanf(mark, markFormat, &resumptions, &back); err != nil || back < 0 {
		return fmt.Errorf("%q is not a place as `monitor when briefly` shows it", mark)
	}
	if resumptions != c.resumptions {
		return errors.New("the program has run on since, and a PT history cannot find that place again: use `bookmark` beforehand")
	}
	if back == 0 {
		c.past = nil
		return nil
	}
	if c.history == nil || back > c.history.end-c.history.floor {
		if _, err := c.indexed(); err != nil {
			return err
		}
	}
	if back > c.history.end {
		return fmt.Errorf("%s is outside the history, which has %d instructions", mark, c.history.end)
	}
	c.moveTo(c.history.end - back)
	return nil
}

// Extent describes the history. Its log is the packets.
func (c *cursor) Extent() (extent recorder.Extent) {
	h, err := c.indexed()
	if err != nil {
		return extent
	}
	extent.Begin, extent.Present, extent.Bound = h.describe(0), h.describe(h.end), c.trace.config.Bound
	if regs, err := c.trace.engine.Registers(c.trace.current); err == nil {
		extent.Present.PC = regs.PC()
	}
	if h.end == 0 {
		extent.Begin = extent.Present
	}
	extent.LogBytes = h.snapshot.packetBytes()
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
func (c *cursor) GoTo(goal recorder.Position) error {
	h, err := c.indexed()
	switch at := position(goal.Tick); {
	case err != nil:
		return err
	case goal.Tick > recorder.Tick(h.end):
		return fmt.Errorf("%v is outside the history, which has %d instructions", goal, h.end)
	case at < h.end && goal.PC != 0 && h.describe(at) != goal:
		return fmt.Errorf("the history has no position %v: the numbers change when its oldest part is dropped", goal)
	default:
		c.moveTo(at)
		return nil
	}
}

// Time returns the timestamps on each side of the user's position.
func (c *cursor) Time() (last, next clock.Time) {
	next = clock.Now()
	if c.past == nil {
		return next, next
	}
	h, now := c.history, c.past.run.tsc
	last = h.snapshot.Timing.timeOf(now)
	if i := sort.Search(len(h.runs), func(i int) bool { return h.runs[i].tsc > now }); i < len(h.runs) {
		next = h.snapshot.Timing.timeOf(h.runs[i].tsc)
	} else if frozen := h.snapshot.Frozen; frozen != 0 {
		next = max(frozen, last)
	}
	return last, next
}

// PositionAt returns the position of the last instruction that began before t.
func (c *cursor) PositionAt(t clock.Time) recorder.Position {
	h, err := c.indexed()
	if err != nil {
		return recorder.Position{}
	}
	at := h.end
	if i := sort.Search(len(h.runs), func(i int) bool { return h.snapshot.Timing.timeOf(h.runs[i].tsc) >= t }); i < len(h.runs) {
		at = h.runs[i].start
	} else if h.snapshot.Frozen == 0 {
		return c.Extent().Present
	}
	return h.describe(max(at-1, 0))
}
