//go:build amd64

package record

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// Two old ways into the kernel are open to 64-bit code: the vsyscall page, and int $0x80.

var vsyscallPage = arch.Span(0xffff_ffff_ff60_0000, amd64.PageSize)

// vsyscalls are the page's functions, each of which is recorded as the vDSO's is.
var vsyscalls = map[arch.Addr]uint64{
	vsyscallPage.Start: unix.SYS_GETTIMEOFDAY, vsyscallPage.Start + 0x400: unix.SYS_TIME, vsyscallPage.Start + 0x800: unix.SYS_GETCPU,
}

// vsyscallAt returns the call that a stopped task has jumped to, unless the kernel would answer with SIGSEGV.
func (a *addressSpace) vsyscallAt(t *task) (*call, bool) {
	number, found := vsyscalls[a.Guest.Regs.PC()]
	if !found || !a.hasVsyscalls || a.vdso.Return == 0 {
		return nil, false
	}
	c := newCall(a, t, a.Guest.Regs, eventlog.VDSOCall, int(number))
	return c, !slices.ContainsFunc(c.buffers, func(b syscalls.Buffer) bool { return a.accessible(t, b.Range, true) != b.Range })
}

const int80 = "\xcd\x80"

// i386Call is a call by int $0x80. Its call has the number and the arguments of the 64-bit one that does the same, if any does.
type i386Call struct {
	number uint64
	// widened says that the 64-bit call is made in its place, since scratch memory is out of its reach.
	widened bool
}

func (i *i386Call) inPlace() bool { return i != nil && !i.widened }

// noCounterpart is the number of an i386 call that no 64-bit one is like.
const noCounterpart = math.MaxUint16

var (
	// The rows of these 64-bit calls hold for their namesakes. Those of widenedCalls have the same structures too.
	sameCalls = strings.Fields(`exit exit_group fork vfork clone clone3 execve execveat open openat creat close dup dup2 dup3 pipe pipe2
		mmap2 munmap mprotect mremap brk madvise getpid getppid gettid kill tkill tgkill sched_yield pause rt_sigprocmask`)
	widenedCalls = strings.Fields(`read write poll`)
	// These lead to 32-bit code, or change what the recorder follows by their 64-bit forms.
	unfollowedCalls = strings.Fields(`signal sigaction rt_sigaction sigreturn rt_sigreturn prctl arch_prctl seccomp personality
		unshare setns pkey_alloc pkey_mprotect process_madvise vmsplice`)
)

func i386Args(regs *arch.Registers) syscalls.Args {
	args := syscalls.Args{regs.Rbx, regs.Rcx, regs.Rdx, regs.Rsi, regs.Rdi, regs.Rbp}
	for i := range args {
		args[i] &= math.MaxUint32
	}
	return args
}

// newI386Call is newCall for a task that stands at int $0x80.
func newI386Call(a *addressSpace, t *task, regs arch.Registers) (*call, error) {
	number, args := uint64(uint32(regs.Rax)), i386Args(&regs)
	row := syscalls.I386.Lookup(number, args)
	name := row.Name
	switch name {
	case "mmap2":
		name, args[5] = "mmap", args[5]*amd64.PageSize
	case "clone":
		args[3], args[4] = args[4], args[3]
	}
	like := regs
	like.Rax = noCounterpart
	counterpart := uint64(syscalls.AMD64.Number(name))
	widened := slices.Contains(widenedCalls, row.Name)
	switch kind := syscalls.AMD64.Lookup(counterpart, args).Kind; {
	case slices.Contains(unfollowedCalls, name), kind == syscalls.Unsupported, kind == syscalls.Refused, name == "clone" && args[0]&unix.CLONE_SETTLS != 0:
		return nil, unrecordable(fmt.Sprintf("calls %s by int $0x80", name))
	case widened, slices.Contains(sameCalls, row.Name):
		like.Rax = counterpart
	}
	for n, arg := range args {
		*like.SyscallArg(n) = arg
	}
	c := newCall(a, t, like, eventlog.Syscall, 0)
	c.regs, c.after, c.i386 = regs, regs, &i386Call{number, widened}
	if c.number == noCounterpart && row.Kind == syscalls.Plain && row.Blocks && len(row.Buffers(args, a.Memory)) == 0 {
		c.Call = row // other tasks can run while it waits
	}
	return c, nil
}

// i386Registers is kernelRegisters for a call that is made in place.
func (c *call) i386Registers() arch.Registers {
	regs := c.regs
	if third := c.kernelArgs()[2]; third != c.args[2] {
		regs.Rdx = third
	}
	if c.interrupted == syscalls.RestartFromBlock {
		regs.Rax = uint64(syscalls.I386.Number("restart_syscall"))
	}
	return regs
}

// insideI386Call is kernelView. The kernel would restart from its note by the 64-bit number, so it is not to.
func (c *call) insideI386Call(regs arch.Registers) arch.Registers {
	regs.Rip += uint64(len(int80))
	regs.Rax, regs.OrigRax = c.resultSoFar(), c.i386.number
	if syscalls.Errno(regs.Rax) == syscalls.RestartFromBlock {
		regs.Rax = syscalls.Failure(syscalls.RestartUnlessHandled)
	}
	return regs
}
