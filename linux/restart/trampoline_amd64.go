package restart

import (
	"bytes"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// trampoline is code that makes the steps on the stack, and returns to the program as its call would
// have. It lies in the padding at the end of the vDSO, and keeps no state there. From the stack pointer up:
//
//	for each step: its number and arguments; the result that leads to the next step; its base;
//	               the poll events that end the call; the address of the saved registers
//	the steps' data; when the call began, and its number; the pollfd
//	the saved registers: the arguments, the flags and the pc
//	the red zone
//
// The call's result is the last step's plus its base. If that step fails it is the base, or without one the error.
type trampoline struct {
	code    string
	returns arch.Addr // where its system call does
}

var trampolines = map[bool]trampoline{
	false: {returns: 12, code: "" +
		"\x58\x5f\x5e\x5a\x41\x5a\x41\x58\x41\x59" + // next: pop rax, rdi, rsi, rdx, r10, r8, r9
		"\x0f\x05\x59\x5e\x5a\x5f" + // syscall; pop rcx, rsi, rdx, rdi
		"\x66\x85\x57\xfe\x75\x14" + // test [rdi-2], dx; jnz base
		"\x48\x39\xc8\x74\xe5" + // cmp rax, rcx; je next
		"\x48\x85\xc0\x78\x05" + // test rax, rax; js failed
		"\x48\x01\xc6\xeb\x05" + // add rsi, rax; jmp base
		"\x48\x85\xf6\x7e\x03" + // failed: test rsi, rsi; jle out
		"\x48\x89\xf0" + // base: mov rax, rsi
		"\x48\x89\xfc\x5f\x5e\x5a\x41\x5a\x41\x58\x41\x59" + // out: mov rsp, rdi; pop rdi, rsi, rdx, r10, r8, r9
		"\x4c\x8b\x1c\x24\x9d\x59" + // mov r11, [rsp]; popf; pop rcx
		"\x48\x8d\xa4\x24\x80\x00\x00\x00\xff\xe1"}, // lea rsp, [rsp+128]; jmp rcx
	true: {returns: 9, code: "" +
		"\x58\x5b\x59\x5a\x5e\x5f\x5d" + // next: pop eax, ebx, ecx, edx, esi, edi, ebp
		"\xcd\x80\x59\x5e\x5a\x5f" + // int 0x80; pop ecx, esi, edx, edi
		"\x66\x85\x57\xfe\x75\x10" + // test [edi-2], dx; jnz base
		"\x39\xc8\x74\xe9" + // cmp eax, ecx; je next
		"\x85\xc0\x78\x04" + // test eax, eax; js failed
		"\x01\xc6\xeb\x04" + // add esi, eax; jmp base
		"\x85\xf6\x7e\x02" + // failed: test esi, esi; jle out
		"\x89\xf0" + // base: mov eax, esi
		"\x89\xfc\x5b\x59\x5a\x5e\x5f\x5d" + // out: mov esp, edi; pop ebx, ecx, edx, esi, edi, ebp
		"\x9d\xc2\x80\x00"}, // popf; ret 128
}

const (
	savedWords = 8
	// noteSize is that of the time, the number and the pollfd.
	noteSize, pollfdSize = 24, 8
)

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
	memory, err := ptrace.OpenMemory(tid)
	if err != nil {
		return nil
	}
	defer memory.Close()
	t := c.thread(Caller{TID: tid, Memory: memory, Args: Args(&regs)})
	if c.leavesShort(t) {
		return nil
	}
	if _, timed := t.timeout(c.row.Timeout); c.done == 0 && !timed && !c.pollsFirst(tid) {
		return nil // the kernel's restart will do
	}
	sp, frame := c.frame(t, &regs)
	start, ok := trampolines[c.is32Bit].install(tid, memory)
	if !ok || memory.Write(sp, frame) != nil {
		return nil
	}
	regs.PrepareSyscall(start, 0)
	regs.Rsp = uint64(sp)
	return tid.SetRegisters(&regs)
}

// frame returns the trampoline's stack pointer, and what lies above that.
func (c *Call) frame(t thread, regs *arch.Registers) (arch.Addr, []byte) {
	const neverReturned = 1 << 31 // as a 32-bit number too, it is no count and no error
	saved := regs.SP() - redZone - arch.Addr(savedWords*t.word)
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
	poller := planner{Call: c, thread: t, room: saved - pollfdSize}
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
	args := Args(regs)
	frame := slices.Concat(steps, p.data, make([]byte, Room-len(p.data)),
		appendWords(nil, 8, uint64(c.began), uint64(regs.SyscallNumber())), poller.data,
		appendWords(nil, t.word, args[:]...), appendWords(nil, t.word, regs.Flags(), uint64(regs.PC())))
	return p.room - arch.Addr(len(steps)), frame
}

// install returns where the trampoline starts in a process.
func (t trampoline) install(tid ptrace.TID, memory *ptrace.Memory) (arch.Addr, bool) {
	const margin = 128 // of zeros before it, to be sure that they are padding
	maps, _ := procfs.Maps(tid)
	i := slices.IndexFunc(maps, func(m procfs.Mapping) bool { return m.Path == "[vdso]" })
	if i < 0 {
		return 0, false
	}
	start := maps[i].End - arch.Addr(len(t.code))
	found := make([]byte, margin+len(t.code))
	if _, err := memory.Read(start-margin, found); err != nil {
		return 0, false
	}
	if string(found[margin:]) == t.code {
		return start, true
	}
	return start, len(bytes.Trim(found, "\x00")) == 0 && memory.Write(start, []byte(t.code)) == nil
}

// Reclaim undoes Leave, for a thread that has been stopped while it waits in the trampoline. It
// makes regs those of the program's own call, ended early, and returns when that began.
func Reclaim(memory *ptrace.Memory, regs *arch.Registers) (clock.Time, bool) {
	errno, ours := syscalls.Errno(uint64(regs.SyscallResult())), trampolines[regs.Is32Bit()]
	if regs.SyscallNumber() < 0 || errno != unix.EINTR && !syscalls.Restarts(errno) {
		return 0, false
	}
	code := make([]byte, len(ours.code))
	if _, err := memory.Read(regs.PC()-ours.returns, code); err != nil || string(code) != ours.code {
		return 0, false
	}
	t := thread{Caller{Memory: memory}, wordSize(regs.Is32Bit())}
	step := t.words(regs.Rsp, 4)
	base, savedAt := int64(int32(step[1])), step[3]
	saved, note := t.words(savedAt, savedWords), thread{t.Caller, 8}.words(savedAt-noteSize, 2)
	Step{Args: syscalls.Args(saved)}.Load(regs)
	regs.Eflags, regs.Rip, regs.Rsp, regs.OrigRax = saved[6], saved[7], savedAt+savedWords*t.word+redZone, note[1]
	if !regs.Is32Bit() {
		regs.Rcx, regs.R11 = regs.Rip, regs.Eflags
	}
	if base <= 0 {
		base = -int64(unix.EINTR)
	}
	regs.SetSyscallResult(base)
	return clock.Time(note[0]), true
}
