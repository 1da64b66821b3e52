package origin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/parts"
)

var (
	errBeginning   = errors.New("it is older than the history")
	errInterrupted = errors.New("the search was interrupted")
)

// cursor is one thread at a position of a history, which it moves through. It implements expr.Thread.
type cursor struct {
	history parts.Replay
	ctx     context.Context
	// moving is called often while it is.
	moving func()
	tid    ptrace.TID
	regs   arch.Registers
}

func (c *cursor) Registers() *arch.Registers { return &c.regs }

func (c *cursor) ExtraRegisters() (arch.ExtraRegisters, error) {
	return c.history.ExtraRegisters(c.tid)
}

func (c *cursor) Read(addr arch.Addr, buffer []byte) error {
	_, err := c.history.ReadMemory(addr, buffer)
	return err
}

func (c *cursor) choose(tid ptrace.TID) (err error) {
	c.tid = tid
	c.regs, err = c.history.Registers(tid)
	return err
}

// await finishes a move, and chooses the thread that has stopped.
func (c *cursor) await(started error) (inferior.Stop, error) {
	for err := started; err == nil; err = c.history.Handle(ptrace.Event{Kind: ptrace.Woken}) {
		c.moving()
		if c.ctx.Err() != nil {
			return inferior.Stop{}, cmp.Or(c.history.Pause(), errInterrupted)
		}
		stop, stopped := c.history.NextStop()
		switch {
		case !stopped:
			time.Sleep(time.Until(c.history.Deadline()))
		case stop.Reason == inferior.HistoryBegin && stop.Message == "":
			return stop, errors.Join(errBeginning, c.choose(stop.TID))
		case stop.Reason == inferior.HistoryBegin || stop.Gone():
			return stop, errors.New(stop.Message)
		default:
			return stop, c.choose(stop.TID)
		}
	}
	return inferior.Stop{}, cmp.Or(started, errors.New("the replay has failed"))
}

func (c *cursor) stepBack() error {
	_, err := c.await(c.history.Reverse(c.tid, true, true))
	return err
}

// backToWrite goes to just before the last write to some memory, by any thread.
func (c *cursor) backToWrite(r arch.Range) error {
	watch := inferior.Watchpoint{Range: r, Access: inferior.Write, EveryWrite: true}
	if err := c.history.SetWatchpoint(watch); err != nil {
		return err
	}
	_, err := c.await(c.history.Reverse(c.tid, false, false))
	return errors.Join(err, c.history.ClearWatchpoint(watch))
}

// peekAhead calls look after the thread's next instruction, and comes back.
func (c *cursor) peekAhead(look func()) error {
	at, tid := c.history.Position(), c.tid
	_, err := c.await(c.history.Resume(map[ptrace.TID]inferior.Action{tid: {Step: true}}))
	if err != nil {
		return err
	}
	look()
	return cmp.Or(c.history.GoTo(at), c.choose(tid))
}

// instruction is the one at a cursor.
type instruction struct {
	x86.Inst
	writes []dataflow.Write
}

func (c *cursor) instruction() (instruction, error) {
	code := make([]byte, x86.MaxLen)
	n, _ := c.history.ReadMemory(c.regs.PC(), code) // it may end with its page
	inst, err := x86.Decode(code[:n], x86.Mode64)
	if err != nil {
		return instruction{}, fmt.Errorf("the code at %v cannot be read", c.regs.PC())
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

func (c *cursor) holds(s dataflow.Span, contents []byte) bool {
	return bytes.Equal(c.contents(s), contents)
}

// isPointer reports whether a span holds the address of something.
func (c *cursor) isPointer(s dataflow.Span) bool {
	return s.Len == 8 && c.Read(arch.Addr(arch.Word(c.contents(s))), make([]byte, 1)) == nil
}
