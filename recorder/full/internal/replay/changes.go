//go:build amd64

package replay

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Change is a change of some bytes, as one process saw it.
type Change struct {
	// At is just before it.
	At       recorder.Position
	TID      ptrace.TID
	Old, New []byte
	// Found says that the process did not make it, and only found it made.
	Found bool
	// It was made, or found, between these times.
	From, To clock.TSC
	// InTurn says that no other process could run meanwhile.
	InTurn bool
}

// ChangeFinder searches a file for the changes of a range of memory. It implements recorder.Replayer.
type ChangeFinder struct {
	*seeker
	watched arch.Range
	points  cpu.Points
}

// FindChanges calls search with a finder, whose clone it then ends. An error of proceed, which is asked often, ends the search.
func (f *File) FindChanges(watched arch.Range, proceed func() error, search func(*ChangeFinder) error) error {
	c := &ChangeFinder{seeker: newSeeker(f), watched: watched}
	c.points.SetWatchpoint(inferior.Watchpoint{Range: watched, Access: inferior.Write})
	defer c.dropSession()
	var refusal error
	c.job.yield = func(struct{}) bool {
		refusal = proceed()
		return refusal == nil
	}
	err := f.contain(func() error { return search(c) })
	return cmp.Or(refusal, err)
}

// Scan implements recorder.Replayer.
func (c *ChangeFinder) Scan(end recorder.Position, effort int, found func(recorder.Position, Change)) (recorder.Position, error) {
	s := c.session
	for effort > 0 && s.Position().Before(end) {
		event, err := s.due()
		if err != nil {
			return end, err
		}
		change := Change{TID: s.Current, Old: s.ReadSome(c.watched), Found: event != nil && !c.writes(event)}
		s.Points = &c.points
		access, err := s.move(end, nil)
		if err == nil {
			err = c.poll(true)
		}
		if err != nil {
			return end, err
		}
		if access == nil {
			continue
		}
		effort--
		change.At, change.New = access.Before, s.ReadSome(c.watched)
		if !bytes.Equal(change.Old, change.New) {
			err = c.date(&change, event != nil)
			found(change.At, change)
		}
		if err != nil {
			return end, err
		}
	}
	return s.Position(), nil
}

// date completes a change that the session has just made.
func (c *ChangeFinder) date(change *Change, byEvent bool) error {
	s := c.session
	change.InTurn = !s.Space.HasAny(c.watched, space.Exposed|space.Unknown)
	change.From, change.To = s.TSC, s.TSC
	if byEvent {
		return nil
	}
	next, err := EventAt(c.source, s.Cursor)
	change.To = max(s.TSC, c.source.Clock().StoppedAt())
	if next != nil {
		change.To = next.Header().TSC
	}
	return err
}

// writes reports whether it is the program's own doing if the event that is due changes the bytes.
func (c *ChangeFinder) writes(event eventlog.Record) bool {
	made := slices.ContainsFunc(event.Made(), c.watched.Overlaps)
	return made && (event.Header().Kind != eventlog.Instruction || c.stores()) // its event has what it read, too
}

// stores reports whether the instruction at the pc stores to the bytes.
func (c *ChangeFinder) stores() bool {
	const movs, stos = 0xa4, 0xaa
	inst, regs := c.session.Fetch(), &c.session.Guest.Regs
	if opcode := inst.Opcode &^ 1; opcode == movs || opcode == stos {
		streams := cpu.StringAccesses(&inst, regs, max(regs.Rcx, 1))
		return streams[len(streams)-1].Overlaps(c.watched)
	}
	operand, described := inst.Operand(inst.Code[:])
	if !described || operand.Role == x86.OtherRole {
		return !inst.IsString() && !inst.OnlyLoads() && !inst.OnlyLoadsWidely() && inst.Flow == x86.Next
	}
	inst.Disp = operand.Disp
	return operand.Role != x86.Loads && arch.Span(inst.Address(regs), uint64(operand.Size)).Overlaps(c.watched)
}
