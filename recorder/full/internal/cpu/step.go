//go:build amd64

package cpu

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
)

// Stepped is what running one instruction came to.
type Stepped struct {
	// Ran is false if a signal came first. That is then the last of the task's Signals.
	Ran    bool
	Access *Access
}

// Step runs the instruction at the pc where it lies, or one iteration if it repeats.
// It counts the tick only of an instruction whose outcome is not for the log.
func (c *CPU) Step(inst *codecache.Instruction) (Stepped, error) {
	before, slots := c.Guest, c.Points.slots
	var watched Watched
	if c.Points.checked {
		accessed, known := inst.Accesses(nil, &before.Regs)
		slots = c.Points.slotsFor(accessed)
		if !known {
			accessed = []arch.Range{Everything}
		}
		watched = c.Remember(accessed...)
	}
	stop, regs, err := c.execute(before.Regs, slots, c.Task.TID.Step)
	if err != nil || stop.Cause == Signalled {
		return Stepped{}, err
	}
	if stop.Cause != Debug || inst.Opcode == x86.OpInt1 { // the instruction's own signal
		c.Task.Signals = append(c.Task.Signals, stop.Info)
	}
	if stop.Cause == Fault {
		return Stepped{}, nil
	}
	if inst.Opcode != x86.OpPopf { // after stepping one of those, Linux takes its own trap flag for the program's
		regs.Eflags &^= arch.TrapFlag
	}
	c.Guest.Regs, c.Guest.Repeats = regs, 0
	switch {
	case inst.Repeats() && regs.Rip == before.Regs.Rip:
		c.Guest.Repeats = before.Repeats + uint64(uint32(before.Regs.Rcx-regs.Rcx))
	case inst.Class == codecache.Ordinary && inst.Ticks():
		c.Guest.Tick++
	case inst.Opcode == x86.OpPushf:
		err = c.clearPushedTrapFlag()
	}
	stepped := Stepped{Ran: true}
	if stop.Cause == Debug && err == nil {
		stepped.Access, err = c.triggered(instructionStart(before))
	}
	if stepped.Access == nil {
		stepped.Access = c.Changed(watched)
	}
	if stepped.Access != nil {
		stepped.Access.Before = instructionStart(before)
	}
	return stepped, err
}

func instructionStart(guest codecache.Guest) recorder.Position {
	return recorder.Position{Tick: guest.Tick, PC: guest.Regs.PC()}
}

// execute runs from regs, for one instruction or up to a trap.
func (c *CPU) execute(regs arch.Registers, slots hwbp.Slots, how func(unix.Signal) error) (Stop, arch.Registers, error) {
	if err := c.load(&regs, &slots); err != nil {
		return Stop{}, regs, err
	}
	stop, err := c.Task.resume(how)
	if err == nil {
		regs, err = c.Task.TID.Registers()
	}
	regs.Eflags &^= arch.ResumeFlag
	regs.OrigRax = arch.NoSyscall
	return stop, regs, err
}

// clearPushedTrapFlag hides that a pushf was stepped.
func (c *CPU) clearPushedTrapFlag() error {
	var high [1]byte
	addr := c.Guest.Regs.SP() + 1
	if _, err := c.Memory.Read(addr, high[:]); err != nil {
		return err
	}
	high[0] &^= arch.TrapFlag >> 8
	return c.Memory.Write(addr, high[:])
}

// StringAccesses returns the memory that the next count iterations of a string instruction access.
func StringAccesses(inst *codecache.Instruction, regs *arch.Registers, count uint64) []arch.Range {
	streams, _ := inst.Accesses(nil, regs)
	const userSpace = 1 << 47
	for i, first := range streams {
		size := arch.Addr(min(count, userSpace) * first.Len())
		if regs.Eflags&arch.DirectionFlag != 0 {
			streams[i].Start = first.End - min(size, first.End)
		} else {
			streams[i].End = first.Start + size
		}
	}
	return streams
}

// unwatchedRepeats returns how many of count iterations stay clear of checked watchpoints.
func (c *CPU) unwatchedRepeats(inst *codecache.Instruction, count uint64) uint64 {
	if !c.Points.checked {
		return count
	}
	for _, stream := range StringAccesses(inst, &c.Guest.Regs, count) {
		for _, w := range c.Points.watchpoints {
			if !w.Range.Overlaps(stream) {
				continue
			}
			part := w.Range.Intersect(stream)
			distance := part.Start - stream.Start
			if c.Guest.Regs.Eflags&arch.DirectionFlag != 0 {
				distance = stream.End - part.End
			}
			count = min(count, uint64(distance)/inst.ElementSize())
		}
	}
	return count
}

// maxRepeats keeps one call of Repeat to some milliseconds.
const maxRepeats = 16 << 20

// Repeat is Step, but runs up to count iterations if the instruction repeats.
func (c *CPU) Repeat(inst *codecache.Instruction, count uint64) (Stepped, error) {
	before := c.Guest
	if inst.Class != codecache.Ordinary || !inst.Repeats() {
		return c.Step(inst)
	}
	count = c.unwatchedRepeats(inst, min(count, before.Regs.Rcx, maxRepeats))
	if count <= 1 {
		return c.Step(inst)
	}
	regs := before.Regs
	regs.Rip, regs.Rcx = uint64(c.Cache.PlaceRepeat(inst)), count
	stop, after, err := c.execute(regs, c.Points.slots, c.Task.TID.Continue)
	done := count - after.Rcx
	switch {
	case err != nil:
		return Stepped{}, err
	case done == 0 && stop.Cause == Fault:
		return c.Step(inst)
	case done == 0:
		return Stepped{}, nil
	}
	ended := after.Rip != regs.Rip && inst.ComparisonEnded(after.Eflags)
	after.Rip, after.Rcx = before.Regs.Rip, before.Regs.Rcx-done
	c.Guest.Regs, c.Guest.Repeats = after, before.Repeats+done
	if ended || after.Rcx == 0 {
		c.Guest.Regs.Rip, c.Guest.Repeats = uint64(inst.End()), 0
	}
	stepped := Stepped{Ran: true}
	if stop.Cause == Debug {
		stepped.Access, err = c.triggered(instructionStart(before))
	}
	return stepped, err
}
