package full

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// call is a system call that a live thread has begun, and that the log does not have yet.
type call struct {
	syscalls.Call
	kind    eventlog.Kind
	number  uint64
	regs    arch.Registers // before it
	args    syscalls.Args
	buffers []syscalls.Buffer
	began   time.Time

	// exclusive calls keep other threads from running, as their effects cannot be held back.
	exclusive  bool
	overstayed bool // it was exclusive, and other threads ran all the same
	// accompanied says that other threads may run meanwhile. What it writes is then held back.
	accompanied bool
	moved       *redirect
	watched     cpu.Watched
	reference   *reference // for finding effects by comparison
	birth       birth
	// freesAnonymous marks an MADV_FREE that the kernel will accept.
	freesAnonymous bool

	// interrupted is the kernel's restart code, while the thread is parked in the midst of the call.
	interrupted unix.Errno
	unsettled   bool // what the interrupted call wrote is not yet logged
	gaveEINTR   bool
	timeLeft    arch.Range // borrowed
	done        bool
	result      uint64
	after       arch.Registers
	laneOutput  []byte // in place of the first buffer
}

const overstayReason = "waited long in a system call whose effects cannot be kept apart from its other threads' work"

// waitsUnseen reports whether the call can go on while other threads run.
func (c *call) waitsUnseen() bool { return !c.done && !c.unsettled && !c.exclusive }

func (c *call) spoilsHistory() bool {
	return c.overstayed && (c.Kind != syscalls.Plain || len(c.buffers) > 0)
}

func (t *liveThread) hasCallToSettle() bool {
	return t.call != nil && (t.call.done || t.call.unsettled)
}

func (t *liveThread) execs() bool { return t.call != nil && t.call.Kind == syscalls.Execs }

// newCall describes the call that a thread with these registers is about to make.
func (l *live) newCall(regs arch.Registers, kind eventlog.Kind, number int) *call {
	c := &call{kind: kind, number: regs.Rax, regs: regs, after: regs, began: time.Now()}
	if kind == eventlog.VDSOCall {
		c.number = uint64(number)
	}
	for n := range c.args {
		c.args[n] = *regs.SyscallArg(n)
	}
	if kind == eventlog.VDSOCall && number == vdsoGetrandom {
		if c.number = unix.SYS_GETRANDOM; regs.R8 == math.MaxUint64 { // it asks how to set up the state
			c.Kind = syscalls.Refused
			return c
		}
	}
	c.Call = syscalls.Lookup(c.number, c.args)
	c.buffers = c.Buffers(c.args, l.Memory)
	return c
}

// beginCall starts the system call or vDSO function at the pc.
func (l *live) beginCall(t *liveThread, kind eventlog.Kind, number int) error {
	c := l.newCall(l.Guest.Regs, kind, number)
	if kind == eventlog.Syscall && !t.announced && l.catches(c.number) {
		t.announced = true
		l.report(t, inferior.Stop{Reason: inferior.SyscallEntry, Syscall: int(int32(c.number))})
		return nil
	}
	if err := l.checkFiles(c.Kind == syscalls.Maps && l.unmapsFile(c)); err != nil {
		return err
	}
	if c.hidesProgram() {
		return unrecordable("changes its user or stops being dumpable, which needs backstep to have CAP_SYS_PTRACE")
	}
	switch c.Kind {
	case syscalls.Unsupported:
		return unrecordable(c.Why)
	case syscalls.Refused:
		t.call, c.done, c.result = c, true, l.refuse(t, c)
		return nil
	case syscalls.ExitsThread, syscalls.ExitsProcess:
		return l.exit(t, c)
	}
	if err := l.prepare(t, c); err != nil {
		return err
	}
	t.call = c
	return l.issue(t)
}

// prepare readies a call for the kernel, or gives a reason why it cannot be recorded.
func (l *live) prepare(t *liveThread, c *call) (err error) {
	c.exclusive, c.watched = !c.Blocks, l.Remember(cpu.Everything)
	if c.Blocks && len(l.order) > 1 {
		l.accompany(c)
	}
	switch c.Kind {
	case syscalls.Compared:
		c.reference, err = l.newReference()
	case syscalls.Clones:
		err = l.prepareClone(c)
	case syscalls.Maps:
		err = l.prepareMapping(c)
	}
	if err == nil && l.trapIgnored && (c.Kind == syscalls.Clones || c.Kind == syscalls.Execs || c.number == unix.SYS_RT_SIGACTION) {
		err = l.ignoreTrap(&t.Task)
	}
	l.locksFiles = l.locksFiles || c.number == unix.SYS_FLOCK ||
		c.number == unix.SYS_FCNTL && (c.args[1] == unix.F_OFD_SETLK || c.args[1] == unix.F_OFD_SETLKW)
	return err
}

// issue hands a thread's call to the kernel, for the first time or after an interruption.
func (l *live) issue(t *liveThread) error {
	c := t.call
	regs := c.regs
	if regs.Rax = c.number; c.kind == eventlog.VDSOCall {
		regs.Rip = uint64(l.Cache.SyscallAddr())
	}
	c.adjust(&regs)
	l.shortenTimeout(c, &regs)
	if started, err := t.StartSyscall(regs); err != nil || !started {
		return err
	}
	if t.phase = inKernel; c.exclusive {
		l.holder, l.heldFrom = t, time.Now()
	}
	return nil
}

// reissue is issue for a call since whose preparation other threads, or the user, may have acted.
func (l *live) reissue(t *liveThread) (err error) {
	c := t.call
	if c.watched = l.Remember(cpu.Everything); c.reference != nil {
		c.reference.discard()
		if c.reference, err = l.newReference(); err != nil {
			return err
		}
	}
	return l.issue(t)
}

// adjust makes the changes to a call that the program does not see.
func (c *call) adjust(regs *arch.Registers) {
	c.moved.point(regs)
	switch {
	case c.interrupted == syscalls.RestartFromBlock:
		regs.Rax = unix.SYS_RESTART_SYSCALL
	case c.number == unix.SYS_MADVISE && c.args[2] == unix.MADV_FREE && c.freesAnonymous:
		regs.Rdx = unix.MADV_DONTNEED // which of the two outcomes to have must not be left to the kernel
	}
}

// kernelStop takes a stop of a thread that is in a call.
func (l *live) kernelStop(t *liveThread, stop cpu.Stop) error {
	switch stop.Event.Kind {
	case ptrace.Cloned, ptrace.Forked, ptrace.Vforked:
		return l.born(t, stop.Event.Kind)
	case ptrace.SyscallStop:
	default:
		return t.TID.ContinueToSyscall(0)
	}
	if t.phase = parked; l.holder == t {
		l.holder = nil
	}
	regs, err := t.TID.Registers()
	if err != nil {
		return err
	}
	t.call.after = regs
	t.call.returned(regs.Rax)
	return t.fillVectors()
}

// leaveLane takes the stop of a thread whose call outlasted its turn.
func (l *live) leaveLane(t *liveThread, stop cpu.Stop) error {
	t.phase = parked
	defer l.Cache.Slots.Release(t.lane)
	host, err := t.HostRegisters(stop)
	_, t.open.Performed = l.Cache.Slots.InGate(host.PC())
	t.open.Result = host.Rax
	return errors.Join(err, t.FixFPU(l.Cache), t.fillVectors(), l.adoptCall(t, t.open))
}

// adoptCall takes over a call that translated code began.
func (l *live) adoptCall(t *liveThread, open codecache.OpenCall) error {
	// It has passed any breakpoint there.
	if t.passed, t.needsStub = true, true; !open.Performed {
		return nil
	}
	c := l.newCall(open.Guest.Regs, open.Kind, open.Number)
	t.call, c.accompanied = c, open.Buffer != 0 || len(c.buffers) == 0
	if c.returned(open.Result); open.Buffer == 0 {
		return nil
	}
	if c.done {
		c.laneOutput = slices.Clone(l.Cache.Bytes(arch.Span(open.Buffer, syscalls.Written(c.buffers, c.result)[0].Len())))
		return nil
	}
	if c.unsettled = false; c.interrupted == syscalls.RestartFromBlock { // the kernel's note of it points into the lane
		c.interrupted = syscalls.RestartUnlessHandled
	}
	l.accompany(c)
	return nil
}

// dropCall forgets a thread's call, which has ended or will begin again.
func (l *live) dropCall(t *liveThread) {
	c := t.call
	if c == nil {
		return
	}
	if t.call = nil; c.moved != nil {
		l.Cache.Scratch.Free(c.moved.area)
	}
	l.Cache.Scratch.Free(c.timeLeft)
	if c.reference != nil {
		c.reference.discard()
	}
	l.updateGuards()
}

// refuse returns the result of a call that the kernel is not to see.
func (l *live) refuse(t *liveThread, c *call) uint64 {
	// Once the main thread has registered, glibc takes a new thread's failure to as fatal.
	if c.number != unix.SYS_RSEQ || !l.keepsRseq {
		return syscalls.Failure(unix.ENOSYS)
	}
	if t.rseq = (ptrace.Rseq{}); c.args[2] == 0 {
		t.rseq = ptrace.Rseq{Area: arch.Addr(c.args[0]), Size: uint32(c.args[1]), Signature: uint32(c.args[3])}
	}
	return 0
}

// unmapsFile reports whether a call may end the mapping of a file.
func (l *live) unmapsFile(c *call) bool {
	return c.number == unix.SYS_MUNMAP &&
		l.Space.Any(arch.Span(arch.Addr(c.args[0]), c.args[1]), func(m space.Mapping) bool { return m.File != space.NoFile })
}

func (c *call) String() string {
	if c.number == unix.SYS_IOCTL {
		return fmt.Sprintf("ioctl %#x", uint32(c.args[1]))
	}
	return fmt.Sprintf("system call %d", int32(c.number))
}
