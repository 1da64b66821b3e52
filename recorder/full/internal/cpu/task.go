//go:build amd64

// Package cpu runs a program's instructions on a traced thread, translated or one at a
// time, and always comes to rest in a state that a native run could be in.
//
// A Task is a kernel thread: its stops, its signal mask and the calls injected into it. A CPU is a
// process with the Task that runs now. Its Guest holds the program's registers, which reach the
// kernel's only while something runs. Points are the user's breakpoints and watchpoints.
//
// Recording and replay both run code through here, and so count ticks alike.
package cpu

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/seccomp"
	"github.com/backstep-dev/backstep/ptrace"
)

// Task is a kernel thread. Between operations its kernel registers mean nothing.
type Task struct {
	Tracer *ptrace.Tracer
	TID    ptrace.TID
	// Signals have been taken from the kernel, and are yet to be dealt with.
	Signals []ptrace.Siginfo
	// Injectable says that the thread is in a signal-delivery-stop.
	Injectable bool
	// JobControl has signals that stop or continue the process delivered on arrival, and not added to Signals.
	JobControl bool
	// Exemption is how injected calls get past the thread's seccomp policy.
	Exemption seccomp.Exemption

	// The kernel resets the handler of a trap that it finds blocked, so SIGTRAP is
	// unblocked while our traps can happen.
	maskKnown, maskChanged bool
	ownMask                ptrace.SignalSet
	debugRegisters         hwbp.Slots
}

// Cause is why a task stopped.
type Cause uint8

// The causes.
const (
	Paused    Cause = iota // by an interrupt or a group stop
	Int3                   // which leaves the pc after it
	Debug                  // a step or a watchpoint
	Fault                  // of the instruction at the pc
	Signalled              // by a signal that has been added to Signals, or delivered for JobControl
	InSyscall              // a syscall stop or a ptrace event
)

// Stop is a classified event.
type Stop struct {
	Cause Cause
	Event ptrace.Event
	Info  ptrace.Siginfo
}

// Classify classifies an event of the task. An interrupt can overtake a trap; if so, it
// goes on to the trap. If the thread is gone the error wraps ESRCH, and the event is handed back.
func (t *Task) Classify(event ptrace.Event) (Stop, error) {
	stop := Stop{Event: event}
	t.Injectable = event.Kind == ptrace.Signalled
	switch {
	case event.Gone():
		t.Tracer.Defer(event)
		return stop, fmt.Errorf("thread %d ended: %w", t.TID, unix.ESRCH)
	case event.Kind == ptrace.Interrupted || event.Kind == ptrace.GroupStop:
		if queued, err := t.TID.FaultQueued(); err != nil || !queued {
			return stop, err
		}
		return t.await(t.TID.Continue(0))
	case event.Kind != ptrace.Signalled:
		stop.Cause = InSyscall
		return stop, nil
	}
	var err error
	stop.Info, err = t.TID.Siginfo()
	switch trap := event.Signal == unix.SIGTRAP; {
	case err != nil:
	case trap && stop.Info.Code() == ptrace.CodeKernel:
		stop.Cause = Int3
	case trap && stop.Info.Code() > 0:
		stop.Cause = Debug
	case stop.Info.IsFault() && event.Signal != unix.SIGSYS: // that follows its call, which is not made again
		stop.Cause, t.ownMask = Fault, t.ownMask.Without(event.Signal) // as the kernel has just done
	default:
		stop.Cause = Signalled
		err = t.takeSignal(stop.Info)
	}
	return stop, err
}

// takeSignal follows the signal-delivery-stop of a signal that was sent.
func (t *Task) takeSignal(info ptrace.Siginfo) error {
	if t.JobControl {
		if signal, ok := procfs.JobSignal(t.TID, &info); ok {
			return t.StopInKernel(signal)
		}
	}
	t.Signals = append(t.Signals, info)
	return nil
}

// await waits for the stop that follows a resuming request.
func (t *Task) await(resumed error) (Stop, error) {
	if resumed != nil {
		return Stop{}, resumed
	}
	event, err := t.Tracer.WaitFor(t.TID)
	if err != nil {
		return Stop{}, err
	}
	return t.Classify(event)
}

// Wait waits for a running task to stop.
func (t *Task) Wait() (Stop, error) { return t.await(nil) }

// resume goes on until something other than an interrupt stops the task.
func (t *Task) resume(how func(unix.Signal) error) (Stop, error) {
	for {
		if stop, err := t.await(how(0)); err != nil || stop.Cause != Paused {
			return stop, err
		}
	}
}

// liftTrap prepares for traps of ours.
func (t *Task) liftTrap() (err error) {
	if t.maskKnown {
		return nil
	}
	t.ownMask, err = t.TID.SignalMask()
	t.maskKnown, t.maskChanged = err == nil, t.ownMask.Has(unix.SIGTRAP)
	if !t.maskChanged {
		return err
	}
	return t.TID.SetSignalMask(t.ownMask.Without(unix.SIGTRAP))
}

// lendMask reports whether the kernel has the program's own mask. If so, translated code may change it.
func (t *Task) lendMask() bool {
	t.maskKnown = t.maskChanged
	return !t.maskChanged
}

// BlockSignals leaves signals with the kernel until RestoreMask.
func (t *Task) BlockSignals(signals ptrace.SignalSet) error {
	if err := t.liftTrap(); err != nil {
		return err
	}
	t.maskChanged = true
	return t.TID.SetSignalMask((t.ownMask | signals).Without(unix.SIGTRAP))
}

// RestoreMask gives the thread the program's own signal mask, for the kernel to use or change.
func (t *Task) RestoreMask() error {
	changed := t.maskChanged
	t.maskKnown, t.maskChanged = false, false
	if !changed {
		return nil
	}
	return t.TID.SetSignalMask(t.ownMask)
}

// GiveOwnMask does for a child that has just inherited the thread's mask what RestoreMask does for the thread.
func (t *Task) GiveOwnMask(child ptrace.TID) {
	if t.maskChanged {
		_ = child.SetSignalMask(t.ownMask) // fails only if it has been killed
	}
}

// ClearDebugRegisters undoes what watching has left in the thread.
func (t *Task) ClearDebugRegisters() error { return new(hwbp.Slots).Load(t.TID, &t.debugRegisters) }

// StartSyscall runs the syscall instruction at regs.PC() into the kernel, and leaves the
// thread running. It returns false, with the thread stopped, if a signal came first.
func (t *Task) StartSyscall(regs arch.Registers) (bool, error) {
	if entered, err := t.EnterSyscall(regs); !entered {
		return false, err
	}
	return true, errors.Join(t.RestoreMask(), t.TID.ContinueToSyscall(0))
}

// EnterSyscall is StartSyscall as far as the syscall-entry stop. What BlockSignals has blocked stays so.
func (t *Task) EnterSyscall(regs arch.Registers) (bool, error) {
	regs.OrigRax = arch.NoSyscall
	if err := t.TID.SetRegisters(&regs); err != nil {
		return false, err
	}
	stop, err := t.resume(t.TID.ContinueToSyscall)
	if stop.Cause == Fault {
		t.Signals = append(t.Signals, stop.Info)
	}
	return err == nil && stop.Cause == InSyscall, err
}

// StopInKernel moves the thread, without running any code, to a stop inside the kernel's signal
// handling. It delivers signal on the way, unless that is 0.
func (t *Task) StopInKernel(signal unix.Signal) error {
	_, err := t.await(t.TID.Restop(signal))
	return err
}

// EnterHandler delivers a signal that the program handles, and stops at the handler's first
// instruction. It returns false if the kernel raised another signal in its place.
func (t *Task) EnterHandler(signal unix.Signal) (bool, error) {
	for ; ; signal = 0 {
		if err := t.TID.Step(signal); err != nil {
			return false, err
		}
		event, err := t.Tracer.WaitFor(t.TID)
		if err != nil {
			return false, err
		}
		if event.Kind == ptrace.Signalled && event.Signal == unix.SIGTRAP {
			t.Injectable = false // the kernel only imitates a signal here
			return true, nil
		}
		stop, err := t.Classify(event)
		if stop.Cause == Fault {
			t.Signals = append(t.Signals, stop.Info)
		}
		if err != nil || stop.Cause != Paused {
			return false, err
		}
	}
}

// HostRegisters returns the registers at a stop, with the pc at the int3 if one caused it.
func (t *Task) HostRegisters(stop Stop) (arch.Registers, error) {
	regs, err := t.TID.Registers()
	if stop.Cause == Int3 {
		regs.Rip--
	}
	return regs, err
}

// advance resumes host code, and gives host the registers of its next stop.
func (t *Task) advance(how func(unix.Signal) error, host *arch.Registers) (Stop, error) {
	stop, err := t.resume(how)
	if err == nil {
		*host, err = t.HostRegisters(stop)
	}
	return stop, err
}
