package target

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// callPatience is how long detaching waits for a function that the client called. It may hold a lock.
const callPatience = 5 * time.Second

// lifetime begins and ends the debugging of processes.
type lifetime struct {
	table     *processTable
	config    *Config
	events    *events
	recording *recording
	journal   *kernel.Journal
	log       *log.Logger
}

// Launch starts a program, and leaves it stopped before its first instruction.
func (l *lifetime) Launch(program gdbstub.Program) (gdbstub.ID, error) {
	command := ptrace.Command{
		Path: program.Path, Args: program.Args, ShellArgs: program.ShellArgs,
		Env: append([]string{}, program.Env...), Dir: expandHome(program.Dir), Shell: program.Shell, Randomize: program.Randomize,
		Wrapper: l.config.Wrapper, Stdin: l.config.Stdin, Stdout: l.config.Stdout, Stderr: l.config.Stderr, Foreground: l.config.Foreground,
		NewSession: l.config.NewSession, Inherit: true,
	}
	if l.config.AvoidShell && !command.NeedsShell() {
		command.Shell = false
	}
	p, err := l.table.driver.Launch(command)
	if err != nil {
		return 0, err
	}
	l.log.Printf("Process %s created; pid = %d", program.Path, p.PID)
	return gdbstub.ID(p.PID), l.start(p)
}

// expandHome replaces a leading ~ or ~USER, which gdb's `set cwd` leaves to the server.
func expandHome(dir string) string {
	first, rest, _ := strings.Cut(dir, "/")
	name, found := strings.CutPrefix(first, "~")
	if !found {
		return dir
	}
	if home, err := os.UserHomeDir(); name == "" && err == nil {
		return filepath.Join(home, rest)
	}
	if account, err := user.Lookup(name); err == nil {
		return filepath.Join(account.HomeDir, rest)
	}
	return dir
}

// Attach stops a running process.
func (l *lifetime) Attach(pid gdbstub.ID) error {
	if _, err := l.table.find(pid); err == nil {
		return fmt.Errorf("process %d is already being debugged", pid)
	}
	if l.config.BeforeAttach != nil {
		l.config.BeforeAttach()
	}
	p, err := l.table.driver.Attach(ptrace.TID(pid))
	if err != nil {
		return err
	}
	l.log.Printf("Attached; pid = %d", pid)
	return l.start(p)
}

func (l *lifetime) start(driven *driver.Process) (err error) {
	p := l.table.add(readProgram(driven))
	if l.journal != nil {
		err = l.journal.Follow(p.PID, p.Engine.Threads())
	}
	if err == nil {
		err = l.recording.afterStart(p)
	}
	if err != nil {
		return errors.Join(err, l.end(gdbstub.ID(p.PID)))
	}
	return nil
}

// Processes lists the processes, children before their parents.
func (l *lifetime) Processes() (pids []gdbstub.ID) {
	for _, p := range l.table.driver.Processes() {
		pids = append(pids, gdbstub.ID(p.PID))
	}
	return pids
}

// Attached reports whether the process, or an ancestor, came from Attach.
func (l *lifetime) Attached(pid gdbstub.ID) bool {
	p, err := l.table.find(pid)
	return err == nil && p.Attached
}

// Detach lets a process run on, with nothing of ours left in it.
func (l *lifetime) Detach(pid gdbstub.ID) error {
	return l.table.with(pid, func(p *process) error {
		l.log.Printf("Detaching from process %d", pid)
		switcher{l.table, l.events}.goHome(p)
		if keeper, ok := p.Engine.(interface{ KeepAtRelease() }); ok && l.table.heir(p) != nil {
			p.heir = l.table.heir(p)
			keeper.KeepAtRelease()
		}
		err := p.Pause()
		if err == nil && p.calls.anyRunning() {
			err = l.finishCalls(p)
		}
		return errors.Join(err, l.table.driver.Detach(p.Process, l.events.policy.DropOnDetach))
	})
}

// finishCalls lets a process that is about to be detached run until the client's calls have returned.
func (l *lifetime) finishCalls(p *process) error {
	if err := l.table.driver.Strip(p.Process, l.events.policy.DropOnDetach); errors.Is(err, unix.ESRCH) {
		return nil // Detach finds that it has ended
	} else if err != nil {
		return err
	}
	l.log.Print("Waiting for a function that the client called")
	err := errors.Join(p.calls.orphanAll(), l.runCalls(p), p.Pause())
	unfinished, unwindErr := p.calls.unwindAll()
	for _, tid := range unfinished {
		l.log.Printf("The function has not returned in %v, so thread %d goes back to what it was doing", callPatience, tid)
	}
	return errors.Join(err, unwindErr)
}

func (l *lifetime) runCalls(p *process) error {
	deadline := time.Now().Add(callPatience)
	err := p.ResumeAll()
	for err == nil && p.calls.anyRunning() && time.Now().Before(deadline) {
		var stop *driver.Stop
		stop, err = l.table.driver.CollectFrom(p.Process)
		if err == nil && stop == nil {
			err = l.table.driver.Advance(deadline)
		} else if err == nil {
			err = l.passStop(p, stop)
		}
	}
	return err
}

// passStop lets a thread go on as if it were not traced, unless it has ended the last of its calls.
func (l *lifetime) passStop(p *process, stop *driver.Stop) error {
	switch ended, err := p.calls.endOrphan(stop.Stop); {
	case err != nil, ended && p.calls.innermost(stop.TID) == nil:
		return err
	case ended:
		stop.Signal = 0
	case stop.Reason == inferior.Execed:
		p.setProgram(readProgram(p.Process))
	case stop.Adopted != nil:
		if err := l.table.driver.Detach(stop.Adopted, nil); err != nil {
			return err
		}
	}
	return p.Resume(map[ptrace.TID]inferior.Action{stop.TID: {Signal: stop.Signal}})
}

// ClientLeft undoes the steps and calls that a client has left half done. Threads that were running go on.
func (l *lifetime) ClientLeft() {
	for _, p := range l.table.processes {
		switcher{l.table, l.events}.goHome(p)
		p.alias, p.tree.execDue, p.tree.arrival = threadAlias{}, false, noArrival
		if err := errors.Join(p.calls.abandonPast(), undoHalfDone(p)); err != nil {
			l.log.Printf("Cannot undo what the client left half done in process %d: %v", p.PID, err)
		}
	}
}

func undoHalfDone(p *process) error {
	if p.steps.none() && len(p.calls.present) == 0 {
		return nil
	}
	err := p.Suspend()
	if err == nil && !p.atPresent() {
		err = p.history().GoTo(p.history().Extent().Present)
	}
	if err != nil || len(p.Engine.Threads()) == 0 {
		return err
	}
	return errors.Join(p.steps.undoAll(), p.calls.orphanAll())
}

// Kill ends a process.
func (l *lifetime) Kill(pid gdbstub.ID) error {
	return l.table.with(pid, func(p *process) error {
		l.log.Printf("Killing process(es): %d", pid)
		switcher{l.table, l.events}.goHome(p)
		return l.table.driver.Kill(p.Process)
	})
}

// EndAll kills the processes that were launched, and detaches from the rest.
func (l *lifetime) EndAll() (err error) {
	for _, pid := range l.Processes() {
		err = errors.Join(err, l.end(pid))
	}
	return err
}

func (l *lifetime) end(pid gdbstub.ID) error {
	if l.Attached(pid) {
		return l.Detach(pid)
	}
	return l.Kill(pid)
}

// Outlive waits for the launched processes that were detached, which are still the
// tracer's children. It gives up when a Wake finds cancelled true.
func (l *lifetime) Outlive(cancelled func() bool) (err error) {
	for l.table.driver.HasDetachedChildren() && err == nil && !cancelled() {
		err = l.table.driver.Advance(time.Time{})
	}
	return err
}
