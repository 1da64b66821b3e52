package full

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

func startLive(tracer *ptrace.Tracer, process inferior.Handover, config Config, points *cpu.Points,
	dropReplay func(), stateBefore func(recorder.Position) (codecache.Guest, error),
) (*live, error) {
	if err := check(process); err != nil {
		return nil, &inferior.Refusal{Cause: err, Process: process}
	}
	l, err := adopt(tracer, process, config, points)
	if err != nil {
		return nil, &inferior.Refusal{Cause: err, Process: process}
	}
	l.dropReplay, l.stateBefore = dropReplay, stateBefore
	if err := l.begin(); err != nil {
		back, releaseErr := l.Release()
		return nil, &inferior.Refusal{Cause: errors.Join(err, releaseErr), Process: back}
	}
	return l, nil
}

// FollowExec starts the history of a new program. If that cannot be recorded, the stop has
// a Message that says why, and the process can only be released.
func (l *live) FollowExec() error {
	process := inferior.Handover{PID: l.pid, Launched: l.launched, Threads: []inferior.HeldThread{l.execed}}
	l.Close()
	old := *l
	*l.Points = cpu.Points{}
	next, err := adopt(l.tracer, process, l.config, l.Points)
	if errors.Is(err, unix.ESRCH) {
		l.end = dying
		return nil
	} else if err != nil {
		return err
	}
	*l = *next
	l.dropReplay, l.stateBefore = old.dropReplay, old.stateBefore
	l.settings, l.processStops, l.Guest.Tick, l.scale = old.settings, old.processStops, old.Guest.Tick, old.scale
	l.report(l.order[0], inferior.Stop{Reason: inferior.SyscallReturn, Syscall: old.execCall}) // dropped unless it is caught
	err = check(process)
	if err == nil {
		err = l.begin()
	}
	if err != nil {
		l.end, l.processStops[len(l.processStops)-1].Message = givenUp, fmt.Sprintf("recording has stopped: %v", err)
	}
	return nil
}

func (l *live) PID() ptrace.TID                         { return l.pid }
func (l *live) Status() ending                          { return l.end }
func (l *live) State() inferior.State                   { return l }
func (l *live) Machine0() *history.Machine              { return &l.Machine }
func (l *live) History() *history.History               { return l.history }
func (l *live) Clock() *live                            { return l }
func (l *live) TimeOf(tsc clock.TSC) clock.Time         { return l.timeOf(tsc) }
func (l *live) StoppedAt() clock.TSC                    { return l.stoppedAt }
func (l *live) CheckFiles() error                       { return l.checkFiles(true) }
func (l *live) Configure(s inferior.Settings)           { l.configure(s) }
func (l *live) Resume(a map[ptrace.TID]inferior.Action) { l.resume(a) }
func (l *live) Owns(tid ptrace.TID) bool                { return l.end != gone && l.owns(tid) }
func (l *live) Handle(event ptrace.Event)               { l.handle(event) }
func (l *live) Deadline() time.Time                     { return l.due }
func (l *live) Pause() error                            { return l.pause() }

func (l *live) Scale() clock.Scale {
	l.timeOf(clock.ReadTSC())
	return slices.Clone(l.scale)
}

func (l *live) NextStop() (inferior.Stop, bool) {
	stop, ok := l.nextStop()
	l.saving.hear(stop)
	return stop, ok
}

func (l *live) Replayable() error {
	if l.end != recording {
		return errors.New("the program has no history any more")
	}
	if slices.ContainsFunc(l.order, func(t *liveThread) bool { return t.phase != parked }) {
		return errors.New("cannot go back while a vfork child has the program's memory: continue until it has execed")
	}
	return nil
}

// LeavePresent lets the stops that the user has seen at the present be seen again on returning.
func (l *live) LeavePresent() {
	for _, t := range l.order {
		t.announced = false
	}
	l.revisited, l.endAnnounced = true, false
}

// ReofferSignals follows the client's forgetting the signals that it was told of, unless stop tells it again.
func (l *live) ReofferSignals(stop *inferior.Stop) {
	for _, t := range l.order {
		told := stop != nil && stop.Reason == inferior.Signalled && stop.TID == t.TID
		queued := slices.ContainsFunc(t.stops, func(s inferior.Stop) bool { return s.Reason == inferior.Signalled })
		if t.reported != nil && !told && !queued {
			l.offer(t, *t.reported)
		}
	}
}

func (l *live) Close() {
	l.saving.finish()
	l.close()
}

func (l *live) Release() (inferior.Handover, error) {
	err := l.stopAll()
	if l.end == replaced {
		err = errors.Join(err, l.FollowExec())
	}
	defer l.Close()
	if l.end == gone {
		return inferior.Handover{}, errors.Join(err, fmt.Errorf("process %d has ended: %w", l.pid, unix.ESRCH))
	}
	l.saving.finish()
	handover, err := l.release()
	l.end = gone
	return handover, err
}

func (l *live) Kill() (err error) {
	if l.end != gone {
		err = l.tracer.Kill(l.pid)
	}
	l.end = gone
	l.Close()
	return err
}
