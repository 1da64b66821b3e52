package origin

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

var (
	errBeginning   = errors.New("it is older than the history")
	errInterrupted = errors.New("the search was interrupted")
)

// place is a thread at a moment.
type place struct {
	recorder.Moment
	tid ptrace.TID
}

// cursor is one thread at a position of a part, which it moves through. It implements expr.Thread.
type cursor struct {
	*part
	tree *tree
	tid  ptrace.TID
	regs arch.Registers
	// effort counts the moves so far, in steps of one instruction.
	effort int
}

// searchEffort is about as many steps as take as long as a short search.
const searchEffort = 100

func (c *cursor) Registers() *arch.Registers { return &c.regs }

func (c *cursor) ExtraRegisters() (arch.ExtraRegisters, error) {
	return c.history.ExtraRegisters(c.tid)
}

func (c *cursor) Read(addr arch.Addr, buffer []byte) error { return c.history.Read(addr, buffer) }

func (c *cursor) place() place {
	return place{recorder.Moment{Part: c.Part.Part, Position: c.history.Position()}, c.tid}
}

func (c *cursor) atBeginning() bool { return c.history.Position() == c.history.Extent().Begin }

func (c *cursor) choose(tid ptrace.TID) (err error) {
	c.tid = tid
	c.regs, err = c.history.Registers(tid)
	return err
}

// visit goes to a place in any part. If that names no thread, it chooses the one that runs there.
func (c *cursor) visit(p place) error {
	opened, err := c.tree.open(p.Part)
	if err != nil {
		return err
	}
	c.part = opened
	if p.Position != c.history.Position() {
		c.effort += searchEffort
		err = c.history.Seek(p.Position)
	}
	return cmp.Or(err, c.choose(cmp.Or(p.tid, c.history.Current())))
}

// arrive follows a move, and chooses the thread that has stopped.
func (c *cursor) arrive(stop inferior.Stop, err error) error {
	switch {
	case err != nil:
		_ = c.choose(c.history.Current()) // the move's error says more
		return err
	case stop.Reason == inferior.HistoryBegin && stop.Message == "":
		return cmp.Or(c.choose(stop.TID), errBeginning)
	case stop.Reason == inferior.HistoryBegin || stop.Reason == inferior.HistoryEnd || stop.Gone():
		return cmp.Or(c.choose(stop.TID), errors.New(stop.Message))
	}
	return c.choose(stop.TID)
}

func (c *cursor) stepBack() error {
	c.effort++
	return c.arrive(c.history.Back(c.tid, true, true))
}

func (c *cursor) stepForward() error {
	c.effort++
	return c.arrive(c.history.Forward(c.tid, true))
}

// backToWrite goes to just before the last write to some memory, by any thread.
func (c *cursor) backToWrite(r arch.Range) error {
	watch := inferior.Watchpoint{Range: r, Access: inferior.Write, EveryWrite: true}
	if err := c.history.SetWatchpoint(watch); err != nil {
		return err
	}
	c.effort += searchEffort
	return cmp.Or(c.arrive(c.history.Back(c.tid, false, false)), c.history.ClearWatchpoint(watch))
}

// The ways to a breakpoint.
func (c *cursor) backAlone() (inferior.Stop, error)    { return c.history.Back(c.tid, false, true) }
func (c *cursor) backInAny() (inferior.Stop, error)    { return c.history.Back(c.tid, false, false) }
func (c *cursor) forwardAlone() (inferior.Stop, error) { return c.history.Forward(c.tid, false) }
func (c *cursor) forwardInAny() (inferior.Stop, error) { return c.history.Forward(0, false) }

// runTo makes a move with some breakpoints set.
func (c *cursor) runTo(move func() (inferior.Stop, error), points []inferior.Breakpoint) error {
	for _, b := range points {
		_ = c.history.SetBreakpoint(b) // the past takes any
	}
	c.effort += searchEffort
	stop, err := move()
	for _, b := range points {
		_ = c.history.ClearBreakpoint(b.Addr, false)
	}
	return c.arrive(stop, err)
}

// stopsIf returns a breakpoint whose condition is on a thread's registers.
func (c *cursor) stopsIf(addr arch.Addr, holds func(*arch.Registers) bool) inferior.Breakpoint {
	history := c.history
	return inferior.Breakpoint{Addr: addr, Hit: func(tid ptrace.TID, _ bool) bool {
		regs, err := history.Registers(tid)
		return err == nil && holds(&regs)
	}}
}

// peek calls look, which may move the cursor, and comes back.
func (c *cursor) peek(look func() error) error {
	here := c.place()
	return cmp.Or(look(), c.visit(here))
}

// instruction is a decoded one, with what it writes in some state.
type instruction struct {
	x86.Inst
	writes []dataflow.Write
}

// decode returns the instruction at an address, and its bytes.
func (c *cursor) decode(addr arch.Addr) (x86.Inst, []byte, error) {
	code := make([]byte, x86.MaxLen)
	n, _ := c.history.ReadMemory(addr, code) // it may end with its page
	inst, err := x86.Decode(code[:n], x86.Mode64)
	if err != nil {
		err = fmt.Errorf("the code at %v cannot be read", addr)
	}
	return inst, code, err
}

func (c *cursor) instruction() (instruction, error) {
	inst, code, err := c.decode(c.regs.PC())
	if err != nil {
		return instruction{}, err
	}
	return instruction{inst, dataflow.Writes(&inst, code, dataflow.State{Registers: &c.regs, Read: c.readSpan})}, nil
}

// vectorParts are gdb's names for the parts of a vector register, in order.
var vectorParts = []string{"xmm%d", "ymm%dh", "zmm%dh"}

func (c *cursor) readSpan(s dataflow.Span, into []byte) bool {
	var whole []byte
	switch s.Space {
	case dataflow.Memory:
		return c.Read(arch.Addr(s.Start), into) == nil
	case dataflow.General:
		whole = binary.LittleEndian.AppendUint64(nil, *c.regs.General(int(s.Start / 8)))[s.Start%8:]
	case dataflow.Flags:
		for _, bit := range dataflow.FlagBits[s.Start:] {
			whole = append(whole, byte(c.regs.Eflags>>bit&1))
		}
	case dataflow.Mask:
		whole = c.readVector([]string{"k%d"}, s.Start/8)[s.Start%8:]
	case dataflow.Vector:
		whole = c.readVector(vectorParts, s.Start/64)[s.Start%64:]
	}
	return copy(into, whole) == len(into)
}

// readVector gives zeros for the parts that this processor lacks.
func (c *cursor) readVector(names []string, n uint64) []byte {
	description := hostarch.Arch(false).Describe()
	var numbers []int
	for _, name := range names {
		if number := description.Number(fmt.Sprintf(name, n)); number >= 0 {
			numbers = append(numbers, number)
		}
	}
	state, _ := c.ExtraRegisters() // then the read fails
	values, _ := description.Read(numbers, &c.regs, state)
	return append(values, make([]byte, 64-len(values))...)
}

// contents returns nil if they are unavailable.
func (c *cursor) contents(s dataflow.Span) []byte {
	contents := make([]byte, s.Len)
	if !c.readSpan(s, contents) {
		return nil
	}
	return contents
}

func (c *cursor) holds(s subject) bool { return bytes.Equal(c.contents(s.Span), s.contents) }

// word returns 0 if the memory is unavailable.
func (c *cursor) word(addr arch.Addr) arch.Addr {
	return arch.Addr(arch.Word(c.contents(dataflow.InMemory(arch.Span(addr, 8)))))
}

// isPointer reports whether a span holds the address of something, or of its end.
func (c *cursor) isPointer(s dataflow.Span) bool {
	if s.Len != 8 {
		return false
	}
	addr := arch.Addr(arch.Word(c.contents(s)))
	return c.Read(addr, make([]byte, 1)) == nil || c.Read(addr-1, make([]byte, 1)) == nil
}

// mappingAt returns an empty one if nothing is mapped there.
func (c *cursor) mappingAt(addr arch.Addr) procfs.Mapping {
	for _, m := range c.history.Mappings() {
		if m.Contains(addr) {
			return m
		}
	}
	return procfs.Mapping{}
}
