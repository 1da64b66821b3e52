package full

import (
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
)

// Clock tells the times of a run's ticks, which must be asked for in order.
type Clock struct {
	part *replay.Part
	// cursor is that of the first event that has not been passed, with which records start.
	cursor  eventlog.Cursor
	records []byte
	now     clock.Time
	err     error
}

// NewClock returns a clock that stands at the run's beginning.
func (r *Run) NewClock() *Clock { return &Clock{part: r.part, now: r.part.Beginning.Clock.Time} }

// At returns when the last event before a tick ended. No time is known between events.
func (c *Clock) At(tick recorder.Tick) clock.Time {
	var passed *eventlog.Header
	for c.cursor < c.part.LogSize && c.err == nil {
		if len(c.records) == 0 {
			c.records, c.err = c.part.Records(c.cursor)
			continue
		}
		next := eventlog.First(c.records)
		if next.Header().Tick >= tick {
			break
		}
		passed, c.records, c.cursor = next.Header(), c.records[len(next):], c.cursor.After(next)
	}
	if passed != nil {
		at, _ := c.part.Scale.Time(passed.TSC) // 0 if it is not known
		c.now = max(c.now, at)
	}
	return c.now
}

// Err returns why the clock has stopped, if it has.
func (c *Clock) Err() error { return c.err }
