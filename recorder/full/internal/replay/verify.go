//go:build amd64

package replay

import (
	"slices"

	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// Verify replays the file from its beginning or a snapshot, to a snapshot or its end. It returns the position up
// to which memory and vector registers were checked, beside the general ones. It tells progress how far it has come.
func (f *File) Verify(from recorder.Position, to tracefile.Mark, progress func(recorder.Position)) (checked recorder.Position, err error) {
	k := newSeeker(f)
	defer k.dropSession()
	err = f.contain(func() error {
		if err := k.startBefore(from); err != nil {
			return err
		}
		s := k.session
		for s.Position().Before(to.Position) {
			f.feedWatchdog()
			if _, err := s.move(to.Position, nil); err != nil {
				return err
			}
			progress(later(from, s.Position()))
		}
		if s.Position() != to.Position || eventlog.Checksum(&s.Guest.Regs) != to.Check {
			return s.diverged("it does not arrive at %v with the same registers", to.Position)
		}
		return s.compareThreads(f.history.Checkpoints.AtOrBefore(to.Position))
	})
	return f.history.Checked.Reach(from), err
}

// compareThreads checks the threads that are not running against a checkpoint, if that stands at the same position.
func (s *Session) compareThreads(c *history.Checkpoint) error {
	alike := func(a, b *history.Thread) bool {
		return a.ID == b.ID && (a.ID == s.Current || a.Regs.PC() == b.Regs.PC() && eventlog.Checksum(&a.Regs) == eventlog.Checksum(&b.Regs))
	}
	if c.Position() == s.Position() && !slices.EqualFunc(s.Threads, c.Threads, alike) {
		return s.diverged("its threads are different")
	}
	return nil
}
