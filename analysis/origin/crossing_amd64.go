package origin

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/analysis/calls"
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder"
)

// arriveWith follows a crossing, and returns the subject as it is at an address on the other side.
func (w *walker) arriveWith(s subject, to dataflow.Span, detail string) (*subject, error) {
	next := s.movedTo(to)
	if !w.at.holds(next) {
		return nil, fmt.Errorf("the bytes at %v are not those that arrived, so something changed them on the way", to)
	}
	w.note(Transfer, detail)
	return &next, nil
}

// noteInput follows bytes that the kernel or the processor has given to the process that sent them, if one did.
func (w *walker) noteInput(step Step, s subject, inst instruction) (*subject, error) {
	step.Kind, step.Detail = Input, w.at.describeInput(inst, s)
	if inst.Flow != x86.Syscall || inRegister(s.Span) || receives[w.at.regs.Rax] == nil {
		w.add(step)
		return nil, nil
	}
	sender, err := w.at.tree.transfers.Sender(w.at.tree.ctx, w.at.place().Moment, arch.Addr(s.Start))
	if w.at.tree.ctx.Err() != nil {
		err = errInterrupted
	}
	if err == nil && sender.Addr != 0 {
		step.Kind = Transfer
	}
	w.add(step)
	if errors.Is(err, calls.ErrOutside) {
		return nil, nil
	}
	if err == nil {
		err = w.at.visit(place{sender.Moment, sender.TID})
	}
	if err != nil {
		return nil, err
	}
	call := fmt.Sprintf("%s(%d, ...)", sender.Call, sender.FD)
	if sender.Addr == 0 {
		w.note(Input, call+", from another descriptor")
		return nil, nil
	}
	return w.arriveWith(s, dataflow.InMemory(arch.Span(sender.Addr, min(s.Len, sender.Len))), call)
}

// crossBeginning is for a subject that nothing in its part has written since reader read it.
func (w *walker) crossBeginning(s subject, reader place) (*subject, error) {
	at := w.at
	if !at.holds(s) {
		return nil, cmp.Or(at.visit(reader), errUnexplained)
	}
	if !at.atBeginning() {
		return nil, cmp.Or(at.visit(reader), fmt.Errorf("%v had that value when the thread began", s.Span))
	}
	if child := at.PID; at.Origin.Kind == recorder.Forked {
		if err := at.visitFork(); err != nil {
			return nil, err
		}
		if s.Intersect(dataflow.InGeneral(x86.RAX, 8)).Len > 0 {
			w.note(Input, "0, the result of the fork in the child")
			return nil, nil
		}
		return w.arriveWith(s, s.Span, fmt.Sprint("inherited by process ", child))
	}
	if wasRunning := at.Beginning != "" || at.regs.ThreadPointer() != 0; wasRunning || inRegister(s.Span) {
		return nil, cmp.Or(at.visit(reader), fmt.Errorf("%v had that value when the history began", s.Span))
	}
	if given, found := at.givenAt(arch.Addr(s.Start)); found {
		return w.crossExec(s, given, reader)
	}
	mapping := at.mappingAt(arch.Addr(s.Start))
	if err := at.visit(reader); err != nil {
		return nil, err
	}
	if mapping.Path == "[stack]" {
		w.note(Input, describeBytes(s.contents)+", which was on the stack when the program started")
	} else {
		w.noteConstant(s)
	}
	return nil, nil
}

// visitFork goes from the beginning of a forked part to its parent's call.
func (c *cursor) visitFork() error {
	origin, resumed := c.Origin, c.history.Extent().Begin.PC
	return c.visit(place{Moment: recorder.Moment{Part: origin.Part, Position: recorder.Position{Tick: origin.Tick, PC: resumed - arch.SyscallLen}}})
}

// given is a byte of one of the strings that a program is started with.
type given struct {
	// list is 0 for the arguments, and 1 for the environment.
	list, index, offset int
	text                string
}

func (g given) String() string {
	return fmt.Sprintf("%s %d", [...]string{"argument", "environment variable"}[g.list], g.index)
}

func (c *cursor) stringAt(addr arch.Addr) string {
	const longest = 128 << 10
	text, _ := arch.ReadString(c.history.ReadMemory, addr, longest) // a part of it serves
	return text
}

// givenAt needs a cursor at the program's first instruction.
func (c *cursor) givenAt(addr arch.Addr) (g given, found bool) {
	for slot := c.regs.SP() + 8; g.list < 2 && addr > slot; slot += 8 {
		start := c.word(slot)
		if start == 0 {
			g = given{list: g.list + 1}
			continue
		}
		if g.text = c.stringAt(start); start <= addr && addr <= start+arch.Addr(len(g.text)) {
			g.offset = int(addr - start)
			return g, true
		}
		g.index++
	}
	return g, false
}

// crossExec follows a string to the program that passed it to execve, if that was recorded.
func (w *walker) crossExec(s subject, g given, reader place) (*subject, error) {
	at, origin, program := w.at, w.at.Origin, path.Base(w.at.Executable)
	s = s.movedTo(s.Part(0, min(s.Len, uint64(len(g.text)-g.offset+1))))
	if lists, err := at.visitExec(origin); err == nil {
		if start := at.findString(arch.Addr(lists[g.list]), g); start != 0 {
			return w.arriveWith(s, dataflow.InMemory(arch.Span(start+arch.Addr(g.offset), s.Len)), fmt.Sprintf("%v of %s", g, program))
		}
	}
	if err := at.visit(reader); err != nil {
		return nil, err
	}
	w.note(Input, fmt.Sprintf("%v, %s", g, excerpt(append([]byte(g.text), 0), g.offset, len(s.contents))))
	return nil, nil
}

// visitExec goes to the call that began a part, and returns its arguments and its environment.
func (c *cursor) visitExec(origin recorder.Origin) (lists [2]uint64, _ error) {
	if origin.Kind == recorder.NoOrigin {
		return lists, errUnrecordedExec
	}
	child := c.PID
	if err := c.visit(place{Moment: recorder.Moment{Part: origin.Part, Position: recorder.Position{Tick: origin.Tick}}}); err != nil {
		return lists, err
	}
	if c.PID != child {
		return c.visitSpawn()
	}
	for end := origin.Tick; c.history.Position().Tick == end; {
		if inst, err := c.instruction(); err == nil && inst.Flow == x86.Syscall {
			break
		}
		if err := c.stepForward(); err != nil {
			return lists, err
		}
	}
	switch c.regs.Rax {
	case unix.SYS_EXECVE:
		return [2]uint64{c.regs.Rsi, c.regs.Rdx}, nil
	case unix.SYS_EXECVEAT:
		return [2]uint64{c.regs.Rdx, c.regs.R10}, nil
	}
	return lists, errUnrecordedExec
}

var errUnrecordedExec = errors.New("the exec was not recorded")

var spawnNames = regexp.MustCompile(`^(__GI_)?(__)?posix_spawnp?(@|$)`)

// visitSpawn goes back from a vfork to its posix_spawn. The child's own exec is not recorded.
func (c *cursor) visitSpawn() (lists [2]uint64, _ error) {
	for _, f := range c.stack() {
		if spawnNames.MatchString(f.symbol()) {
			_, function := c.program().extent(f.pc)
			err := c.runTo(c.backAlone, []inferior.Breakpoint{{Addr: function.Start}})
			return [2]uint64{c.regs.R8, c.regs.R9}, err
		}
	}
	return lists, errUnrecordedExec
}

// findString returns where a list has a string, or 0. An interpreter shifts the arguments.
func (c *cursor) findString(list arch.Addr, g given) (found arch.Addr) {
	for i := 0; i <= g.index; i++ {
		start := c.word(list + arch.Addr(8*i))
		if start == 0 {
			break
		}
		if c.stringAt(start) == g.text {
			found = start
		}
	}
	return found
}

// isInFile reports whether a subject is what a file has at that place, and cannot be written.
func (c *cursor) isInFile(s subject) bool {
	m := c.mappingAt(arch.Addr(s.Start))
	if m.Inode == 0 || m.Shared || m.Prot&unix.PROT_WRITE != 0 || c.files.File(m.Inode) == nil {
		return false
	}
	stored := make([]byte, s.Len)
	_, err := c.files.File(m.Inode).ReadAt(stored, int64(m.Offset+s.Start-uint64(m.Start)))
	return err == nil && bytes.Equal(stored, s.contents)
}
