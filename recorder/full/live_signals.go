package full

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// harmless are the signals whose default action does not end the process.
var harmless = func() (set ptrace.SignalSet) {
	for _, signal := range []unix.Signal{
		unix.SIGCHLD, unix.SIGURG, unix.SIGWINCH, unix.SIGCONT, unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU,
	} {
		set = set.With(signal)
	}
	return set
}()

// seeSignal logs the arrival of the current thread's next signal, and asks the client about it.
func (l *live) seeSignal(t *liveThread) error {
	if (t.call == nil || t.call.interrupted == 0) && t.storm.rages(&t.Signals[0], l.Guest.Tick) {
		return l.postpone(t)
	}
	info, flags := t.Signals[0], eventlog.Flags(0)
	if t.Signals = t.Signals[1:]; info.IsFault() {
		flags = eventlog.Faulted
	}
	record := l.event(eventlog.SignalSeen, flags).With(eventlog.Signal, arch.Addr(t.TID), info[:])
	l.NoteSignal(t.TID, info)
	l.offer(t, info)
	return l.commit(record)
}

func (l *live) offer(t *liveThread, info ptrace.Siginfo) {
	if l.settings.PassSignals.Has(info.Signal()) && !t.action.Step {
		t.deliver, t.reported = &info, nil
		return
	}
	t.reported = &info
	l.report(t, inferior.Stop{Reason: inferior.Signalled, Signal: info.Signal()})
}

// decideSignal takes the client's word on what the thread is to be given.
func (t *liveThread) decideSignal(signal unix.Signal) {
	reported := t.reported
	for _, stop := range t.stops {
		if stop.Reason == inferior.Signalled {
			reported = nil // the client has yet to hear of it
		}
	}
	switch {
	case reported != nil && reported.Signal() == signal:
		t.deliver = reported
	case signal != 0:
		info := ptrace.NewSiginfo(signal)
		t.deliver = &info
	}
	if reported != nil {
		t.reported = nil
	}
	t.clientsSignal = t.clientsSignal || signal != 0
}

// deliverSignal gives the current thread the signal that has been decided on.
func (l *live) deliverSignal(t *liveThread) error {
	info, signal := t.deliver, t.deliver.Signal()
	if err := errors.Join(l.makeInjectable(t), t.RestoreMask()); err != nil {
		return err
	}
	status, err := procfs.ReadStatus(t.TID)
	if err != nil {
		return err
	}
	ignored := status.Ignored.Has(signal) || signal == unix.SIGTRAP && l.trapIgnored
	fatal := !ignored && !harmless.Has(signal) && !status.Caught.Has(signal) && !status.Blocked.Has(signal)
	if fatal && !t.clientsSignal && l.announceEnd(t, "be ended by "+history.SignalName(signal)) {
		return nil
	}
	t.deliver, t.clientsSignal = nil, false
	regs := l.kernelView(t, l.Guest.Regs)
	if ignored || !status.Caught.Has(signal) {
		t.call.noteIgnoredSignal()
	}
	if err := errors.Join(t.TID.SetRegisters(&regs), t.TID.SetSiginfo(info)); err != nil || ignored {
		return err
	}
	switch {
	case fatal:
		l.showThreadsToCoreDump()
		l.end = dying
		return t.TID.Continue(signal)
	case signal == unix.SIGTRAP && status.Blocked.Has(signal):
		t.blockedTrap = info // the kernel would give it back as soon as we unblock it for ourselves
		return nil
	case status.Blocked.Has(signal) || !status.Caught.Has(signal):
		return t.StopInKernel(signal)
	}
	return l.enterHandler(t, signal)
}

// announceEnd stops the program before it ends, once, if the user wants that.
func (l *live) announceEnd(t *liveThread, how string) bool {
	if l.saving.nameThreads(l.ThreadIDs()...); !l.config.StopAtExit || l.endAnnounced {
		return false
	}
	l.endAnnounced = true
	l.report(t, inferior.Stop{
		Reason:  inferior.HistoryEnd,
		Message: fmt.Sprintf("the program is about to %s; go back from here, or continue to let it end", how),
	})
	return true
}

// makeInjectable brings a thread to the one kind of stop from which a signal can be delivered.
func (l *live) makeInjectable(t *liveThread) error {
	if t.Injectable {
		return nil
	}
	_, err := t.Inject(l.Cache, []codecache.Request{cpu.Request(unix.SYS_GETPID)})
	return err
}

// kernelView returns a thread's registers as the kernel would have them: inside its call, if that was interrupted.
func (l *live) kernelView(t *liveThread, regs arch.Registers) arch.Registers {
	c := t.call
	if c == nil || c.interrupted == 0 || c.kind != eventlog.Syscall {
		return regs
	}
	codecache.FinishCall(&regs, &eventlog.Header{Kind: eventlog.Syscall, Result: syscalls.Failure(c.interrupted)})
	regs.OrigRax = c.number
	return regs
}

func (l *live) showThreadsToCoreDump() {
	for _, t := range l.order {
		if regs, err := l.ThreadRegisters(t.TID); err == nil && t.phase == parked && t.TID != l.Current {
			_ = t.TID.SetRegisters(&regs) // the process is ending anyway
		}
	}
}

// enterHandler has the kernel build a signal frame, and logs it.
func (l *live) enterHandler(t *liveThread, signal unix.Signal) error {
	record, watched := l.event(eventlog.Delivery, 0), l.Remember(cpu.Everything)
	entered, err := t.EnterHandler(signal)
	if err != nil || !entered {
		return err
	}
	regs, err := t.TID.Registers()
	if err != nil {
		return err
	}
	l.dropCall(t)
	l.NoteDelivery(t.passed && l.Points.Breaks(l.Guest.Regs.PC()))
	t.moved()
	record.Header().TSC = clock.ReadTSC() // the handler comes after the kernel's events for the delivery
	record, err = l.withXState(l.withMemory(record, l.signalFrame(&regs)), t.TID)
	if err := errors.Join(err, l.commit(l.withRegisters(record, t.TID, regs))); err != nil {
		return err
	}
	l.chargeExit()
	l.finishStep(t, l.Changed(watched))
	return nil
}

// signalFrame returns what the kernel has pushed for a handler that is about to start. The
// vector registers come last; the frame points to them, and they hold their own size.
func (l *live) signalFrame(regs *arch.Registers) arch.Range {
	const fpstateInContext, extendedSizeAt, legacySize = 224, 468, 512
	vectors := arch.Addr(l.Word(arch.Addr(regs.Rdx) + fpstateInContext))
	return arch.Range{Start: regs.SP(), End: vectors + arch.Addr(max(uint32(l.Word(vectors+extendedSizeAt)), legacySize))}
}

// unblockTrap hands a SIGTRAP that was sent while it was blocked to the thread, once it is not.
func (t *liveThread) unblockTrap() error {
	if t.blockedTrap == nil {
		return nil
	}
	if err := t.RestoreMask(); err != nil {
		return err
	}
	mask, err := t.TID.SignalMask()
	if err == nil && !mask.Has(unix.SIGTRAP) {
		t.deliver, t.blockedTrap = t.blockedTrap, nil
	}
	return err
}

// readTrapAction notes whether the program ignores SIGTRAP, which our next trap makes the kernel forget.
func (l *live) readTrapAction() error {
	status, err := procfs.ReadStatus(l.Current)
	l.trapIgnored = status.Ignored.Has(unix.SIGTRAP)
	return err
}

// ignoreTrap reminds the kernel.
func (l *live) ignoreTrap(task *cpu.Task) error {
	const sigIgn, actionSize, maskSize = 1, 32, 8
	action := l.history.Clones.Arena.Scratch(actionSize)
	l.Cache.Bytes(action)[0] = sigIgn
	_, err := task.Syscall(l.Cache.SyscallAddr(), unix.SYS_RT_SIGACTION, uint64(unix.SIGTRAP), uint64(action.Start), 0, maskSize)
	return err
}
