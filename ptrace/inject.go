package ptrace

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// Injection is a system call that a stopped thread makes for its tracer.
type Injection struct {
	// Gate is the address of the system call instruction of the thread's Arch, whose number Number is.
	Gate   arch.Addr
	Number int
	Args   []uint64
	// NoTrap follows the call by its syscall stops, and not by a single step, whose trap makes the
	// kernel forget that SIGTRAP is ignored, and takes one that is blocked. With Clobber the thread is left at the syscall-exit-stop.
	NoTrap bool
	// RoutineEnd, unless 0, says that Gate starts a routine that makes any number of calls with one
	// stop. It takes Args as a call would, and its last instruction is a trap that ends at RoutineEnd.
	RoutineEnd arch.Addr
	// Clobber saves a quarter of the time, for a caller that keeps the thread's registers itself and
	// needs neither them nor the siginfo put back. The thread must not stop on exiting.
	Clobber bool
	// Intruded, unless nil, takes over each SIGSTOP and SIGTRAP that arrives meanwhile, if
	// no mask can hold it back. Otherwise SIGSTOP is delivered, and SIGTRAP is pending again afterwards.
	Intruded func(Siginfo)
	// DeliversStop lets such a SIGSTOP begin a group stop at once, in spite of Intruded. The call still runs.
	DeliversStop bool
}

// Injected is what an Injection came to. Child can be set even after an error.
type Injected struct {
	Result uint64
	// Child is what a fork has made. It is stopped, with the registers and the mask that the call had.
	Child TID
}

// CallError is the failure of an injected system call.
type CallError struct {
	Number uint64
	Errno  unix.Errno
}

func (e CallError) Error() string { return fmt.Sprintf("system call %d: %v", e.Number, e.Errno) }

func (e CallError) Unwrap() error { return e.Errno }

// Syscall is short for Inject with no options.
func (t *Tracer) Syscall(tid TID, gate arch.Addr, number int, args ...uint64) (uint64, error) {
	done, err := t.Inject(tid, Injection{Gate: gate, Number: number, Args: args})
	return done.Result, err
}

// Inject makes a stopped thread run a system call. If the call fails, the error is a CallError.
// If the thread dies, the error wraps ESRCH and Wait reports the death.
//
// The thread must not be inside a call of its own: not at a syscall-enter-stop, nor at a fork,
// clone or exec event. It gets back its registers and signal mask, and signals stay pending. Unless
// Clobber is set it is left at a signal-delivery-stop with its former siginfo, so an interrupted
// call restarts as it would have.
func (t *Tracer) Inject(tid TID, call Injection) (Injected, error) {
	defer t.Borrow(tid)()
	call.NoTrap = call.NoTrap || !ShowsCalls
	saved, regsErr := tid.Registers()
	mask, maskErr := tid.SignalMask()
	info, infoErr := call.siginfoToRestore(tid)
	if err := errors.Join(regsErr, maskErr, infoErr); err != nil {
		return Injected{}, err
	}
	// Linux resets the handler of a trap or a fault that it finds blocked.
	in := injector{Injection: call, tracer: t, tid: tid, mask: (mask | Asynchronous).Without(unix.SIGTRAP)}
	if call.NoTrap {
		in.mask = in.mask.With(unix.SIGTRAP)
	}
	after, err := in.run(call.registers(saved))
	if errors.Is(err, unix.ESRCH) {
		return in.Injected, err
	}
	if call.NoTrap && !call.Clobber {
		err = errors.Join(err, t.StopAtSignal(tid))
	}
	err = errors.Join(err, in.handOnIntruders(), tid.SetSignalMask(mask))
	if !call.Clobber {
		err = errors.Join(err, tid.SetRegisters(&saved), tid.SetSiginfo(&info))
	}
	if err != nil || call.RoutineEnd != 0 {
		return in.Injected, err
	}
	if errno := syscalls.Errno(uint64(after.SyscallResult())); errno != 0 {
		return in.Injected, CallError{uint64(call.Number), errno}
	}
	in.Result = uint64(after.SyscallResult())
	if after.Is32Bit() {
		in.Result = uint64(uint32(in.Result))
	}
	return in.Injected, nil
}

// siginfoToRestore returns what the signal-delivery-stop after the call is to show.
func (call *Injection) siginfoToRestore(tid TID) (Siginfo, error) {
	if call.Clobber {
		return Siginfo{}, nil
	}
	info, err := tid.Siginfo()
	switch info.StopKind() {
	case Signalled:
		return info, err
	case Exiting:
		return info, tid.failure("run a system call in", unix.ESRCH)
	}
	return NewSiginfo(unix.SIGTRAP), err
}

// Asynchronous are the signals that no instruction raises.
var Asynchronous = (^SignalSet(0)).Without(unix.SIGTRAP).Without(unix.SIGSEGV).Without(unix.SIGBUS).
	Without(unix.SIGILL).Without(unix.SIGFPE).Without(unix.SIGSYS)

// registers returns regs, set to make the call.
func (call *Injection) registers(regs arch.Registers) arch.Registers {
	regs.PrepareSyscall(call.Gate, call.Number)
	for i, arg := range call.Args {
		*regs.SyscallArg(i) = arg
	}
	return regs
}

// injector is an Injection under way.
type injector struct {
	Injection
	Injected
	tracer    *Tracer
	tid       TID
	mask      SignalSet
	requeue   unix.Signal // to be handed back to the kernel on resuming
	intruders []Siginfo
}

// run makes the call, again if it is interrupted, and returns the registers that it leaves.
func (in *injector) run(start arch.Registers) (arch.Registers, error) {
	for {
		if err := errors.Join(in.tid.SetSignalMask(in.mask), in.tid.SetRegisters(&start)); err != nil {
			return start, err
		}
		after, err := in.runToEnd()
		if err != nil || !WillRestart(&after) {
			return after, err
		}
	}
}

func (in *injector) runToEnd() (regs arch.Registers, err error) {
	resume, end := in.tid.Step, in.Gate+arch.Addr(len(hostarch.Arch(false).Syscall))
	if in.NoTrap {
		resume, end = in.tid.ContinueToSyscall, 0
	} else if in.RoutineEnd != 0 {
		resume, end = in.tid.Continue, in.RoutineEnd
	}
	for entered, ended := false, false; !ended && err == nil; {
		var event Event
		event, err = in.nextStop(resume)
		switch event.Kind {
		case SyscallStop:
			if entered {
				return in.tid.Registers()
			}
			entered = true
			if !ShowsCalls {
				err = in.insistOnNumber()
			}
		case Forked, Vforked, Cloned:
			if in.Child != 0 {
				return regs, errors.New("the process forks more often than it was asked to")
			}
			in.Child, err = in.tracer.WaitForChild(in.tid)
		case Signalled:
			regs, ended, err = in.takeSignal(end)
		}
	}
	return regs, err
}

// insistOnNumber follows the entry. If the gate is that of a call which the thread was to restart, an ARM kernel makes that one.
func (in *injector) insistOnNumber() error {
	regs, err := in.tid.Registers()
	if err != nil || regs.SyscallNumber() == in.Number {
		return err
	}
	regs.ReplaceSyscall(in.Number)
	return in.tid.SetRegisters(&regs)
}

// nextStop resumes the thread and waits for it. After an error the kind is Woken.
func (in *injector) nextStop(resume func(unix.Signal) error) (Event, error) {
	if err := resume(in.requeue); err != nil {
		return Event{}, err
	}
	in.requeue = 0
	event, err := in.tracer.WaitAmong(func(other TID) bool { return other == in.tid || other.diesWith(in.tid) })
	if err == nil && (event.TID != in.tid || event.Gone() || event.Kind == Exiting || event.Kind == Execed) {
		in.tracer.Defer(event)
		return Event{}, in.tid.failure("run a system call in", unix.ESRCH)
	}
	return event, err
}

// takeSignal deals with a signal-delivery-stop, and reports whether that is our own trap, at end.
func (in *injector) takeSignal(end arch.Addr) (regs arch.Registers, ended bool, err error) {
	regs, regsErr := in.tid.Registers()
	info, infoErr := in.tid.Siginfo()
	if err := errors.Join(regsErr, infoErr); err != nil {
		return regs, false, err
	}
	signal := info.Signal()
	ended = signal == unix.SIGTRAP && regs.PC() == end
	switch {
	case info.IsFault() && ended:
	case info.IsFault():
		err = fmt.Errorf("system call at %v in thread %d raised %s", in.Gate, in.tid, unix.SignalName(signal))
	case signal == unix.SIGSTOP && (in.DeliversStop || in.Intruded == nil):
		in.requeue = signal
	case signal == unix.SIGTRAP, signal == unix.SIGSTOP: // our trap may have merged with one that was sent
		in.intruders = append(in.intruders, info)
	default: // The kernel queues a signal again, with its siginfo, if it has been blocked meanwhile.
		in.mask, in.requeue = in.mask.With(signal), signal
		err = in.tid.SetSignalMask(in.mask)
	}
	return regs, ended, err
}

func (in *injector) handOnIntruders() (err error) {
	for _, info := range in.intruders {
		if in.Intruded != nil {
			in.Intruded(info)
		} else {
			err = errors.Join(err, in.tracer.PutBack(in.tid, &info))
		}
	}
	return err
}

// WaitForChild returns the thread that a parent's fork, vfork or clone event is about, once that has stopped.
func (t *Tracer) WaitForChild(parent TID) (TID, error) {
	child, err := parent.EventTID()
	if err != nil {
		return child, err
	}
	birth, err := t.WaitForBirth(child)
	if birth.Gone() { // whoever takes the child on waits for this
		t.Defer(birth)
	}
	return child, err
}

// diesWith reports whether the thread is at its exit stop because a leader's process has been killed.
// A leader that is stepped out of an exit stop which nobody has seen says nothing until the others have gone.
func (t TID) diesWith(leader TID) bool {
	if unix.Tgkill(int(leader), int(t), 0) != nil {
		return false
	}
	kind, err := t.StopKind()
	status, statusErr := t.ExitStatus()
	return err == nil && statusErr == nil && kind == Exiting && status.Signal == unix.SIGKILL
}
