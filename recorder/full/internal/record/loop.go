//go:build amd64

package record

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// maxTurns is how much schedule does before it lets the event loop look around.
const maxTurns = 256

// runLoop starts and stops the tasks. It hands each piece of a task's work, and each of its
// ptrace events, to the part that deals with it.
type runLoop struct {
	*addressSpace
	log         *eventWriter
	client      *client
	scheduler   *scheduler
	clock       *Clock
	checkpoints *checkpointer
	signals     *signalRecorder
	threads     *threadRecorder
	calls       *syscallRecorder
	executor    *executor
	revisited   bool           // the user has been in the past since the program last ran
	turnBegan   tracefile.Mark // where a task last advanced from
	keepsEnded  bool
	ended       *Ended // or nil
}

// survive keeps an error from harming the program: it goes on natively, unless it is being killed.
func (l *runLoop) survive(err error) {
	switch {
	case err == nil || l.status != Recording:
	case errors.Is(err, unix.ESRCH) && !slices.ContainsFunc(l.sharers, (*task).isKilled):
		l.status = Dying
	default:
		l.noteEnd(err)
		l.status = GivenUp
		l.client.halt(inferior.Stop{Reason: inferior.Unrecordable, TID: l.Current, Message: stoppedBecause(err)})
	}
}

// survivePanic is deferred, so that a bug of ours costs the history and not the program.
func (l *runLoop) survivePanic() {
	if cause := recover(); cause != nil {
		l.survive(fmt.Errorf("internal error: %v\n%s", cause, debug.Stack()))
	}
}

func (l *runLoop) resume(actions map[ptrace.TID]inferior.Action) {
	defer l.survivePanic()
	l.client.halted = false
	var stepping *task
	for _, t := range l.tasks {
		action, named := actions[t.TID]
		if !named || t.resumed {
			continue
		}
		l.client.resume(t, action, l.Points)
		t.reindex()
		if action.Step {
			stepping = t
		}
	}
	l.survive(l.start(stepping))
	l.survive(l.schedule())
}

// start begins a new slice, unless a task is running. That goes to first, if it is not nil.
func (l *runLoop) start(first *task) error {
	if running := l.scheduler.running; running != nil {
		if running.phase == inVfork { // the time that the user took does not count
			l.scheduler.since = time.Now()
		}
		return nil
	}
	if err := l.checkpoints.checkFiles(allFiles); err != nil {
		return err
	}
	l.scheduler.endSlice() // a task that is always stopping must not keep the others from ever running
	if first == nil && l.revisited {
		first = l.current() // the user comes back to the same stop
	}
	l.revisited = false
	if first == nil || !first.isStopped() {
		return nil
	}
	l.scheduler.beginSlice(&l.index, l.Guest.Tick)
	return l.switchTo(first)
}

// schedule runs the process until it has to wait for an event.
func (l *runLoop) schedule() error {
	l.scheduler.due, l.member.waits = time.Time{}, false
	for turn := 0; !l.client.halted && l.status == Recording; turn++ {
		if turn == maxTurns {
			l.scheduler.due = time.Now()
			return nil
		}
		if l.scheduler.running == nil {
			if err := l.watchOverstays(); err != nil {
				return err
			}
		}
		if len(l.sharers) > 0 && l.scheduler.running == nil {
			if err := l.threads.logDepartures(); err != nil || l.client.halted {
				return err
			}
		}
		if stopped, err := l.resumeCallsUnlessStopped(); stopped || err != nil {
			return err
		}
		if err := l.preempt(); err != nil || l.scheduler.running != nil {
			return err
		}
		t := l.scheduler.pick(&l.index, l.current(), l.Guest.Tick)
		if t == nil || !l.takeTurn() {
			return nil
		}
		if err := l.switchTo(t); err != nil || l.client.halted {
			return err
		}
		l.turnBegan = l.mark()
		if err := l.advance(t); err != nil {
			return err
		}
	}
	return nil
}

// resumeCallsUnlessStopped reports whether the process is in a group stop, which a task may begin on the way back to its call.
func (l *runLoop) resumeCallsUnlessStopped() (bool, error) {
	if stopped, err := l.keepStopped(); stopped || err != nil {
		return stopped, err
	}
	if err := l.resumeCalls(); err != nil {
		return false, err
	}
	return l.keepStopped()
}

// resumeCalls puts tasks that were only interrupted back in their calls. History need not know.
func (l *runLoop) resumeCalls() error {
	for t := range l.index.with(isInterrupted) {
		var err error
		switch {
		case !t.resumed:
		case t.phase == atVfork:
			t.phase, l.scheduler.since = inVfork, time.Now()
			err = t.TID.ContinueToSyscall(0)
		case t.isStopped() && t.call != nil && t.call.waitsUnseen() && t.deliver == nil && len(t.Signals) == 0:
			err = l.calls.reissue(t)
		}
		t.reindex()
		if err != nil || t.isStopped() && l.inGroupStop(t) { // the rest are to join that, and not to pass it
			return err
		}
	}
	return nil
}

// preempt ends the running task's turn if it is blocked while another task could run.
func (l *runLoop) preempt() error {
	switch t := l.scheduler.running; {
	case t != nil && t.phase == translated && l.executor.timed.on:
		l.executor.attendTimedRun(t)
	case t == nil || !l.index.contend(t):
	case t.phase == translated:
		if err := l.executor.preempt(t); err != nil || t.phase != translated {
			return err
		}
		l.scheduler.limitTime()
	default:
		l.scheduler.preemptCall()
		if l.scheduler.running == nil && !slices.Contains(l.overstaying, t.call) {
			return l.calls.beginOverstay(t)
		}
	}
	return nil
}

// switchTo makes t the current task, once the log has whatever the last one's call has done.
func (l *runLoop) switchTo(t *task) error {
	if l.Current == t.TID {
		return nil
	}
	if last := l.current(); last.isStopped() && last.hasCallToSettle() {
		if err := l.calls.settle(last); err != nil {
			return err
		}
	}
	if err := l.signals.putBackTrap(l.current()); err != nil { // t may not block it
		return err
	}
	return l.log.commitSwitch(l.log.event(eventlog.Switch, 0), t)
}

// advance does the next thing that the current task, which is stopped, has to do.
func (l *runLoop) advance(t *task) error {
	defer t.reindex()
	regs := &l.Guest.Regs
	switch {
	case t.hasCallToSettle():
		return l.calls.settle(t)
	case t.deliver != nil:
		return l.signals.deliver(t)
	case len(t.Signals) > 0:
		return l.signals.receive(t)
	case t.throttle.maskedUntil != 0 && l.Guest.Tick >= t.throttle.maskedUntil:
		t.throttle.maskedUntil = 0
		return t.RestoreMask()
	case t.call != nil:
		return l.calls.reissue(t)
	case regs.Is32Bit():
		return unrecordable("runs 32-bit code")
	case regs.Eflags&arch.TrapFlag != 0:
		return unrecordable("single-steps itself")
	case !t.passed && l.Guest.Repeats == 0 && !t.announced && l.Points.Breaks(regs.PC()):
		if stop := l.Points.Hit(t.TID, regs.PC(), false); stop != nil && !l.Points.Ignores(regs.PC()) {
			l.client.report(t, *stop)
		} else {
			t.passed = true
		}
		return nil
	case l.calls.audits.afterCall:
		return l.calls.audit()
	case l.checkpoints.due():
		if err := l.calls.audit(); err != nil {
			return err
		}
		return l.checkpoints.take()
	case l.checkpoints.budget.digestDue():
		if err := l.checkpoints.checkFiles(allFiles); err != nil {
			return err
		}
		return l.checkpoints.following.logDigest(t)
	case l.log.sink.digestDue():
		if err := errors.Join(l.checkpoints.checkFiles(allFiles), l.calls.audit()); err != nil {
			return err
		}
	}
	l.log.sink.writeDigestIfDue()
	return l.executor.run(t)
}

func (l *runLoop) handle(event ptrace.Event) {
	defer l.survivePanic()
	l.survive(l.dispatch(event))
	l.survive(l.schedule())
}

// dispatch takes an event of one of the tasks. It starts none of the program's instructions.
func (l *runLoop) dispatch(event ptrace.Event) error {
	t := l.byID[event.TID]
	switch {
	case event.Kind == ptrace.Woken:
		return nil
	case t != nil && t.sharer != nil && event.Kind == ptrace.Execed:
		return l.threads.sharerExeced(t)
	case t != nil && t.sharer != nil && event.Gone():
		return l.threads.sharerLeft(t)
	case event.Kind == ptrace.Execed:
		return l.threads.execed()
	case event.Gone():
		if running := l.scheduler.running; event.TID == l.pid && running != nil && running.phase == translated {
			_ = l.executor.preempt(running) // so that the history reaches the call that it was killed in; or else it ends earlier
		}
		l.threads.died(event)
		return nil
	case t == nil || l.status == Dying && t.sharer == nil:
		return nil
	}
	defer t.reindex()
	inCall := t.phase == inKernel || t.phase == inSlot
	err := l.takeStop(t, event)
	if inCall && t.sharer != nil && errors.Is(err, unix.ESRCH) && t.isKilled() { // since it stopped, so it has died in its call
		return l.threads.awaitSharer(t)
	}
	return err
}

// takeStop follows an event that has left a task stopped.
func (l *runLoop) takeStop(t *task, event ptrace.Event) error {
	stop, err := t.Classify(event)
	if err != nil {
		return err
	}
	listened := t.listening
	t.listening = false
	switch t.phase {
	case groupStopped:
		t.phase = stopped
	case translated:
		mustLeave := l.client.halted || l.member.groupInTurns()    // or it would keep the turn while it is stopped
		if l.inGroupStop(t) && !mustLeave && t.TID.AtGroupStop() { // to leave could finish a call
			return t.listen()
		}
		if listened {
			return l.leaveAfterGroupStop(t, stop)
		}
		return l.executor.leave(t, stop)
	case inSlot:
		return l.calls.slotStop(t, stop)
	case inKernel, inVfork:
		return l.calls.kernelStop(t, stop)
	}
	return nil
}

// stopAll returns once no task runs, and a process that was dying has gone.
func (l *runLoop) stopAll() error {
	l.client.halted, l.scheduler.due = true, time.Time{}
	if t := l.scheduler.running; t != nil && t.phase == translated {
		l.executor.closeSlot()
	}
	for _, t := range l.tasks {
		t.resumed = false
		if t.isRunning() {
			_ = t.TID.Interrupt() // a task that has died reports that instead
		}
	}
	var failures error
	for i := 0; l.status == Dying || l.status < Dying && i < len(l.tasks); {
		if l.status != Dying && !l.tasks[i].isRunning() {
			i++
			continue
		}
		event, err := l.tracer.WaitAmong(l.owns)
		if err != nil {
			return err
		}
		if err := l.dispatch(event); l.status == Recording {
			l.survive(err)
		} else {
			failures = errors.Join(failures, err)
		}
	}
	if l.status >= Dying {
		return nil
	}
	return failures
}

func (l *runLoop) pause() error {
	if err := l.stopAll(); err != nil || l.status != Recording {
		return err
	}
	l.clock.stoppedAt = clock.ReadTSC()
	l.survive(l.catchUp())
	return nil
}

// catchUp logs all that the stopped tasks' calls, and other processes, have done.
func (l *runLoop) catchUp() error {
	if l.scheduler.running == nil {
		if err := l.watchOverstays(); err != nil {
			return err
		}
	}
	if err := l.threads.logDepartures(); err != nil {
		return err
	}
	shown := l.current()
	if !shown.isStopped() && l.scheduler.running != nil {
		return nil // its vfork child has the memory
	}
	for _, t := range slices.Clone(l.tasks) {
		if !t.isStopped() || !t.hasCallToSettle() {
			continue
		}
		if err := errors.Join(l.switchTo(t), l.calls.settle(t)); err != nil {
			return err
		}
	}
	if !shown.isStopped() {
		shown = l.firstStopped()
	}
	if err := l.switchTo(shown); err != nil {
		return err
	}
	l.clock.sample()
	if slices.ContainsFunc(l.overstaying, func(c *call) bool { return c.breaksHistory() && !l.stillSleeps(c) }) {
		return l.checkpoints.restartOnBreak(brokenSince(l.mark(), errOverstayed))
	}
	l.calls.audits.listen()
	return errors.Join(l.checkpoints.checkFiles(allFiles), l.calls.audit(), l.log.logExternalWrites())
}
