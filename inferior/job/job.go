// Package job makes backstep and the program that it launches one job, as a shell or a supervisor sees it.
//
// The program stays in backstep's process group, and so has the terminal and the signals that it would
// have had. The *relay* passes on each signal that is sent to backstep alone, which it tells from one to
// the group by asking the *witness*. backstep stops when the program does, and the *waker* continues it
// if the program alone is continued.
package job

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/tty"
	"github.com/backstep-dev/backstep/ptrace"
)

// settleTime is how long the other processes get to stop too, once the first has. One may be
// putting the terminal in order, and could not finish without its tracer.
const settleTime = 500 * time.Millisecond

// pollInterval is how often we look for the stop of a program that runs untraced, and whether settleTime is over.
const pollInterval = 250 * time.Millisecond

// Job launches one program at a time. A process has at most one Job, and a nil one does nothing.
// Launch, Attend and Wait belong to the tracer's thread.
type Job struct {
	relay    *relay
	terminal *terminal
	driver   *driver.Driver
	// program is nil unless one has been launched and has not ended.
	program *driver.Process
	stopped map[*driver.Process]unix.Signal
	// stopAt is when backstep is to stop at the latest, or zero.
	stopAt time.Time
	// endedBy is the signal that backstep is to end by, or 0.
	endedBy unix.Signal
}

// Start takes over the signals that other processes and the terminal send, for the rest of this
// process's life. Those that backstep causes itself still go to os/signal.
func Start() (*Job, error) {
	terminal := new(terminal)
	relay, err := startRelay(terminal)
	if err != nil {
		return nil, err
	}
	return &Job{relay: relay, terminal: terminal}, nil
}

// Launch is the driver's, which must have JobControl. The program gets the signals that have come so far.
func (j *Job) Launch(d *driver.Driver, command ptrace.Command) (*driver.Process, error) {
	command.Inherit, command.SameGroup = true, true
	p, err := d.Launch(command)
	if err != nil {
		return nil, err
	}
	j.driver, j.program, j.stopped = d, p, map[*driver.Process]unix.Signal{}
	d.JobChanged = j.noteChange
	j.relay.follow(p.PID, d.Wake)
	return p, nil
}

func (j *Job) noteChange(p *driver.Process, stoppedBy unix.Signal) {
	if j.program == nil || j.terminal.lendIfDue(j.program.PID, p.PID, stoppedBy) {
		return
	}
	j.stopped[p] = stoppedBy
	if stoppedBy == 0 {
		delete(j.stopped, p)
	}
	if p == j.program && stoppedBy != 0 {
		j.stopAt = time.Now().Add(settleTime)
	}
	j.driver.Wake()
}

// Attend follows the program's stop or end. Call it whenever the driver has been woken, and once the
// program has ended. It does not return while the job is stopped.
func (j *Job) Attend() {
	switch {
	case j == nil || j.program == nil:
	case j.program.End != nil:
		j.noteEnd()
	case !j.stopAt.IsZero():
		j.stopIfSettled()
	default:
		j.pollUntraced()
	}
}

// pollUntraced looks for the stops that the driver does not hear of.
func (j *Job) pollUntraced() {
	pid := j.program.PID
	if signal := untracedStop(pid); signal != 0 {
		j.noteChange(j.program, signal)
	} else if hasSplitOff(pid) { // as timeout does, which ignores the terminal's stops, unlike its child
		for child, signal := range procfs.StoppedChildren(pid) {
			j.terminal.lendIfDue(pid, child, signal)
		}
	}
}

func (j *Job) stopIfSettled() {
	var running []ptrace.TID
	for _, p := range j.driver.Processes() {
		if j.stopped[p] == 0 {
			running = append(running, p.PID)
		}
	}
	if len(running) > 0 && time.Now().Before(j.stopAt) {
		return
	}
	pid, signal := j.program.PID, j.stopped[j.program]
	atRest := isStopped(pid)
	if !atRest && j.program.StoppedBy() != 0 { // it will come to rest, or the driver will tell of SIGCONT
		return
	}
	j.stopAt = time.Time{}
	if signal == 0 || !atRest {
		return
	}
	j.terminal.noteHolder(pid)
	if signal != unix.SIGSTOP {
		running = nil // the shell must see the job stay stopped
	}
	j.relay.whileWaking(pid, running, func() { raiseByDefault(signal) })
	if len(running) > 0 { // it may be they that have woken us
		j.noteChange(j.program, signal)
	}
}

// noteEnd sees whether a shell will look for a death by the keyboard's signal, to end its loop or script.
func (j *Job) noteEnd() {
	end := j.program.End
	j.program = nil
	j.terminal.reclaim()
	j.relay.follow(0, j.driver.Wake)
	byKeyboard := end.Reason == inferior.Killed && (end.Signal == unix.SIGINT || end.Signal == unix.SIGQUIT)
	j.endedBy = 0
	if byKeyboard && (j.relay.groupHasHad(end.Signal) || tty.InForeground(unix.Getpgrp())) {
		j.endedBy = end.Signal
	}
}

// Wait returns once a program that the driver has detached from has ended.
func (j *Job) Wait() (err error) {
	for j != nil && j.program != nil && j.driver.HasDetachedChildren() && err == nil {
		err = j.driver.Advance(time.Time{})
		j.Attend()
	}
	j.Attend()
	return err
}

// Interrupted reports whether a signal has come that would have ended backstep.
func (j *Job) Interrupted() bool { return j != nil && j.relay.interrupted.Load() }

// InterruptedByUser reports whether that was SIGINT or SIGQUIT.
func (j *Job) InterruptedByUser() bool { return j != nil && (j.relay.byUser.Load() || j.endedBy != 0) }

// Close comes last before backstep exits. It does not return if the program has died of Ctrl-C or Ctrl-\.
func (j *Job) Close() {
	if j == nil {
		return
	}
	j.Attend()
	j.relay.close()
	if j.endedBy != 0 {
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // our core must not replace the program's
		raiseByDefault(j.endedBy)
	}
}
