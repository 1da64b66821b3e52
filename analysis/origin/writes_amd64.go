package origin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/inferior"
)

var errUnexplained = errors.New("no instruction accounts for its value here, as when a signal handler is entered, or a debugger or another process writes it")

// subject is what is being followed.
type subject struct {
	dataflow.Span
	contents []byte
	// badAddress says that it is an address that is invalid.
	badAddress bool
}

// subjectAt fails if the contents are unavailable.
func (c *cursor) subjectAt(s dataflow.Span) (subject, error) {
	contents := c.contents(s)
	if contents == nil {
		return subject{}, fmt.Errorf("the contents of %v are unavailable", s)
	}
	return subject{Span: s, contents: contents}, nil
}

func (s subject) narrowed(to dataflow.Span) subject {
	return subject{to, s.contents[to.Start-s.Start:][:to.Len], s.badAddress}
}

// movedTo returns the subject as it is in another span, which may be shorter.
func (s subject) movedTo(to dataflow.Span) subject {
	return subject{to, s.contents[:to.Len], s.badAddress}
}

func (s subject) addresses() arch.Range { return arch.Span(arch.Addr(s.Start), s.Len) }

var stackPointer = dataflow.InGeneral(x86.RSP, 8)

// write is the one that gave a subject its contents, or some of them.
type write struct {
	dataflow.Write
	inst instruction
	// foreign says that another process made it, in shared memory. It is Outside, and inst is where it was noticed.
	foreign bool
}

// onlySaves reports whether it is a push or a pop of a register.
func (w *write) onlySaves() bool {
	return w.Kind == dataflow.Copy && (w.inst.Pushes() || w.inst.Pops()) && !w.inst.HasModRM
}

// preference orders the writes that make up a subject: the constant bytes of a widened value are not its origin.
var preference = map[dataflow.Kind]int{dataflow.Unknown: 0, dataflow.Copy: 1, dataflow.Computed: 2, dataflow.Outside: 3, dataflow.Constant: 4}

func (i instruction) writeOf(s dataflow.Span) (found write, writes bool) {
	for _, w := range i.writes {
		if w.To.Intersect(s).Len > 0 && (!writes || preference[w.Kind] < preference[found.Kind]) {
			found, writes = write{Write: w, inst: i}, true
		}
	}
	return found, writes
}

func (i instruction) outside(s dataflow.Span) write {
	return write{Write: dataflow.Write{To: s, Kind: dataflow.Outside}, inst: i}
}

// lastWrite goes to just before the last write of a subject in the cursor's part.
func (c *cursor) lastWrite(s subject) (write, error) {
	if s.Space == dataflow.Memory {
		return c.lastMemoryWrite(s)
	}
	const nearby = 128
	for steps, skips := 1, true; ; steps++ {
		w, found, err := c.undoInstruction(s)
		switch {
		case err != nil:
		case found && skips && c.restores(w, s):
			if skips, err = c.skipCall(s); !skips {
				return w, err
			}
		case found:
			return w, nil
		case skips && steps%nearby == 0:
			skips, err = c.skipToWrite(s, c.stack())
		}
		if err != nil {
			return w, err
		}
	}
}

// restores reports whether a write gives a register back to the caller, as it was saved.
func (c *cursor) restores(w write, s subject) bool {
	if !w.onlySaves() || s.Space != dataflow.General || !slices.Contains(preserved, dwarfNumbers[s.Start/8]) {
		return false
	}
	frames := c.stack()
	return len(frames) > 1 && frames[1].called && (&cursor{regs: frames[1].regs}).holds(s)
}

// skipCall goes from a function's restoring of a register to its callers' last write of that, past any number of calls.
// It stays if that does not give the subject, as when what was saved has been overwritten.
func (c *cursor) skipCall(s subject) (skipped bool, _ error) {
	from := c.place()
	_, err := c.skipToWrite(s, c.stack()[1:])
	return c.place() != from, err
}

// undoInstruction steps back, and returns the write of a subject in registers if the instruction is one.
func (c *cursor) undoInstruction(s subject) (w write, found bool, err error) {
	after := c.regs
	if err := c.stepBack(); err != nil {
		return w, false, err
	}
	inst, err := c.instruction()
	if err != nil {
		return w, false, err
	}
	w, found = inst.writeOf(s.Span)
	switch {
	case inst.Flow == x86.Syscall && c.regs.Rax == unix.SYS_RT_SIGRETURN:
		err = c.skipHandler(&after)
	case !ranAlone(inst, &c.regs, &after):
		// It is a function of the vDSO, or a handler was entered before it.
		if s.Intersect(dataflow.InGeneral(x86.RAX, 8)).Len > 0 && c.inVDSO() {
			return inst.outside(s.Span), true, nil
		}
	case found:
		return w, true, nil
	}
	if err == nil && !c.holds(s) {
		err = errUnexplained
	}
	return w, false, err
}

// ranAlone reports whether an instruction is all that lies between two states.
func ranAlone(inst instruction, before, after *arch.Registers) bool {
	const mostPopped = 1 << 16
	next := before.PC() + arch.Addr(inst.Len)
	switch {
	case inst.Flow == x86.Next || inst.Flow == x86.Syscall:
		return after.PC() == next || inst.Repeats() && after.PC() == before.PC()
	case inst.Flow.Direct():
		return after.PC() == next || after.PC() == inst.Target(before.PC())
	}
	return after.Rsp+8-before.Rsp <= mostPopped // a handler's frame lies beyond the red zone
}

// skipHandler goes from a handler's return to before its signal.
func (c *cursor) skipHandler(resumed *arch.Registers) error {
	for c.regs.Rsp != resumed.Rsp {
		if err := c.stepBack(); errors.Is(err, errBeginning) {
			return errUnexplained
		} else if err != nil {
			return err
		}
	}
	if c.regs.Rip != resumed.Rip { // the handler has edited its context, or has cut a call short
		return errUnexplained
	}
	return nil
}

// results are the registers in which a function returns something.
var results = []dataflow.Span{dataflow.InGeneral(x86.RAX, 8), dataflow.InGeneral(x86.RDX, 8), dataflow.InVector(0, 2*64)}

// writersOf returns breakpoints wherever the functions of some frames may write a register. By the calling
// convention, another function that changes a register that is in use gives it as its result, or restores it.
func (c *cursor) writersOf(s dataflow.Span, frames []*frame) (points []inferior.Breakpoint, known bool) {
	isResult := slices.ContainsFunc(results, func(r dataflow.Span) bool { return r.Intersect(s).Len > 0 })
	anyState := dataflow.State{Registers: &arch.Registers{Rcx: 1}}
	var seen []*function
	for i, frame := range frames {
		f := c.program().functionAt(frame.pc)
		if frame.signal || i == 0 && len(f.instructions) == 0 {
			return nil, false
		}
		if slices.Contains(seen, f) {
			continue
		}
		seen = append(seen, f)
		for _, each := range f.instructions {
			_, writes := instruction{each.Inst, dataflow.Writes(&each.Inst, each.code, anyState)}.writeOf(s)
			if writes {
				points = append(points, inferior.Breakpoint{Addr: each.addr})
			}
			if isResult && (each.Flow == x86.Call || each.Flow == x86.IndirectCall) {
				points = append(points, inferior.Breakpoint{Addr: each.next()})
			}
		}
	}
	return points, true
}

// skipToWrite goes back at full speed to just after a distant write of a register, if it can. It reports whether to try again.
func (c *cursor) skipToWrite(s subject, frames []*frame) (again bool, _ error) {
	points, known := c.writersOf(s.Span, frames)
	if !known {
		return true, nil
	}
	from := c.place()
	err := c.backToWriter(s.Span, points)
	if (err == nil || errors.Is(err, errBeginning)) && (c.tid != from.tid || !c.holds(s)) {
		return false, c.visit(from) // some code does not keep to the convention
	}
	return true, err
}

// backToWriter goes to the last hit of what writersOf returns, and then past any write there.
func (c *cursor) backToWriter(s dataflow.Span, points []inferior.Breakpoint) error {
	if err := c.runTo(c.backAlone, points); err != nil {
		return err
	}
	inst, err := c.instruction()
	if _, writes := inst.writeOf(s); writes {
		return c.stepForward()
	}
	return err
}

// skipCounting goes from an instruction that counts in a register to just after the last other one that wrote that.
func (c *cursor) skipCounting(s subject) (subject, error) {
	points, known := c.writersOf(s.Span, c.stack())
	if !known {
		return s, nil
	}
	from, counting := c.place(), c.regs.PC()
	err := c.backToWriter(s.Span, slices.DeleteFunc(points, func(b inferior.Breakpoint) bool { return b.Addr == counting }))
	if errors.Is(err, errBeginning) {
		return s, c.visit(from)
	}
	s.contents = c.contents(s.Span)
	return s, err
}

func (c *cursor) lastMemoryWrite(s subject) (write, error) {
	for {
		if err := c.backToWrite(s.addresses()); err != nil {
			return write{}, err
		}
		inst, err := c.instruction()
		if err != nil {
			return write{}, err
		}
		if c.history.FindsWritten(s.addresses()) {
			w := inst.outside(s.Span)
			w.foreign = true
			return w, nil
		}
		if !c.misses(inst, s) || !c.holds(s) {
			return c.identify(s, inst)
		}
	}
}

// identify says how the cursor's instruction gives a subject in memory its contents.
func (c *cursor) identify(s subject, inst instruction) (write, error) {
	if w, writes := inst.writeOf(s.Span); writes && w.Kind == dataflow.Copy { // which its source bears out
		return w, nil
	}
	return c.confirm(s, inst)
}

// misses reports whether a watchpoint can stop at an instruction that does not write a subject. A debug register also
// traps the bytes that a store's mask leaves out, and an xsave is recorded with all the room that one could need.
func (c *cursor) misses(inst instruction, s subject) bool {
	const alwaysSaved = 576
	if inst.SavesXState() {
		return s.Start-uint64(inst.Address(&c.regs)) >= alwaysSaved
	}
	_, writes := inst.writeOf(s.Span)
	return !writes && inst.Flow == x86.Next && inst.HasMemory() && !c.inVDSO()
}

// confirm runs the instruction at which a subject in memory changes, to see that it is the cause.
func (c *cursor) confirm(s subject, inst instruction) (write, error) {
	w, writes := inst.writeOf(s.Span)
	before, result, held, ran := c.regs, arch.Addr(0), false, false
	err := c.peek(func() error {
		err := c.stepForward()
		result, held, ran = arch.Addr(c.regs.Rax), c.holds(s), ranAlone(inst, &before, &c.regs)
		return err
	})
	switch moved := dataflow.InMemory(arch.Span(result, min(before.Rsi, before.Rdx))); {
	case held && inst.Flow == x86.Syscall && before.Rax == unix.SYS_MREMAP && moved.Intersect(s.Span).Len > 0:
		from := dataflow.InMemory(arch.Span(arch.Addr(before.Rdi), moved.Len))
		return write{Write: dataflow.Write{To: moved, Kind: dataflow.Copy, From: []dataflow.Span{from}}, inst: inst}, err
	case held && writes && ran:
		return w, err
	case held && !writes && inst.Flow == x86.Syscall && ran && receives[before.Rax] != nil:
		return inst.outside(receives[before.Rax](c, s, result)), err
	case held && !writes && (inst.IsSyscall() && ran || !ran && c.inVDSO()):
		return inst.outside(s.Span), err
	}
	return w, cmp.Or(err, errUnexplained)
}

// receives has the calls that take in data. Each gives, from before the call, some bytes of a subject that it has written.
var receives = map[uint64]func(c *cursor, s subject, result arch.Addr) dataflow.Span{
	unix.SYS_READ: inBuffer, unix.SYS_PREAD64: inBuffer, unix.SYS_RECVFROM: inBuffer,
	unix.SYS_READV: changed, unix.SYS_PREADV2: changed, unix.SYS_RECVMSG: changed, unix.SYS_RECVMMSG: changed,
}

func inBuffer(c *cursor, s subject, result arch.Addr) dataflow.Span {
	return cmp.Or(s.Intersect(dataflow.Span{Space: dataflow.Memory, Start: c.regs.Rsi, Len: min(uint64(result), c.regs.Rdx)}), s.Span)
}

func changed(c *cursor, s subject, _ arch.Addr) (found dataflow.Span) {
	for i, old := range c.contents(s.Span) {
		if old != s.contents[i] {
			found = cmp.Or(found, s.Part(uint64(i), 1))
			found.Len = s.Start + uint64(i) + 1 - found.Start
		}
	}
	return cmp.Or(found, s.Span)
}

func (c *cursor) inVDSO() bool { return c.mappingAt(c.regs.PC()).Path == "[vdso]" }
