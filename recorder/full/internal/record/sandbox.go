//go:build amd64

package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/linux/seccomp"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// sandboxTracker follows the tasks' seccomp policies. The kernel goes on enforcing them. But the
// recorder must know each verdict beforehand, since it makes calls from elsewhere, with other
// pointers or not at all. So a call that is to be refused reaches the kernel just as the program
// made it, and one that is to be allowed is exempt if our changes would alter that.
type sandboxTracker struct{ *addressSpace }

// sandboxing is what a policy has to do with one call.
type sandboxing struct {
	// denied says that the call does not run, and notifies that a supervisor decides.
	denied, notifies bool
	killedBy         unix.Signal
	suspended        bool
	// installs is what the call adds to the policy. withKey, unless empty, is the scratch from which it does.
	installs  seccomp.Policy
	exemption seccomp.Exemption
	withKey   arch.Range
}

// threadIdentity tells apart threads that have had the same id.
type threadIdentity struct {
	tid     ptrace.TID
	started uint64
}

func identify(tid ptrace.TID) threadIdentity {
	stat, _ := procfs.ReadStat(tid) // fails only if it has been killed
	return threadIdentity{tid, stat.Started}
}

// keyedPolicies are those that honour our key, which cannot be read back. They outlast execs and sessions.
var keyedPolicies = map[threadIdentity]seccomp.Policy{}

// bequeathPolicy notes that a thread has the policy of t.
func (t *task) bequeathPolicy(tid ptrace.TID) {
	if t.Exemption == seccomp.ByKey {
		keyedPolicies[identify(tid)] = t.policy
	}
}

func (t *task) inheritPolicy(from *task) {
	t.policy, t.Exemption = from.policy, from.Exemption
	from.bequeathPolicy(t.TID)
}

const errForeignPolicy unrecordable = "has a seccomp policy that backstep can get past only with CAP_SYS_ADMIN, and none of its own"

// adopt learns the policy of a stopped task, before any call is injected.
func (s sandboxTracker) adopt(t *task) error {
	if !procfs.Sandboxed(t.TID) {
		return nil
	}
	if t.CanSuspendSeccomp() {
		filters, err := t.TID.SeccompFilters()
		t.Exemption, t.policy.Strict = seccomp.BySuspending, errors.Is(err, unix.EINVAL)
		for _, filter := range filters {
			t.policy.Filters = append(t.policy.Filters, filter)
		}
		if t.policy.Strict {
			return nil
		}
		return err
	}
	theirs, err := procfs.ReadStatus(t.TID)
	ours, ourErr := procfs.ReadStatus(ptrace.TID(unix.Gettid()))
	if err := errors.Join(err, ourErr); err != nil {
		return err
	}
	policy, known := keyedPolicies[identify(t.TID)]
	if !known || theirs.SeccompFilters != ours.SeccompFilters+len(policy.Filters) {
		return errForeignPolicy
	}
	t.policy, t.Exemption = policy, seccomp.ByKey
	return nil
}

// restrictCalls leaves to the stub each frequent call whose verdict can depend on more than its number.
func (s sandboxTracker) restrictCalls() {
	for _, t := range s.tasks {
		if !t.policy.Restricts() {
			continue
		}
		// An ignored signal wakes a traced wait, which the kernel may then resume with no stop.
		mayResume := t.policy.AlwaysAllows(unix.SYS_RESTART_SYSCALL, unix.AUDIT_ARCH_X86_64)
		for number, rule := range syscalls.AMD64.Rules() {
			if rule.Blocks && !mayResume || !t.policy.AlwaysAllows(uint32(number), unix.AUDIT_ARCH_X86_64) {
				s.filtered[uint64(number)] = true
			}
		}
	}
	for number := range s.filtered {
		s.Cache.Calls.Allow(number, false)
	}
}

// vdsoClocks are those that the vDSO reads without a system call.
var vdsoClocks = []int32{
	unix.CLOCK_REALTIME, unix.CLOCK_MONOTONIC, unix.CLOCK_MONOTONIC_RAW, unix.CLOCK_REALTIME_COARSE,
	unix.CLOCK_MONOTONIC_COARSE, unix.CLOCK_BOOTTIME, unix.CLOCK_TAI,
}

// entersKernel reports whether a native run of the call would.
func (c *call) entersKernel() bool {
	asksClock := c.number == unix.SYS_CLOCK_GETTIME || c.number == unix.SYS_CLOCK_GETRES
	return c.kind == eventlog.Syscall || vsyscallPage.Contains(c.regs.PC()) || asksClock && !slices.Contains(vdsoClocks, int32(c.args[0]))
}

// asJudged describes the call that the instruction at regs' pc makes.
func asJudged(regs *arch.Registers, is32Bit bool) seccomp.Call {
	call := seccomp.Call{Number: uint32(regs.Rax), Arch: unix.AUDIT_ARCH_X86_64, PC: regs.PC() + arch.SyscallLen, Args: restart.Args(regs)}
	if is32Bit {
		call.Arch, call.Args = unix.AUDIT_ARCH_I386, i386Args(regs)
	}
	return call
}

// judge gives a call that has just begun the row that its verdict calls for.
func (s sandboxTracker) judge(t *task, c *call) error {
	switch {
	case t.policy.Strict && (c.kind == eventlog.VDSOCall || c.i386 != nil):
		return unrecordable("uses the vDSO or int $0x80 in seccomp's strict mode")
	case !t.policy.Restricts() || !c.entersKernel():
		return nil
	}
	native := asJudged(&c.regs, c.i386 != nil)
	if c.kind == eventlog.VDSOCall {
		native.Number, native.PC = uint32(c.number), c.regs.PC()
	}
	switch action := t.policy.Judge(native); {
	case action == seccomp.Allow:
	case c.kind == eventlog.VDSOCall && action != seccomp.Deny:
		return unrecordable("has a seccomp filter against a call that the vDSO or the vsyscall page makes")
	case action == seccomp.Deny:
		c.Call, c.buffers, c.sandbox.denied = syscalls.Call{Name: c.Name, Kind: syscalls.Plain}, nil, true
	case action == seccomp.Notify:
		c.sandbox.notifies = true
		if c.Kind == syscalls.Plain && len(s.tasks) == 1 { // the supervisor may write anywhere
			c.Kind = syscalls.Compared
		}
		c.Blocks = c.Blocks || c.Kind == syscalls.Plain || c.Kind == syscalls.Opens
	case action == seccomp.KillProcess:
		c.Kind, c.sandbox.killedBy = syscalls.ExitsProcess, unix.SIGSYS
	case t.policy.Strict:
		c.Kind, c.sandbox.killedBy = syscalls.ExitsThread, unix.SIGKILL
	default:
		c.Kind, c.sandbox.killedBy = syscalls.ExitsThread, unix.SIGSYS
	}
	return nil
}

// seccompMode returns the mode that a call sets, or 0.
func (c *call) seccompMode() uint64 {
	switch {
	case c.sandbox.denied:
	case uint32(c.number) == unix.SYS_PRCTL && uint32(c.args[0]) == unix.PR_SET_SECCOMP:
		return c.args[1]
	case uint32(c.number) != unix.SYS_SECCOMP:
	case uint32(c.args[0]) == unix.SECCOMP_SET_MODE_FILTER:
		return unix.SECCOMP_MODE_FILTER
	case uint32(c.args[0]) == unix.SECCOMP_SET_MODE_STRICT && uint32(c.args[1]) == 0: // libraries probe with a flag
		return unix.SECCOMP_MODE_STRICT
	}
	return 0
}

// prepare sees to it that we can get past the policy that a call installs, if it does.
func (s sandboxTracker) prepare(t *task, c *call) error {
	b := &c.sandbox
	switch c.seccompMode() {
	case unix.SECCOMP_MODE_STRICT:
		b.installs.Strict = true
	case unix.SECCOMP_MODE_FILTER:
		if filter, ok := s.readFilter(arch.Addr(c.args[2])); ok { // else the kernel refuses it too
			b.installs.Filters = []seccomp.Filter{filter}
		}
	}
	switch {
	case !b.installs.Restricts():
		return nil
	case b.notifies: // we could not tell when the policy comes into force, or whether it does
		return unrecordable("installs a seccomp filter by a call that a supervisor judges")
	case t.CanSuspendSeccomp():
		b.exemption = seccomp.BySuspending
		return nil
	case b.installs.Strict:
		return errForeignPolicy
	}
	const headerSize = 16 // of a struct sock_fprog
	filter := b.installs.Filters[0].WithKey()
	if len(filter) > unix.BPF_MAXINSNS {
		return errForeignPolicy
	}
	room, ok := s.Cache.Scratch.Alloc(uint64(headerSize + binary.Size(filter)))
	if !ok {
		return errForeignPolicy
	}
	data, _ := binary.Append(nil, binary.NativeEndian, []uint64{uint64(len(filter)), uint64(room.Start) + headerSize}) // of a fixed size
	data, _ = binary.Append(data, binary.NativeEndian, filter)
	copy(s.Cache.Bytes(room), data)
	b.exemption, b.withKey = seccomp.ByKey, room
	return nil
}

// protectCalls keeps a policy that is about to be installed from judging the calls that other tasks have under way.
func (s sandboxTracker) protectCalls(policy seccomp.Policy) {
	mayResume := policy.AlwaysAllows(unix.SYS_RESTART_SYSCALL, unix.AUDIT_ARCH_X86_64)
	for _, t := range s.tasks {
		if t.phase == inSlot && !mayResume {
			t.recalled = true
			_ = t.TID.Interrupt() // a task that has died reports that instead
		}
		if t.phase == inSlot || t.phase == inKernel {
			s.awaitVerdict(t)
		}
	}
}

// awaitVerdict returns when a task's call is past the filters: it sleeps, has stopped, or has computed for long.
func (s sandboxTracker) awaitVerdict(t *task) {
	const longTicks = 10
	first, err := procfs.ReadThreadStat(s.pid, t.TID)
	for now := first; err == nil && now.State == 'R' && now.CPUTicks < first.CPUTicks+longTicks; {
		time.Sleep(20 * time.Microsecond)
		now, err = procfs.ReadThreadStat(s.pid, t.TID)
	}
}

func (s sandboxTracker) readFilter(header arch.Addr) (seccomp.Filter, bool) {
	filter := make(seccomp.Filter, uint16(s.Word(header)))
	_, err := binary.Decode(s.ReadSome(arch.Span(arch.Addr(s.Word(header+8)), uint64(binary.Size(filter)))), binary.NativeEndian, filter)
	return filter, err == nil && len(filter) > 0 && len(filter) <= unix.BPF_MAXINSNS
}

// sixArguments are the calls that may be changed, and that have no room for the key.
var sixArguments = []uint64{
	unix.SYS_FUTEX, unix.SYS_SENDTO, unix.SYS_RECVFROM, unix.SYS_PSELECT6, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2,
	unix.SYS_SPLICE, unix.SYS_COPY_FILE_RANGE, unix.SYS_PREADV2, unix.SYS_PWRITEV2, unix.SYS_IO_PGETEVENTS, unix.SYS_FUTEX_WAIT,
}

// exempt keeps the policy from refusing, in the form that regs have, a call that it allows the program.
func (s sandboxTracker) exempt(t *task, regs *arch.Registers) error {
	c := t.call
	if !t.policy.Restricts() || c.sandbox.denied || c.sandbox.notifies || c.i386.inPlace() {
		return nil
	}
	switch judged := asJudged(regs, false); {
	case t.policy.Judge(judged) == seccomp.Allow:
	case t.Exemption == seccomp.BySuspending:
		c.sandbox.suspended = true
		return t.SuspendSeccomp(true)
	case !slices.Contains(sixArguments, regs.Rax):
		seccomp.AddKey(regs.Rax, &judged.Args)
		restart.Step{Args: judged.Args}.Load(regs)
	}
	return nil
}

// enforce ends what exempt began. The task is stopped.
func (s sandboxTracker) enforce(t *task) error {
	if !t.call.sandbox.suspended {
		return nil
	}
	t.call.sandbox.suspended = false
	return t.SuspendSeccomp(false)
}

// returned follows a task's stop at the end of its call.
func (s sandboxTracker) returned(t *task) error {
	c := t.call
	if err := s.enforce(t); err != nil || !c.done {
		return err
	}
	var flags uint64
	if uint32(c.number) == unix.SYS_SECCOMP {
		flags = c.args[1]
	}
	succeeded := c.result == 0 || flags&unix.SECCOMP_FILTER_FLAG_NEW_LISTENER != 0 && syscalls.Errno(c.result) == 0
	if added := c.sandbox.installs; added.Restricts() && succeeded {
		t.policy = seccomp.Policy{Strict: added.Strict, Filters: slices.Concat(t.policy.Filters, added.Filters)}
		t.Exemption = c.sandbox.exemption
		for _, other := range s.tasks {
			if other == t || flags&unix.SECCOMP_FILTER_FLAG_TSYNC != 0 {
				other.inheritPolicy(t)
			}
		}
		s.restrictCalls()
	}
	if !c.sandbox.denied {
		return nil
	}
	if trapped, err := t.TID.FaultQueued(); err != nil || !trapped {
		return err
	}
	if err := t.TID.Continue(0); err != nil {
		return err
	}
	if _, err := t.Wait(); err != nil {
		return fmt.Errorf("take the SIGSYS of %v: %w", c, err)
	}
	return nil
}
