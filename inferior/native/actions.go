package native

import (
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/sandbox"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// Linux forces the signal of a trap or a fault on a thread: if the thread blocks it or the process
// ignores it, it is unblocked and its handler reset, before the tracer hears of it. So the engine
// has to know both beforehand (see follow.go), and puts them back after each trap of its own.

// Handlers that are not functions.
const (
	sigDefault = 0
	sigIgnore  = 1
)

// forcedAction is what the program has chosen for a signal that the engine's traps raise.
type forcedAction struct {
	handler   uint64
	reset     bool // the kernel has forgotten handler
	delivered bool // since it was set, which is the end of a handler with SA_RESETHAND
}

// forcedActions has those of SIGTRAP and SIGSEGV.
type forcedActions struct {
	trap, fault forcedAction
	// current says that the program has made no call unseen since they were read. That of SIGSEGV is read only for guards.
	current, faultCurrent bool
}

// of returns nil for any other signal.
func (a *forcedActions) of(signal unix.Signal) *forcedAction {
	switch signal {
	case unix.SIGTRAP:
		return &a.trap
	case unix.SIGSEGV:
		return &a.fault
	}
	return nil
}

// actionKeeper reads and restores the forcedActions, by system calls of a stopped thread.
type actionKeeper struct {
	group     *threadGroup
	image     *image
	halter    *halter
	protector *protector
}

// learn reads the actions, unless they are known.
func (k *actionKeeper) learn(t *thread) error {
	actions, guarded := &k.image.actions, k.image.guards.active()
	if actions.current && (actions.faultCurrent || !guarded) {
		return nil
	}
	status, err := procfs.ReadStatus(t.tid)
	if err != nil {
		return nil // it has been killed
	}
	signals := []unix.Signal{unix.SIGTRAP}
	if guarded {
		signals = append(signals, unix.SIGSEGV)
	}
	if t.phase != outsideCall && slices.ContainsFunc(signals, status.Caught.Has) {
		t.interrupted = true // it has to come out of its call first
		return t.tid.Interrupt()
	}
	actions.current, actions.faultCurrent = true, guarded
	for _, signal := range signals {
		action := actions.of(signal)
		switch {
		case action.reset:
		case status.Ignored.Has(signal):
			action.handler = sigIgnore
		case status.Caught.Has(signal):
			err = errors.Join(err, k.exchange(t, signal))
		case !k.group.any(func(other *thread) bool { return other.state == running && other.mask.exact }):
			action.handler = sigDefault // which is not the work of a trap that is still to be reported
		}
	}
	return err
}

// restore puts back the handlers that traps have reset.
func (k *actionKeeper) restore(t *thread) (err error) {
	for _, signal := range [...]unix.Signal{unix.SIGTRAP, unix.SIGSEGV} {
		if k.image.actions.of(signal).reset && t.phase == outsideCall {
			err = errors.Join(err, k.exchange(t, signal))
		}
	}
	return err
}

// restoreForRelease is restore for a process that is halted.
func (k *actionKeeper) restoreForRelease() error {
	t, err := k.protector.syscallThread()
	if err != nil {
		return nil // then none has run since its last trap was made good
	}
	return t.tolerateDeath(k.restore(t))
}

// exchange brings the engine's and the kernel's notes of an action into agreement. The other threads
// must be halted, since to ignore a signal would discard a trap that one of them has just taken.
func (k *actionKeeper) exchange(t *thread, signal unix.Signal) error {
	if err := k.halter.halt((*thread).mayRunCode); err != nil || t.state != stopped {
		return err
	}
	defer func() { k.image.actions.of(signal).reset = false }()
	return k.withRoom(t, func(room arch.Addr) error { return k.exchangeAt(t, signal, room) })
}

// withRoom borrows memory for a struct sigaction, with the other threads halted, if the thread can safely make calls of ours.
func (k *actionKeeper) withRoom(t *thread, use func(room arch.Addr) error) error {
	const redZone, actionSize = 128, 32
	if err := k.halter.halt((*thread).mayRunCode); err != nil || t.state != stopped {
		return err
	}
	regs, err := t.registers()
	if err != nil {
		return err
	}
	memory := k.image.space.memory
	room, saved := (regs.SP()-redZone-actionSize)&^15, make([]byte, actionSize)
	if _, err := memory.Read(room, saved); err != nil {
		room = regs.SP() // the stack has yet to grow
	}
	if _, err := memory.Read(room, saved); err != nil {
		return nil
	}
	if abi := syscalls.Host(regs.Is32Bit()); !sandbox.Permits(t.tid, abi, abi.Number("rt_sigaction")) {
		return nil // a call of ours could be the end of it
	}
	body := func() error { return errors.Join(use(room), memory.Write(room, saved)) }
	if span := arch.Span(room, actionSize); k.image.guards.anyClosed(span) {
		err = k.protector.withGuardsOpen(span, body)
	} else {
		err = body()
	}
	if errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil // the program is no worse off than if we had not tried
}

func (k *actionKeeper) sigaction(t *thread, signal unix.Signal, set, get arch.Addr) error {
	const maskSize = 8
	maps, err := procfs.Maps(t.tid)
	gate, gateErr := procfs.FindSyscall(maps, k.image.space.memory, t.regs.Is32Bit())
	if err := errors.Join(err, gateErr); err != nil {
		return err
	}
	return k.protector.call(t, gate, true, "rt_sigaction", uint64(signal), uint64(set), uint64(get), maskSize)
}

// readAction has room for a struct sigaction, whose first words are the handler and the flags.
func (k *actionKeeper) readAction(t *thread, signal unix.Signal, room arch.Addr) (handler, flags uint64, err error) {
	size := wordSize(&t.regs)
	words := make([]byte, 2*size)
	if err := k.sigaction(t, signal, 0, room); err != nil {
		return 0, 0, err
	}
	_, err = k.image.space.memory.Read(room, words)
	return arch.Word(words[:size]), arch.Word(words[size:]), err
}

func (k *actionKeeper) exchangeAt(t *thread, signal unix.Signal, room arch.Addr) error {
	const resetHandler = 0x80000000
	action, memory, size := k.image.actions.of(signal), k.image.space.memory, wordSize(&t.regs)
	handler, flags, err := k.readAction(t, signal, room)
	if err != nil {
		return err
	}
	if handler != sigDefault || !action.reset || action.delivered && flags&resetHandler != 0 {
		*action = forcedAction{handler: handler}
		return nil
	}
	if err := memory.Write(room, binary.LittleEndian.AppendUint64(nil, action.handler)[:size]); err != nil {
		return err
	}
	return k.sigaction(t, signal, room, 0)
}

func wordSize(regs *arch.Registers) int {
	if regs.Is32Bit() {
		return 4
	}
	return 8
}

// undoForcing follows a trap or a fault of the engine's. It blocks the signal again if the thread did, and notes
// whether the handler has to be restored.
func (a *forcedActions) undoForcing(t *thread, signal unix.Signal) error {
	action := a.of(signal)
	blocked := t.mask.set.Has(signal)
	if !t.mask.exact {
		blocked = t.wasBlocked(signal, action)
	}
	if action.handler == sigIgnore || blocked && action.handler != sigDefault {
		action.reset = true
	}
	if !blocked {
		return nil
	}
	return t.block(ptrace.SignalSet(0).With(signal))
}

// wasBlocked infers what the mask of a thread whose calls were not followed had been before its trap.
// A handler that has gone proves it. Without one there are only the rest of the mask, and its last known state.
func (t *thread) wasBlocked(signal unix.Signal, action *forcedAction) bool {
	if action.handler > sigIgnore {
		status, err := procfs.ReadStatus(t.tid)
		return err == nil && (action.reset || !status.Caught.Has(signal) && !status.Ignored.Has(signal))
	}
	mask, _ := t.tid.SignalMask() // fails only if it has been killed
	if mask == t.mask.set.Without(signal) {
		return t.mask.set.Has(signal)
	}
	filled := ptrace.SignalSet(0).With(unix.SIGILL).With(unix.SIGABRT).With(unix.SIGUSR2)
	return mask&filled == filled
}
