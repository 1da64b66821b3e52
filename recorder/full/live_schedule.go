package full

import (
	"errors"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

const (
	// A slice is a few milliseconds of most programs. Between slices the stub switches threads
	// and takes checkpoints.
	sliceTicks = 1 << 20
	// A lone thread's slices grow, up to this, until they take about pollInterval.
	maxStretch = 4 // doublings
	// An exit to the stub takes about as long as this many ticks.
	exitTicks = 1 << 13
	// maxTurns is how much the scheduler does before it lets the event loop look around.
	maxTurns = 256
	// A call that sleeps, though it was not expected to, keeps other threads from running for this long.
	patience = 250 * time.Millisecond
)

func (t *liveThread) runnable() bool { return t.resumed && t.phase == parked }

func (l *live) contended(by *liveThread) bool {
	return slices.ContainsFunc(l.order, func(t *liveThread) bool { return t != by && t.runnable() })
}

// resume lets threads run as actions say.
func (l *live) resume(actions map[ptrace.TID]inferior.Action) {
	if l.end != recording {
		return
	}
	defer l.survivePanic()
	if l.halted, l.resumedAt = false, time.Now(); l.config.Resuming != nil {
		l.config.Resuming()
	}
	var stepping *liveThread
	for _, t := range l.order {
		action, named := actions[t.TID]
		if !named || t.resumed {
			continue
		}
		t.resumed, t.action, t.stepped = true, action, 0
		t.stops = slices.DeleteFunc(t.stops, func(stop inferior.Stop) bool { return !l.stillWanted(t, stop) })
		l.halted = l.halted || len(t.stops) > 0
		t.decideSignal(action.Signal)
		if action.Step {
			stepping = t
		}
	}
	l.survive(l.start(stepping))
}

func (l *live) start(first *liveThread) error {
	if l.holder == nil {
		if err := l.checkFiles(true); err != nil {
			return err
		}
		// A thread that is always stopping must not keep the others from ever running.
		l.sliceEnd = 0
		if first == nil && l.revisited { // the user comes back to the same stop
			first = l.tasks[l.Current]
		}
		if l.revisited = false; first != nil && first.phase == parked {
			l.sliceEnd = l.Guest.Tick + l.slice()
			if err := l.switchTo(first); err != nil {
				return err
			}
		}
	} else if l.holder.phase == inVfork { // the time that the user took does not count
		l.heldFrom = time.Now()
	}
	return l.schedule()
}

// stillWanted reports whether a stop that waited for its thread to be resumed is to be reported.
func (l *live) stillWanted(t *liveThread, stop inferior.Stop) bool {
	switch stop.Reason {
	case inferior.Stepped:
		return t.action.Step
	case inferior.HitWatchpoint:
		return l.Points.HasWatchpoint(stop.Watchpoint)
	case inferior.SyscallEntry, inferior.SyscallReturn:
		return l.catches(uint64(stop.Syscall))
	}
	return true
}

func (l *live) nextStop() (inferior.Stop, bool) {
	for _, t := range l.order {
		if t.resumed && len(t.stops) > 0 {
			stop := t.stops[0]
			t.stops, t.resumed = t.stops[1:], false
			if stop.Reason == inferior.SyscallReturn && len(t.stops) > 0 && t.stops[0].Reason == inferior.Stepped {
				t.stops = t.stops[1:]
			}
			return stop, true
		}
	}
	if len(l.processStops) == 0 {
		return inferior.Stop{}, false
	}
	stop := l.processStops[0]
	l.processStops = l.processStops[1:]
	return stop, true
}

// schedule runs the process until it has to wait for an event.
func (l *live) schedule() error {
	l.due = time.Time{}
	for turn := 0; !l.halted && l.end == recording; turn++ {
		if turn == maxTurns {
			l.due = time.Now()
			return nil
		}
		if err := l.resumeCalls(); err != nil {
			return err
		}
		if l.holder != nil {
			if released, err := l.contend(); err != nil || !released {
				return err
			}
		}
		t := l.pick()
		if t == nil {
			return nil
		}
		if err := l.switchTo(t); err != nil || l.halted {
			return err
		}
		if err := l.advance(t); err != nil {
			return err
		}
	}
	return nil
}

// resumeCalls puts threads that were only interrupted back in their calls. History need not know.
func (l *live) resumeCalls() error {
	for _, t := range l.order {
		var err error
		switch {
		case !t.resumed:
		case t.phase == atVfork:
			t.phase, l.heldFrom = inVfork, time.Now()
			err = t.TID.ContinueToSyscall(0)
		case t.phase == parked && t.call != nil && t.call.waitsUnseen() && t.deliver == nil && len(t.Signals) == 0:
			err = l.reissue(t)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// contend takes the holder's place from it if it is blocked while another thread could run.
func (l *live) contend() (released bool, err error) {
	t := l.holder
	switch {
	case !l.contended(t):
		return false, nil
	case t.phase == translated:
		if !l.Cache.Slots.Close(l.lane) {
			return false, nil
		}
		t.phase, t.lane, t.open, l.holder = inLane, l.lane, l.LeaveInCall(), nil
		l.lane = l.Cache.Slots.Take()
		return true, l.drain()
	case time.Since(l.heldFrom) < patience:
		l.due = l.heldFrom.Add(patience)
		return false, nil
	case !t.sleeps(): // its call is slow, but waits for nobody
		l.heldFrom = time.Now()
		l.due = l.heldFrom.Add(patience)
		return false, nil
	}
	t.call.overstayed, l.holder = true, nil
	return true, nil
}

func (t *liveThread) sleeps() bool {
	status, err := procfs.ReadStatus(t.TID)
	return err != nil || status.State != 'R' && status.State != 't'
}

// pick returns the thread to run next: the current one until its slice is over, and the
// log has whatever its last call has done.
func (l *live) pick() *liveThread {
	current := l.tasks[l.Current]
	if len(l.order) > 1 && l.stretch > 0 {
		l.stretch, l.sliceEnd = 0, min(l.sliceEnd, l.Guest.Tick+sliceTicks)
	}
	if current.runnable() && (l.Guest.Tick < l.sliceEnd || current.hasCallToSettle()) {
		return current
	}
	l.sliceEnd = l.Guest.Tick + l.slice()
	first := slices.Index(l.order, current) + 1
	if l.chaos != nil {
		first = l.chaos.IntN(len(l.order))
	}
	for i := range l.order {
		if t := l.order[(first+i)%len(l.order)]; t.runnable() {
			return t
		}
	}
	return nil
}

// slice returns the length of a new slice. Chaos draws it evenly from the orders of magnitude.
func (l *live) slice() recorder.Tick {
	l.sliceBegan = time.Now()
	switch {
	case len(l.order) == 1:
		return sliceTicks << l.stretch
	case l.chaos == nil:
		return sliceTicks
	}
	return 1 + recorder.Tick(l.chaos.Uint64N(sliceTicks>>l.chaos.IntN(20)))
}

// endSlice follows a thread's running out of ticks.
func (l *live) endSlice() {
	switch took := time.Since(l.sliceBegan); {
	case took > 4*pollInterval:
		l.stretch = 0
	case took > pollInterval:
		l.stretch = max(l.stretch-1, 0)
	case took < pollInterval/2 && len(l.order) == 1:
		l.stretch = min(l.stretch+1, maxStretch)
	}
	l.sliceEnd = 0
}

// chargeExit shortens the slice of a thread that spends its time in the stub.
func (l *live) chargeExit() { l.sliceEnd -= min(l.sliceEnd, exitTicks) }

// handle takes an event of one of the process's threads.
func (l *live) handle(event ptrace.Event) {
	defer l.survivePanic()
	l.survive(l.absorb(event))
	l.survive(l.schedule())
}

func (l *live) absorb(event ptrace.Event) error {
	t := l.tasks[event.TID]
	switch {
	case event.Kind == ptrace.Woken:
		return nil
	case event.Kind == ptrace.Execed:
		return l.finishExec()
	case event.Gone():
		l.died(event)
		return nil
	case t == nil || l.end == dying:
		return nil
	}
	stop, err := t.Classify(event)
	if err != nil {
		return err
	}
	switch t.phase {
	case translated:
		return l.leave(t, stop)
	case inLane:
		return l.leaveLane(t, stop)
	case inKernel, inVfork:
		return l.kernelStop(t, stop)
	}
	return nil
}

// died takes a death that no thread's own exit call explains: the process is ending or execing.
func (l *live) died(event ptrace.Event) {
	if event.TID != l.pid {
		if t := l.tasks[event.TID]; t != nil && l.end == recording && (l.holder == nil || !l.holder.execs()) {
			l.end = dying
		}
		return
	}
	stop := inferior.Stop{Reason: inferior.Exited, TID: l.pid, Code: event.Code}
	if event.Kind == ptrace.Killed {
		stop = inferior.Stop{Reason: inferior.Killed, TID: l.pid, Signal: event.Signal}
	}
	l.end, l.order, l.processStops = gone, nil, []inferior.Stop{stop}
}

func (t *liveThread) running() bool {
	return t.phase == translated || t.phase == inKernel || t.phase == inLane
}

// stopAll returns once no thread runs.
func (l *live) stopAll() error {
	l.halted, l.due = true, time.Time{}
	if l.holder != nil && l.holder.phase == translated {
		l.Cache.Slots.Close(l.lane)
	}
	for _, t := range l.order {
		if t.resumed = false; t.running() {
			_ = t.TID.Interrupt() // a thread that has died reports that instead
		}
	}
	var failures error
	for i := 0; l.end == dying || l.end < dying && i < len(l.order); {
		if l.end != dying && !l.order[i].running() {
			i++
			continue
		}
		event, err := l.tracer.WaitAmong(l.owns)
		if err != nil {
			return err
		}
		if err := l.absorb(event); l.end == recording {
			l.survive(err)
		} else {
			failures = errors.Join(failures, err)
		}
	}
	if l.end >= dying {
		return nil
	}
	return failures
}

func (l *live) owns(tid ptrace.TID) bool { return tid == l.pid || l.tasks[tid] != nil }

// pause stops every thread, and brings the history up to what the user is about to see.
func (l *live) pause() error {
	if err := l.stopAll(); err != nil || l.end != recording {
		return err
	}
	l.stoppedAt = clock.ReadTSC()
	l.survive(l.catchUp())
	return nil
}

func (l *live) catchUp() error {
	shown := l.tasks[l.Current]
	if shown.phase != parked && l.holder != nil {
		return nil // its vfork child has the memory
	}
	for _, t := range slices.Clone(l.order) {
		if t.phase != parked || !t.hasCallToSettle() {
			continue
		}
		if err := errors.Join(l.switchTo(t), l.settleCall(t)); err != nil {
			return err
		}
	}
	if shown.phase != parked {
		shown = l.order[max(0, slices.IndexFunc(l.order, func(t *liveThread) bool { return t.phase == parked }))]
	}
	if err := l.switchTo(shown); err != nil {
		return err
	}
	l.noteClock()
	if slices.ContainsFunc(l.order, func(t *liveThread) bool { return t.call != nil && t.call.spoilsHistory() }) {
		return l.restartHistory(overstayReason)
	}
	return errors.Join(l.checkFiles(true), l.syncVolatile())
}

// configure applies the client's settings.
func (l *live) configure(settings inferior.Settings) {
	l.settings = settings
	if l.end != recording {
		return
	}
	l.Cache.Calls.LoadRules(l.catches)
}

func (l *live) catches(number uint64) bool {
	return l.settings.CatchSyscall != nil && l.settings.CatchSyscall(int(int32(number)))
}
