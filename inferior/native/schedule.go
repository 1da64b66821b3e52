package native

import (
	"errors"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// scheduler starts and pauses threads as the client asks, and tells it of their stops.
type scheduler struct {
	tracer    *ptrace.Tracer
	group     *threadGroup
	image     *image
	stops     *stopQueue
	settings  *inferior.Settings
	events    *dispatcher
	halter    *halter
	protector *protector
	keeper    *actionKeeper
	stepOver  *stepOver
	unmaskAt  time.Time // when throttling ends, or zero
}

// Resume starts the stopped threads that actions name.
func (s *scheduler) Resume(actions map[ptrace.TID]inferior.Action) error {
	for tid, action := range actions {
		t := s.group.threads[tid]
		if t == nil || t.state == dying || t.resumed {
			continue
		}
		t.resumed, t.action, t.midRange = true, action, false
		t.acceptSignal(action.Signal)
		s.group.ready = append(s.group.ready, t)
	}
	s.stops.drop(s.outdated)
	if slices.ContainsFunc(s.stops.pending, s.stops.collectable) {
		return nil // an all-stop client would only pause them again; Deadline serves the others
	}
	return s.schedule()
}

// Deadline is now if threads wait to be started, and otherwise when throttling ends.
func (s *scheduler) Deadline() time.Time {
	if len(s.group.ready) > 0 && s.group.exclusive == nil {
		return time.Unix(1, 0)
	}
	return s.unmaskAt
}

// Handle takes an event of one of the process's threads, or a Woken event.
func (s *scheduler) Handle(event ptrace.Event) error {
	s.endThrottling()
	if event.Kind != ptrace.Woken {
		if err := s.events.dispatch(event); err != nil {
			return err
		}
	}
	return s.schedule()
}

// Pause returns once every thread is stopped.
func (s *scheduler) Pause() error {
	if err := s.halter.halt((*thread).stoppable); err != nil {
		return err
	}
	if err := s.halter.leaveSteps(); err != nil {
		return err
	}
	if err := s.halter.revealAllRegisters(); err != nil {
		return err
	}
	s.group.ready = s.group.ready[:0]
	for _, t := range s.group.living {
		t.resumed = false
		t.flushIfAlive()
		if t.stepOverAt != 0 && s.image.space.breakpoint(t.stepOverAt) == nil {
			t.stepOverAt = 0
		}
		if t.phase == outsideCall {
			s.image.guards.release(t)
		}
	}
	s.stops.drop(func(stop pendingStop) bool { return stop.Reason == inferior.NoneResumed })
	s.image.space.tidy()
	return nil
}

// NextStop collects the oldest stop of a resumed thread, or of the process as a whole.
func (s *scheduler) NextStop() (inferior.Stop, bool) {
	stop, found := s.stops.take()
	if t := stop.thread; t != nil {
		t.resumed, t.reported = false, stop.info
		if t.regs.HidesRegister() {
			_ = s.halter.revealRegisters(t) // or the stop is shown as it is
		}
		t.flushIfAlive()
		if t.phase == outsideCall {
			s.image.guards.release(t)
		}
		s.group.ready = slices.DeleteFunc(s.group.ready, func(other *thread) bool { return other == t })
	}
	return stop.Stop, found
}

// outdated reports whether what the client has done since makes a stop meaningless.
func (s *scheduler) outdated(stop pendingStop) bool {
	t := stop.thread
	if t == nil || !t.resumed {
		return false
	}
	moved := func() bool {
		regs, err := t.registers()
		return err != nil || regs.PC() != stop.pc
	}
	switch stop.Reason {
	case inferior.Stepped:
		return !t.action.Step || t.action.Range.Contains(stop.pc) || moved()
	case inferior.HitBreakpoint:
		if stop.Hardware {
			return s.image.watch.breakpoint(stop.pc) == nil || moved()
		}
		return s.image.space.breakpoint(stop.pc) == nil && (!stop.claimed || !s.image.space.holdsTrap(t.regs.CodePC())) || moved()
	case inferior.HitWatchpoint:
		return s.image.watch.find(stop.Watchpoint) < 0
	case inferior.SyscallEntry, inferior.SyscallReturn:
		return !catches(s.settings, stop.Syscall)
	case inferior.ThreadCreated:
		return !s.settings.ThreadEvents
	}
	return false
}

func (s *scheduler) schedule() error {
	for len(s.group.ready) > 0 {
		i := len(s.group.ready) - 1
		if s.group.exclusive != nil {
			i = slices.Index(s.group.ready, s.group.exclusive)
			if i < 0 {
				return nil
			}
		}
		t := s.group.ready[i]
		s.group.ready = slices.Delete(s.group.ready, i, i+1)
		if s.group.startable(t, s.image.space) {
			if err := t.tolerateDeath(s.run(t)); err != nil {
				return err
			}
		}
	}
	return nil
}

// run starts a thread on its action, or on the next part of it. Making way for it can
// halt other threads, and meanwhile it may die.
func (s *scheduler) run(t *thread) error {
	if s.tracer.StoppedBy(t.tid) != 0 {
		return t.stayStopped()
	}
	if s.group.survivesFault(t) {
		fault := t.deliver[0]
		s.stops.addForProcess(inferior.Stop{Reason: inferior.Killed, TID: t.tid, Signal: fault.Signal(), Fault: &fault})
		return nil
	}
	if t.mask.stopsTracer {
		return s.keeper.unfollow(t)
	}
	if err := s.keeper.prepare(t); err != nil || !s.group.startable(t, s.image.space) {
		return err
	}
	if err := s.protector.adjustGuards(t); err != nil || !s.group.startable(t, s.image.space) {
		return err
	}
	if s.tracer.StoppedBy(t.tid) != 0 { // it has joined a group stop in a call of ours
		return t.stayStopped()
	}
	if err := s.keeper.prepareHandler(t); err != nil || !s.group.startable(t, s.image.space) {
		return err
	}
	if err := t.continueRetry(s.image.space); err != nil {
		return err
	}
	if err := s.liftTrapsForFork(t); err != nil {
		return err
	}
	how, err := s.chooseMode(t)
	if err != nil || !s.group.startable(t, s.image.space) {
		return err
	}
	if how == oneStep {
		how, err = s.image.space.planStep(t)
		if err != nil || !s.group.startable(t, s.image.space) { // its traps cannot go in while a vfork's child runs
			s.image.space.endRun(t)
			s.group.endExclusive(t)
			return err
		}
	}
	if err := t.loadSlots(&s.image.watch.slots); err != nil {
		return err
	}
	if s.image.guards.active() {
		if err := t.unblockTraps(); err != nil {
			return err
		}
	}
	how, err = s.throttle(t, how)
	if err != nil {
		return err
	}
	signal, err := t.nextSignal()
	if err == nil {
		err = errors.Join(s.keeper.starting(t, how, signal), t.stopAtHandler(how, signal))
	}
	if err != nil {
		return err
	}
	return t.start(how, signal)
}

func (s *scheduler) chooseMode(t *thread) (resumeMode, error) {
	how := freely
	switch guarded := s.image.guards.active(); {
	case guarded && t.phase != outsideCall, t.closedFork == forkingWithoutTraps:
		return toSyscall, nil
	case t.passesSlot() || t.action.Step || s.image.guards.mustStep(t):
		how = oneStep
		if s.image.changesSignals(t) || t.hidden.rewound && t.retry.inStep {
			how = toSyscall
		}
	case guarded || s.settings.CatchSyscall != nil || t.followsRetry() || s.image.requests.wanted(t, s.settings):
		how = toSyscall
	}
	if t.phase != outsideCall {
		return how, nil
	}
	if t.midRange && s.image.insertRangeExits(t) {
		if s.image.guards.active() {
			return toSyscall, nil
		}
		return freely, nil
	}
	if how == oneStep && s.image.guards.active() {
		var err error
		how, err = s.protector.guardedStep(t)
		if err != nil {
			return how, err
		}
	}
	if t.stepOverAt != 0 {
		return s.stepOver.prepare(t, how)
	}
	return how, nil
}
