package origin

import (
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/recorder"
)

var errNotPointer = errors.New("it is not made from one pointer")

// pointerTo returns the register by which the cursor's instruction reaches some memory, or an empty span.
func (c *cursor) pointerTo(bytes arch.Range) dataflow.Span {
	inst, err := c.instruction()
	accessed, _ := inst.Accesses(nil, &c.regs)
	isBuffer := inst.Flow == x86.Syscall && uint64(bytes.Start)-c.regs.Rsi < c.regs.Rdx
	if err != nil || !isBuffer && !inst.IsString() && !inst.ScaledDisplacement() && !slices.ContainsFunc(accessed, bytes.Overlaps) {
		return dataflow.Span{}
	}
	return c.pointerAmong(addressRegisters(inst, &c.regs, bytes.Start), bytes.Start)
}

// pointerAmong returns the one span that points to an address or near it, or else an empty one.
func (c *cursor) pointerAmong(spans []dataflow.Span, addr arch.Addr) dataflow.Span {
	const near = 1 << 20
	spans = slices.DeleteFunc(slices.Compact(slices.Clone(spans)), func(s dataflow.Span) bool {
		return s.Len != 8 || !c.isPointer(s) && uint64(arch.Addr(arch.Word(c.contents(s)))-addr+near) > 2*near
	})
	if len(spans) != 1 {
		return dataflow.Span{}
	}
	return spans[0]
}

// followPointer goes back through the copies of a pointer to near an address, and through what was added to it, to a write
// that is wanted. direct is false if the distance between two pointers was added, as memcpy does to get from one block to another.
func (c *cursor) followPointer(pointer dataflow.Span, near arch.Addr, wanted func(subject, write) bool) (direct bool, _ error) {
	const mostWrites = 400
	direct = true
	s, err := c.subjectAt(pointer)
	for n := 0; n < mostWrites && err == nil && s.Len == 8 && s.Span != stackPointer; n++ {
		var w write
		w, err = c.lastWrite(s)
		switch {
		case errors.Is(err, errBeginning) && c.Origin.Kind == recorder.Forked && c.atBeginning():
			err = c.visitFork()
		case err != nil:
		case wanted(s, w):
			return direct, nil
		default:
			direct = direct && !c.addsDistance(w, near)
			s, err = c.earlierPointer(s, w, near)
		}
	}
	if err == nil {
		err = errNotPointer
	}
	return false, err
}

func (c *cursor) addsDistance(w write, near arch.Addr) bool {
	pointer := c.pointerAmong(w.From, near)
	offsets := slices.DeleteFunc(slices.Clone(w.From), func(from dataflow.Span) bool { return from == pointer })
	if w.Kind != dataflow.Computed || pointer.Len == 0 || len(offsets) == 0 {
		return false
	}
	operands, err := c.examine(offsets, false, func(all []*operand) bool { return all[0].fromPointers })
	return err != nil || operands[0].fromPointers
}

// earlierPointer returns what a write has made a pointer from.
func (c *cursor) earlierPointer(s subject, w write, near arch.Addr) (subject, error) {
	part := w.To.Intersect(s.Span)
	switch {
	case w.Kind == dataflow.Copy && w.Source(part) == part: // it is being aligned
		return c.subjectAt(s.Span)
	case w.Kind == dataflow.Copy && part == s.Span && c.holds(s.movedTo(w.Source(part))):
		return s.movedTo(w.Source(part)), nil
	}
	pointer := c.pointerAmong(w.From, near)
	if w.Kind != dataflow.Computed || pointer.Len == 0 {
		return s, errNotPointer
	}
	next, err := c.subjectAt(pointer)
	if err == nil && pointer == s.Span && s.Space == dataflow.General && c.isInLoop() {
		return c.skipCounting(next)
	}
	return next, err
}

// isInLoop reports whether a branch of the function leads back over the cursor.
func (c *cursor) isInLoop() bool {
	pc := c.regs.PC()
	return slices.ContainsFunc(c.program().functionAt(pc).instructions, func(inst located) bool {
		return inst.Flow == x86.Branch && inst.Target(inst.addr) <= pc && pc < inst.addr
	})
}
