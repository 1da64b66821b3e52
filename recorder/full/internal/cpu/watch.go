//go:build amd64

package cpu

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
)

// Access is the triggering of a watchpoint.
type Access struct {
	Watchpoint inferior.Watchpoint
	Addr       arch.Addr
	// Before is where the instruction or event began.
	Before recorder.Position
}

// Stop returns the stop that reports a thread's access, or nil if that is nil.
func (a *Access) Stop(tid ptrace.TID) *inferior.Stop {
	if a == nil {
		return nil
	}
	return &inferior.Stop{Reason: inferior.HitWatchpoint, TID: tid, Watchpoint: a.Watchpoint, Addr: a.Addr}
}

// Everything is all of memory.
var Everything = arch.Range{End: ^arch.Addr(0)}

// triggered returns the access that the debug registers have just trapped, or nil.
func (c *CPU) triggered(before recorder.Position) (*Access, error) {
	if c.Task.debugRegisters.Empty() {
		return nil, nil
	}
	status, err := hwbp.ReadStatus(c.Task.TID)
	for _, slot := range c.Task.debugRegisters.Triggered(status) {
		for _, w := range c.Points.watchpoints {
			if w.Range.Overlaps(slot.Range) && slotKind(w) == slot.Kind && !c.wasWritten(w) {
				return &Access{w, max(w.Range.Start, slot.Range.Start), before}, err
			}
		}
	}
	return nil, err
}

// rememberRead copies what read watchpoints cover. x86 cannot trap reads alone, but a write shows as a change.
func (c *CPU) rememberRead() {
	c.read = c.read[:0]
	for _, w := range c.Points.watchpoints {
		if w.Access == inferior.Read && w.Range.Len() <= amd64.PageSize {
			c.read = append(c.read, watchedBytes{Access{Watchpoint: w, Addr: w.Range.Start}, c.ReadSome(w.Range)})
		}
	}
}

func (c *CPU) wasWritten(w inferior.Watchpoint) bool {
	i := slices.IndexFunc(c.read, func(old watchedBytes) bool { return old.Watchpoint == w })
	return i >= 0 && c.Changed(c.read[i:i+1]) != nil
}

// Watched holds watched bytes as they were, to find writes that debug registers cannot see.
type Watched []watchedBytes

type watchedBytes struct {
	Access
	bytes []byte
}

// Remember copies the watched bytes that lie in ranges.
func (c *CPU) Remember(ranges ...arch.Range) Watched {
	var watched Watched
	for _, w := range c.Points.watchpoints {
		for _, r := range ranges {
			if w.Access&inferior.Write != 0 && w.Range.Overlaps(r) {
				part := w.Range.Intersect(r)
				watched = append(watched, watchedBytes{Access{w, part.Start, c.Guest.Position()}, c.ReadSome(part)})
			}
		}
	}
	return watched
}

// Overwritten returns the access of an event that replaces a range, if a watchpoint wants EveryWrite there.
func (c *CPU) Overwritten(r arch.Range) *Access {
	for _, w := range c.Points.watchpoints {
		if w.EveryWrite && w.Range.Overlaps(r) {
			return &Access{w, max(w.Range.Start, r.Start), c.Guest.Position()}
		}
	}
	return nil
}

// Changed returns the first change since Remember, or nil.
func (c *CPU) Changed(watched Watched) *Access {
	for _, old := range watched {
		for i, b := range c.ReadSome(arch.Span(old.Addr, uint64(len(old.bytes)))) {
			if b != old.bytes[i] {
				old.Addr += arch.Addr(i)
				return &old.Access
			}
		}
	}
	return nil
}

// ReadSome returns r up to its first unreadable byte.
func (c *CPU) ReadSome(r arch.Range) []byte {
	data := make([]byte, r.Len())
	n, _ := c.Memory.Read(r.Start, data) // a short count says it all
	return data[:n]
}

// checks returns what translated code must check.
func (c *CPU) checks() (codecache.CheckLevel, []arch.Range) {
	if !c.Points.checked {
		return c.CheckLevel, c.Checked
	}
	ranges := slices.Clone(c.Checked)
	for _, w := range c.Points.watchpoints {
		ranges = append(ranges, w.Range)
	}
	return codecache.CheckAll, ranges
}
