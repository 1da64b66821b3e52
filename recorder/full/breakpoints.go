//go:build amd64

package full

import (
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
)

// breakpoints are the user's, and hold in the past and the present alike.
type breakpoints struct {
	points *cpu.Points
	shown  *view
}

// SetBreakpoint implements inferior.Process. In the past it accepts any address, since code may be there at another time.
func (bs breakpoints) SetBreakpoint(b inferior.Breakpoint) error {
	if !bs.shown.inPast() && !b.Hardware {
		if _, err := bs.shown.ReadMemory(b.Addr, make([]byte, 1)); err != nil {
			return err
		}
	}
	bs.points.SetBreakpoint(b)
	return nil
}

// ClearBreakpoint implements inferior.Process.
func (bs breakpoints) ClearBreakpoint(addr arch.Addr, hardware bool) error {
	bs.points.ClearBreakpoint(addr, hardware)
	return nil
}

// SetWatchpoint implements inferior.Process.
func (bs breakpoints) SetWatchpoint(w inferior.Watchpoint) error {
	const userSpaceEnd, maxWatched = 1<<47 - amd64.PageSize, 1 << 30
	if r := w.Range; r.End <= r.Start || r.End > userSpaceEnd || r.Len() > maxWatched {
		return fmt.Errorf("cannot watch %v to %v: a watchpoint covers from 1 byte to 1 GiB of the program's addresses", r.Start, r.End)
	}
	bs.points.SetWatchpoint(w)
	return nil
}

// ClearWatchpoint implements inferior.Process.
func (bs breakpoints) ClearWatchpoint(w inferior.Watchpoint) error {
	bs.points.ClearWatchpoint(w)
	return nil
}
