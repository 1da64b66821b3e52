package native

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// While a thread can meet a trap of the engine's, its system calls and its entries to handlers are
// followed, to know its signal mask and the forcedActions. Those stops are passed at once, and the
// rest of the engine takes the thread to run freely. They cost some 20 µs a call, so a program that
// makes many runs on unfollowed when the followBudget is spent, and its state is then inferred.

// followBudget allows a burst of calls, and then one in each followInterval.
type followBudget struct{ spentUntil time.Time }

const (
	followBurst    = 1000
	followInterval = time.Millisecond
	// minFollowed keeps the engine from beginning again for only a few calls.
	minFollowed = 100
)

func (b *followBudget) allows(calls time.Duration) bool {
	return time.Until(b.spentUntil) < (followBurst-calls)*followInterval
}

func (b *followBudget) spend() {
	if now := time.Now(); b.spentUntil.Before(now) {
		b.spentUntil = now
	}
	b.spentUntil = b.spentUntil.Add(followInterval)
}

func (b *followBudget) exhaust() { b.spentUntil = time.Now().Add(followBurst * followInterval) }

// threadMask is what is known of the signal mask that a thread runs with.
type threadMask struct {
	set   ptrace.SignalSet
	exact bool // else set is only the last that was seen
	// follows has a thread that runs freely stop at its calls.
	follows bool
	// entersHandler says that it was given a signal, and interrupted only to see the handler's mask.
	entersHandler bool
	// The call that it is in gives this signal, unless it is 0, this handler.
	setting unix.Signal
	handler uint64
	// stopsTracer says that the call that it is entering may suspend backstep itself.
	stopsTracer bool
	// stepFrom is where its single step began.
	stepFrom arch.Addr
}

// mayTrap reports whether a thread can meet a trap or a fault of the engine's.
func (m *image) mayTrap(t *thread) bool {
	return t.action.Step || len(m.space.sites)+len(m.watch.breakpoints)+len(m.watch.watches) > 0
}

// prepare makes the actions known and whole before a thread runs.
func (k *actionKeeper) prepare(t *thread) error {
	needed := time.Duration(minFollowed)
	if t.mask.follows {
		needed = 0
	}
	t.mask.follows = k.image.mayTrap(t) && k.image.budget.allows(needed)
	if t.mask.follows || k.image.guards.active() {
		if err := k.learn(t); err != nil {
			return err
		}
	}
	if k.deliversHandledTrap(t) { // another thread's trap must not reset the handler meanwhile
		if err := k.halter.halt((*thread).mayRunCode); err != nil {
			return err
		}
	}
	if actions := &k.image.actions; !actions.trap.reset && !actions.fault.reset || k.stepsUnseen(t) {
		return nil
	}
	return k.restore(t)
}

// stepsUnseen reports whether all that is to run is one instruction that cannot tell what the handlers are.
func (k *actionKeeper) stepsUnseen(t *thread) bool {
	othersRun := k.group.any(func(other *thread) bool { return other != t && other.resumed })
	if othersRun || !t.action.Step || t.action.Range.Len() > 0 || t.signalDue() {
		return false
	}
	if _, err := t.registers(); err != nil || ptrace.WillRestart(&t.regs) {
		return false
	}
	inst, _, err := k.image.space.instruction(t)
	return err == nil && inst.Flow != arch.Syscall
}

func (k *actionKeeper) deliversHandledTrap(t *thread) bool {
	return t.mask.follows && t.signalDue() && t.deliver[0].Signal() == unix.SIGTRAP && k.image.actions.trap.handler != sigDefault
}

// starting comes last before a thread is resumed with a signal, or with 0.
func (k *actionKeeper) starting(t *thread, how resumeMode, signal unix.Signal) (err error) {
	actions := &k.image.actions
	if action := actions.of(signal); action != nil {
		action.delivered = true
	}
	t.mask.exact = t.mask.follows || how != freely && k.image.mayTrap(t)
	if !t.mask.exact {
		actions.current = false
		return nil
	}
	t.mask.stepFrom = t.regs.PC()
	t.mask.set, err = t.tid.SignalMask()
	t.mask.entersHandler = signal != 0 && how != oneStep
	if err != nil || !t.mask.entersHandler {
		return err
	}
	if signal == unix.SIGTRAP && actions.trap.handler != sigDefault {
		k.group.exclusive = t
	}
	return t.tid.Interrupt()
}

// follow takes note of a stop, and reports whether that was its only purpose. Then the thread has been resumed.
func (d *dispatcher) follow(t *thread, kind ptrace.EventKind) (passed bool, err error) {
	atHandler := t.mask.entersHandler && kind == ptrace.Interrupted && !t.interrupted
	t.mask.entersHandler = false
	switch {
	case atHandler:
		d.group.endExclusive(t)
		err = d.image.noteMask(t)
	case kind == ptrace.SyscallStop && t.mask.exact:
		err = d.image.noteCall(t)
	}
	if t.mask.stopsTracer || t.closedFork != noClosedFork {
		return false, err
	}
	if !atHandler && (kind != ptrace.SyscallStop || t.mode != freely || !t.action.Step && t.mayHaveEndedEarly()) {
		return false, err
	}
	if !atHandler {
		t.callStart.known, t.stopsAtRisk = clock.Now(), max(0, t.stopsAtRisk-1)
	}
	if t.interrupted { // this stop has taken the place of the one that was asked for
		err = errors.Join(err, t.tid.Interrupt())
	}
	return true, errors.Join(err, t.start(t.mode, 0))
}

// noteMask follows whatever may have changed a thread's mask.
func (m *image) noteMask(t *thread) (err error) {
	t.mask.set, err = t.tid.SignalMask()
	if t.mode != freely {
		return err
	}
	m.budget.spend()
	if !m.budget.allows(0) {
		t.mask.follows, t.mask.exact, m.actions.current = false, false, false
	}
	return err
}

func (m *image) noteCall(t *thread) error {
	entering, err := t.tid.EnteringSyscall()
	if err != nil {
		return err
	}
	if !entering && t.mask.setting == 0 {
		return m.noteMask(t)
	}
	regs, err := t.tid.Registers()
	if err != nil {
		return err
	}
	if entering {
		regs = *t.tid.CallRegisters(&regs)
		t.mask.setting, t.mask.handler = handlerBeingSet(&regs, m.space.memory)
		t.mask.stopsTracer = !t.action.Step && stopsTracer(&regs)
		if m.forksClosedCopy(t, &regs) {
			t.closedFork = enteringFork
		}
		return nil
	}
	if action := m.actions.of(t.mask.setting); action != nil && syscalls.Errno(uint64(regs.SyscallResult())) == 0 {
		*action = forcedAction{handler: t.mask.handler}
	}
	t.mask.setting = 0
	return m.noteMask(t)
}

// stopsTracer reports whether the call being entered sends SIGSTOP to backstep, or to a group that it may be in.
func stopsTracer(regs *arch.Registers) bool {
	if unix.Signal(int32(*regs.SyscallArg(1))) != unix.SIGSTOP || currentCall(regs).Name != "kill" {
		return false
	}
	pid := int(int32(*regs.SyscallArg(0)))
	return pid <= 0 || pid == unix.Getpid() || pid == unix.Gettid()
}

// unfollow precedes a thread's suspending of the tracer, which could then pass no call. It has every
// thread start again unfollowed, and that one last.
func (k *actionKeeper) unfollow(t *thread) error {
	t.mask.stopsTracer = false
	k.image.budget.exhaust()
	k.group.ready = append(k.group.ready, t)
	err := k.halter.halt((*thread).stoppable)
	for _, other := range k.group.ready {
		other.mask.follows, other.stopsAtRisk, other.callsToWatch = false, 0, 0
	}
	return err
}

// handlerBeingSet returns the signal that the call being entered gives a handler, or 0.
func handlerBeingSet(regs *arch.Registers, memory *ptrace.Memory) (unix.Signal, uint64) {
	signal, arg := unix.Signal(int32(*regs.SyscallArg(0))), *regs.SyscallArg(1)
	switch currentCall(regs).Name {
	case "signal":
		return signal, arg
	case "sigaction", "rt_sigaction":
		word := make([]byte, wordSize(regs))
		if _, err := memory.Read(arch.Addr(arg), word); err == nil {
			return signal, arch.Word(word)
		}
	}
	return 0, 0
}

// changesSignals reports whether a thread is about to make a call that changes its mask or an action.
// It must not be stepped, for the trap would come before the change could be seen.
func (m *image) changesSignals(t *thread) bool {
	regs, err := t.registers()
	if err != nil || t.phase == insideCall || t.signalDue() {
		return false
	}
	number := regs.NextSyscallNumber()
	if t.phase == enteringCall {
		number = regs.SyscallNumber()
	}
	switch syscalls.Host(regs.Is32Bit()).Lookup(uint64(number), syscalls.Args{}).Name {
	case "rt_sigaction", "sigaction", "signal", "rt_sigprocmask", "sigprocmask", "ssetmask", "rt_sigreturn", "sigreturn":
		inst, _, err := m.space.instruction(t)
		return t.phase == enteringCall || err == nil && inst.Flow == arch.Syscall
	}
	return false
}
