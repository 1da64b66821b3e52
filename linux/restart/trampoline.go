package restart

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/program"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// trampoline is code that makes the steps on the stack, and returns to the program as its call would
// have. It lies in the padding at the end of the vDSO, and keeps no state there. From the stack pointer up:
//
//	for each step: its number and arguments; the result that leads to the next step; its base;
//	               the poll events that end the call; the address of the saved registers
//	the steps' data; when the call began, and its number; the pollfd
//	the saved registers
//
// The call's result is the last step's plus its base. If that step fails it is the base, or without one the error.
type trampoline struct {
	code    string
	returns arch.Addr // where its system call does
}

// noteSize is that of the time, the number and the poll's data, which ends with the pollfd.
const noteSize = 16 + pollDataSize

// Leave readies a thread that is about to be detached, with the signals in pending, to finish its
// call by itself. Where that cannot be done, the program gets the Result so far.
func (c *Call) Leave(tid ptrace.TID, pending ptrace.SignalSet) error {
	status, err := procfs.ReadStatus(tid)
	pending |= status.Pending | status.SharedPending
	if c.finished || err != nil || pending&status.Caught&^status.Blocked != 0 {
		return nil
	}
	regs, err := tid.Registers()
	if err != nil {
		return err
	}
	c.NoteIn(&regs)
	if !c.enterTrampoline(tid, &regs) && c.done == 0 {
		repeat(&regs)
	}
	return tid.SetRegisters(&regs)
}

// enterTrampoline reports false if the call needs none, or can have none.
func (c *Call) enterTrampoline(tid ptrace.TID, regs *arch.Registers) bool {
	memory, err := ptrace.OpenMemory(tid)
	if err != nil {
		return false
	}
	defer memory.Close()
	t := c.thread(Caller{TID: tid, Memory: memory, Args: Args(regs)})
	if c.leavesShort(t) {
		return false
	}
	if _, timed := t.timeout(c.row); c.done == 0 && !timed && !c.pollsFirst(tid) {
		return false
	}
	// No unwind table covers the trampoline. A timeout that starts again does less harm than a lock that is never released.
	if c.done == 0 && program.TraitsOf(tid).Cancels {
		return false
	}
	savedAt, saved := saveRegisters(tid, regs)
	if saved == nil {
		return false
	}
	steps, frame := c.frame(t, savedAt)
	start, ok := trampolines[c.is32Bit].install(tid, memory)
	if !ok || memory.Write(steps, append(frame, saved...)) != nil {
		return false
	}
	enter(regs, start, steps)
	return true
}

// frame returns where the first step is, and what lies from there to the saved registers.
func (c *Call) frame(t thread, saved arch.Addr) (arch.Addr, []byte) {
	const pollfdSize = 8
	const neverReturned = 1 << 31 // as a 32-bit number too, it is no count and no error
	p := planner{Call: c, thread: t, room: saved - noteSize - Room}
	var steps []byte
	add := func(step Step, base int64, ending uint64) {
		next := uint64(step.count)
		if next == 0 {
			next = neverReturned
		}
		steps = appendWords(steps, t.word, uint64(step.Number))
		steps = appendWords(steps, t.word, step.Args[:]...)
		steps = appendWords(steps, t.word, next, uint64(base), ending, uint64(saved))
	}
	poller := planner{Call: c, thread: t, room: saved - pollDataSize}
	if !c.onlyPpoll() {
		poller.data = make([]byte, pollDataSize-pollfdSize)
	}
	poll := poller.poll()
	switch {
	case !c.pollsFirst(t.TID):
	case c.done == 0:
		add(poll, c.expired(), 0)
	case c.row.Waits == syscalls.ToSend:
		add(poll, c.done, unix.POLLHUP)
	default:
		add(poll, c.done, 0)
	}
	step := p.rest(c.done)
	add(step, c.done, 0)
	if done := c.done + step.count; step.count > 0 {
		last := p.rest(done)
		last.count = 0
		add(last, done, 0)
	}
	frame := slices.Concat(steps, p.data, make([]byte, Room-len(p.data)),
		appendWords(nil, 8, uint64(c.began), uint64(c.made)), poller.data)
	return p.room - arch.Addr(len(steps)), frame
}

// install returns where the trampoline starts in a process.
func (t trampoline) install(tid ptrace.TID, memory *ptrace.Memory) (arch.Addr, bool) {
	const margin = 128 // before it, to be sure that it is padding
	maps, _ := procfs.Maps(tid)
	for _, m := range maps {
		if !slices.Contains(hosts, m.Path) {
			continue
		}
		start, found := m.End-arch.Addr(len(t.code)), make([]byte, margin+len(t.code))
		if _, err := memory.Read(start-margin, found); err != nil {
			continue
		}
		unused := slices.ContainsFunc(padding, func(fill string) bool { return strings.ReplaceAll(string(found), fill, "") == "" })
		if string(found[margin:]) == t.code || unused && memory.Write(start, []byte(t.code)) == nil {
			return start, true
		}
	}
	return 0, false
}

func interruptedCall(regs *arch.Registers) bool {
	errno := syscalls.Errno(uint64(regs.SyscallResult()))
	return regs.SyscallNumber() >= 0 && (errno == unix.EINTR || syscalls.Restarts(errno))
}

// Reclaim undoes Leave, for a thread that has been stopped while it waits in the trampoline. It
// makes regs those of the program's own call, ended early, and returns when that began.
func Reclaim(memory *ptrace.Memory, regs *arch.Registers) (clock.Time, bool) {
	start, rest, waits := waitingStep(regs)
	if !waits {
		return 0, false
	}
	ours := trampolines[regs.Is32Bit()].code
	code := make([]byte, len(ours))
	if _, err := memory.Read(start, code); err != nil || string(code) != ours {
		return 0, false
	}
	t := thread{Caller{Memory: memory}, wordSize(regs.Is32Bit())}
	step := t.words(rest, 4)
	base, savedAt := int64(int32(step[1])), step[3]
	note := thread{t.Caller, 8}.words(savedAt-noteSize, 2)
	restoreRegisters(t, savedAt, int(note[1]), regs)
	if base <= 0 {
		base = -int64(unix.EINTR)
	}
	regs.SetSyscallResult(base)
	return clock.Time(note[0]), true
}
