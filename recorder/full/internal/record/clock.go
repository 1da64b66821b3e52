//go:build amd64

package record

import (
	"slices"
	"time"

	"github.com/backstep-dev/backstep/linux/clock"
)

// Clock turns the time stamp counter's readings, which events have, into times.
type Clock struct {
	scale     clock.Scale
	stoppedAt clock.TSC
}

// sample keeps the pairs of readings by which it converts about a second apart.
func (c *Clock) sample() {
	if n := len(c.scale); n < 2 || clock.Now().Sub(c.scale[n-1].Time) > time.Second {
		c.scale.Add(clock.ReadPair())
	}
}

// TimeOf converts a reading that has been made since recording began.
func (c *Clock) TimeOf(tsc clock.TSC) clock.Time {
	if c.scale[len(c.scale)-1].TSC < tsc {
		c.scale.Add(clock.ReadPair())
	}
	time, _ := c.scale.Time(tsc) // the history's beginning has left two pairs
	return time
}

// StoppedAt returns when the program was last paused.
func (c *Clock) StoppedAt() clock.TSC { return c.stoppedAt }

// Scale returns a copy of what converts the readings so far.
func (c *Clock) Scale() clock.Scale {
	c.TimeOf(clock.ReadTSC())
	return slices.Clone(c.scale)
}
