//go:build amd64

package replay

import (
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// skipBack returns the earliest position from which, by a recording's summaries, there is no hit before end.
func (c *scanner) skipBack(end recorder.Position) recorder.Position {
	file := c.source.File()
	for file != nil {
		summary := file.part.SummaryBefore(end)
		if summary == nil || c.mayHitIn(summary) {
			break
		}
		end = summary.From
	}
	return end
}

func (c *scanner) mayHitIn(s *tracefile.Summary) bool {
	settings := &c.client.Settings
	return settings.CatchSyscall != nil || s.Signals&^settings.PassSignals != 0 || c.client.Points.MayHit(s.Ran.Overlaps, s.Written.Overlaps)
}
