//go:build amd64

package replay

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

// An audit replays up to the live process, for the recorder to learn what other processes have
// done to that. The replay is the log's account of the program, so whatever differs is not in the log.

// Unlogged returns the memory in which the live process differs from a replay of its log, outside
// skipped. It reports whether the replay got there, with the same registers. An error means that there could be none.
func (t *Timeline) Unlogged(live *history.Machine, skipped pages.Runs) (_ pages.Runs, arrived bool, _ error) {
	k, present := t.auditor, live.Position()
	if err := k.startBefore(present); err != nil {
		return nil, false, err
	}
	err := k.runTo(present)
	s := k.session
	if _, killed := s.Task.TID.Registers(); killed != nil {
		k.dropSession()
		return nil, false, history.ErrCloneKilled
	}
	if err != nil || s.Position() != present || eventlog.Checksum(&s.Guest.Regs) != eventlog.Checksum(&live.Guest.Regs) {
		k.dropSession()
		return nil, false, nil //nolint:nilerr // that it has diverged is the finding
	}
	different, err := digest.Diff(
		digest.Process{TID: live.Task.TID, Memory: live.Memory, Space: live.Space},
		digest.Process{TID: s.Task.TID, Memory: s.Memory, Space: s.Space}, skipped)
	return different, true, err
}

// Untouched reports whether the program is known not to have read or written any of ranges between two positions.
func (t *Timeline) Untouched(from, to recorder.Position, ranges []arch.Range) bool {
	k := newUnchecked(t.auditor.source)
	defer k.dropSession()
	if from.Before(k.source.History().Begin()) || k.startBefore(from) != nil || k.runTo(from) != nil {
		return false
	}
	points := new(cpu.Points)
	for _, r := range ranges {
		points.SetWatchpoint(inferior.Watchpoint{Range: r, Access: inferior.Read | inferior.Write})
	}
	for k.session.Points = points; k.session.Position().Before(to); {
		if access, err := k.session.move(to, nil); access != nil || err != nil {
			return false
		}
	}
	return true
}
