//go:build amd64

package replay

import (
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// Verify replays the file to its end. It returns the position up to which memory and vector registers
// were checked, beside the general ones. It tells progress how far it has come.
func (f *File) Verify(progress func(recorder.Position)) (checked recorder.Position, err error) {
	k, begin, end := newSeeker(f), f.history.Begin(), f.End()
	defer k.dropSession()
	err = f.contain(func() error {
		if err := k.startBefore(begin); err != nil {
			return err
		}
		s := k.session
		for s.Position().Before(end.Position) {
			f.feedWatchdog()
			if _, err := s.move(end.Position, nil); err != nil {
				return err
			}
			progress(s.Position())
		}
		if s.Position() != end.Position || eventlog.Checksum(&s.Guest.Regs) != end.Check {
			return s.diverged("it does not arrive at the end with the same registers")
		}
		return nil
	})
	return f.history.Checked.Reach(begin), err
}
