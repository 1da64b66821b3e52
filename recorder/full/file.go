//go:build amd64

package full

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// fileControl runs a recording, which is all past.
type fileControl struct {
	file      *replay.File
	end       *fileEnd
	navigator *navigator
	closed    bool
}

// Replay returns a process that stands at the run's beginning. Config.History is that of OpenRecording.
func (r *Run) Replay(tracer *ptrace.Tracer, config Config) (*Process, error) {
	file, err := r.open(tracer)
	if err != nil {
		return nil, err
	}
	end := &fileEnd{part: r.part, stopAtExit: config.StopAtExit}
	n := newNavigator(file, end, config)
	end.timeline = n.timeline
	c := &fileControl{file: file, end: end, navigator: n}
	if err := n.timeline.Restore(file.History().Begin()); err != nil {
		return nil, errors.Join(fmt.Errorf("build the recorded process: %w", err), c.Kill())
	}
	return newProcess(c, n), nil
}

func (c *fileControl) PID() ptrace.TID { return c.end.part.PID }

func (c *fileControl) Flush() {}

func (c *fileControl) Threads() []ptrace.TID { return c.navigator.view.machine().ThreadIDs() }

func (c *fileControl) Configure(settings inferior.Settings) { c.navigator.client.Settings = settings }

func (c *fileControl) Resume(actions map[ptrace.TID]inferior.Action) error {
	switch n := c.navigator; {
	case n.busy():
	case c.end.announced && !n.view.past.Diverted() && n.Position() == c.file.End().Position:
		n.report(c.end.death())
	default:
		n.forward(actions)
	}
	return nil
}

func (c *fileControl) Owns(tid ptrace.TID) bool { return c.navigator.ownsClone(tid) }

func (c *fileControl) Handle(event ptrace.Event) error {
	c.navigator.handle(event)
	return nil
}

func (c *fileControl) Deadline() time.Time { return c.navigator.timeline.Deadline() }

func (c *fileControl) NextStop() (inferior.Stop, bool) {
	stop, ok := c.navigator.nextStop()
	if ok && (stop.Reason == inferior.Exited || stop.Reason == inferior.Killed) {
		_ = c.Kill() // cannot fail
	}
	return stop, ok
}

func (c *fileControl) Pause() error {
	c.navigator.interrupt()
	return nil
}

func (c *fileControl) Release() (inferior.Handover, error) {
	return inferior.Handover{}, errors.New("a recording has no process to run natively")
}

func (c *fileControl) Kill() error {
	if !c.closed {
		c.closed = true
		c.navigator.drop()
		c.file.Close()
	}
	return nil
}

func (c *fileControl) BeginCall(tid ptrace.TID) (end func()) {
	return c.navigator.view.past.BeginCall(tid)
}

// fileEnd is the end of a recording, which is as much past as the rest. It implements historyEnd.
type fileEnd struct {
	part       *replay.Part
	timeline   *replay.Timeline
	stopAtExit bool
	// announced says that the user has been told that the program is about to end, and has not moved since.
	announced bool
}

func (e *fileEnd) leave(bool) { e.announced = false }

func (e *fileEnd) enter(*inferior.Stop) error { return e.timeline.Restore(e.part.End.Position) }

func (e *fileEnd) pass(nav *replay.Navigation, _ map[ptrace.TID]inferior.Action, _ bool) *inferior.Stop {
	fate := e.part.Fate
	if stop := nav.HitAtEnd(fate == tracefile.Exited || fate == tracefile.Execed); stop != nil {
		return stop
	}
	message := "the recording ends here: the program " + describeEnding(e.part.Ending)
	e.announced = fate == tracefile.Exited || fate == tracefile.Killed
	if e.announced && !e.stopAtExit {
		return e.death()
	}
	if e.announced {
		message += "; go back from here, or continue to let it end"
	}
	return &inferior.Stop{Reason: inferior.HistoryEnd, TID: e.timeline.View.Machine().Current, Message: message}
}

func (e *fileEnd) death() *inferior.Stop {
	if e.part.Fate == tracefile.Killed {
		return &inferior.Stop{Reason: inferior.Killed, TID: e.part.PID, Signal: unix.Signal(e.part.Status)}
	}
	return &inferior.Stop{Reason: inferior.Exited, TID: e.part.PID, Code: e.part.Status}
}
