//go:build amd64

package record

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// signalRecorder takes the current task's signals from arrival, by way of the client, to delivery.
// The log has an event for each arrival, and one for each entry to a handler.
type signalRecorder struct {
	*addressSpace
	log       *eventWriter
	sink      *sink
	client    *client
	scheduler *scheduler
	threads   *threadRecorder
	// trapIgnored says that the program ignores SIGTRAP, which each trap of ours makes the kernel forget.
	trapIgnored bool
}

// harmless are the signals whose default action does not end the process.
var harmless = ptrace.SignalSet(0).With(unix.SIGCHLD).With(unix.SIGURG).With(unix.SIGWINCH).With(unix.SIGCONT).
	With(unix.SIGSTOP).With(unix.SIGTSTP).With(unix.SIGTTIN).With(unix.SIGTTOU)

// receive logs the arrival of t's next signal, and asks the client about it.
func (r *signalRecorder) receive(t *task) error {
	info := t.Signals[0]
	t.Signals = t.Signals[1:]
	if held, err := holdsTrap(t, info); held || err != nil {
		return err
	}
	// A call that waits is to be ended by a handler, and made again after an ignored signal.
	waiting := t.call != nil && t.call.interrupted != 0 && info.Signal() != t.throttle.lastIgnored
	if !waiting && t.throttle.defers(&info, r.Guest.Position()) {
		return r.postpone(t, info)
	}
	r.client.offerSignal(t, info)
	return r.log.commitSignal(t, info)
}

// commitSignal logs a signal's reaching the current task.
func (w *eventWriter) commitSignal(t *task, info ptrace.Siginfo) error {
	var flags eventlog.Flags
	if info.IsFault() {
		flags = eventlog.Faulted
	}
	record := w.event(eventlog.SignalSeen, flags).With(eventlog.Signal, arch.Addr(t.TID), info[:])
	var err error
	if info.IsFault() { // an instruction that faults may have set exception flags, or done part of a gather
		record, err = w.withXState(record, t)
	}
	w.NoteSignal(t.TID, info)
	return errors.Join(err, w.commit(record))
}

// postpone blocks the timers' signals, and gives this one back to the kernel.
func (r *signalRecorder) postpone(t *task, info ptrace.Siginfo) error {
	if err := errors.Join(r.makeInjectable(t), t.BlockSignals(t.throttle.timers), t.TID.SetSiginfo(&info)); err != nil {
		return err
	}
	return t.StopInKernel(info.Signal())
}

// deliver gives t the signal that has been decided on.
func (r *signalRecorder) deliver(t *task) error {
	info, signal := t.deliver, t.deliver.Signal()
	if signal == unix.SIGTRAP && info.IsFault() {
		if err := r.forceTrap(t); err != nil {
			return err
		}
	}
	if err := errors.Join(r.makeInjectable(t), t.RestoreMask()); err != nil {
		return err
	}
	status, err := procfs.ReadStatus(t.TID)
	if err != nil {
		return err
	}
	caught, blocked := status.Caught.Has(signal), status.Blocked.Has(signal)
	ignored := status.Ignored.Has(signal) || signal == unix.SIGTRAP && r.trapIgnored && !blocked || !blocked && status.Shielded(info)
	fatal := !ignored && !caught && !blocked && !harmless.Has(signal)
	if fatal && !t.clientChose && t.sharer == nil {
		if err := r.log.logExternalWrites(); err != nil {
			return err
		}
		r.sink.writeLastDigest()
		r.foresee(tracefile.Killed, int(signal))
		if r.client.announceEnd(t, "be ended by "+history.SignalName(signal)) {
			return nil
		}
	}
	t.deliver, t.clientChose = nil, false
	if fatal && status.Survives(info) {
		r.client.halt(inferior.Stop{Reason: inferior.Killed, TID: t.TID, Signal: signal, Fault: info})
		return nil
	}
	if ignored || !caught {
		t.throttle.noteIgnored(info, r.Guest.Tick)
	}
	regs := kernelView(t.call, r.Guest.Regs)
	if err := errors.Join(t.TID.SetRegisters(&regs), t.TID.SetSiginfo(info)); err != nil || ignored {
		return err
	}
	switch {
	case fatal && t.sharer != nil:
		return errors.Join(t.TID.Continue(signal), r.threads.awaitSharer(t))
	case fatal:
		r.showTasksToCoreDump()
		r.status = Dying
		return t.TID.Continue(signal)
	case blocked && signal == unix.SIGTRAP:
		t.blockedTrap = info // the kernel would give it back as soon as we unblock it for ourselves
		return nil
	case blocked || !caught:
		return t.StopInKernel(signal)
	}
	return r.enterHandler(t, signal)
}

// makeInjectable brings a task to the one kind of stop from which a signal can be delivered.
func (r *signalRecorder) makeInjectable(t *task) error {
	if t.Injectable {
		return nil
	}
	_, err := t.Inject(r.Cache, []codecache.Request{cpu.Request(unix.SYS_GETPID)})
	return err
}

// showTasksToCoreDump gives the kernel the program's own registers for the other tasks.
func (r *signalRecorder) showTasksToCoreDump() {
	for _, t := range r.tasks {
		if regs, err := r.ThreadRegisters(t.TID); err == nil && t.isStopped() && t.TID != r.Current {
			_ = t.TID.SetRegisters(&regs) // the process is ending anyway
		}
	}
}

// enterHandler has the kernel build a signal frame, and logs it.
func (r *signalRecorder) enterHandler(t *task, signal unix.Signal) error {
	record, watched := r.log.event(eventlog.Delivery, 0), r.Remember(cpu.Everything)
	entered, err := t.EnterHandler(signal)
	if err != nil {
		return err
	}
	if !entered {
		return r.logPartialFrame(t)
	}
	regs, err := t.TID.Registers()
	if err != nil {
		return err
	}
	r.dropCall(t)
	r.NoteDelivery(t.passed && r.Points.Breaks(r.Guest.Regs.PC()))
	t.moved()
	record.Header().TSC = clock.ReadTSC() // the handler comes after the kernel's events for the delivery
	record = r.log.withMemory(record, r.frame(&regs))
	record, err = r.log.withXState(record, t)
	record = r.log.withRegisters(record, t.TID, regs)
	if err := errors.Join(err, r.log.commit(record)); err != nil {
		return err
	}
	r.scheduler.chargeExit()
	r.client.finishStep(t, regs.PC(), r.Changed(watched))
	return nil
}

// logPartialFrame logs the part of a frame that the kernel can have written before it ran out of stack, on either of the task's.
func (r *signalRecorder) logPartialFrame(t *task) error {
	const largestFrame, sizeAt, stackSize = 16 << 10, 16, 24
	answer := r.history.Clones.Arena.Scratch(stackSize).Start
	if _, err := t.Inject(r.Cache, []codecache.Request{cpu.Request(unix.SYS_SIGALTSTACK, 0, uint64(answer))}); err != nil {
		return err
	}
	record := r.log.edit()
	for _, top := range []arch.Addr{r.Guest.Regs.SP(), arch.Addr(r.Word(answer) + r.Word(answer+sizeAt))} {
		for page := (top - min(top, largestFrame)).PageDown(); page < top; page += amd64.PageSize {
			if part := arch.Span(page, amd64.PageSize); r.writable(part) {
				record = r.log.withMemory(record, part)
			}
		}
	}
	return r.log.commitEdit(record)
}

// frame returns what the kernel has pushed for a handler that is about to start. The
// vector registers come last; the frame points to them, and they hold their own size.
func (r *signalRecorder) frame(regs *arch.Registers) arch.Range {
	const fpstateInContext, extendedSizeAt, legacySize = 224, 468, 512
	vectors := arch.Addr(r.Word(arch.Addr(regs.Rdx) + fpstateInContext))
	return arch.Range{Start: regs.SP(), End: vectors + arch.Addr(max(uint32(r.Word(vectors+extendedSizeAt)), legacySize))}
}
