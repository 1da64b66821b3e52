package target

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/ptrace"
)

// Launch starts a program, and leaves it stopped before its first instruction.
func (t *Target) Launch(program gdbstub.Program) (gdbstub.ID, error) {
	handover, err := native.Launch(t.tracer, ptrace.Command{
		Path: program.Path, Args: program.Args, ShellArgs: program.ShellArgs,
		Env: append([]string{}, program.Env...), Dir: expandHome(program.Dir), Shell: program.Shell, Randomize: program.Randomize,
		Wrapper: t.config.Wrapper, Stdin: t.config.Stdin, Stdout: t.config.Stdout, Stderr: t.config.Stderr, Foreground: t.config.Foreground,
	})
	if err != nil {
		return 0, err
	}
	t.logf("Process %s created; pid = %d", program.Path, handover.PID)
	return gdbstub.ID(handover.PID), t.start(handover)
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
func (t *Target) Attach(pid gdbstub.ID) error {
	if _, err := t.process(pid); err == nil {
		return fmt.Errorf("process %d is already being debugged", pid)
	}
	handover, err := native.Attach(t.tracer, ptrace.TID(pid))
	if err != nil {
		return err
	}
	t.logf("Attached; pid = %d", pid)
	return t.start(handover)
}

func (t *Target) start(handover inferior.Handover) error {
	p, err := t.adopt(handover)
	if err != nil {
		return err
	}
	p.launched = handover.Launched
	if err := t.followInKernel(p); err != nil {
		return errors.Join(err, t.Close())
	}
	return t.afterStart(p)
}

// Processes lists the processes, children before their parents.
func (t *Target) Processes() (pids []gdbstub.ID) {
	for _, p := range slices.Backward(t.processes) {
		pids = append(pids, p.pid)
	}
	return pids
}

// Attached reports whether the process, or an ancestor, came from Attach.
func (t *Target) Attached(pid gdbstub.ID) bool {
	p, err := t.process(pid)
	return err == nil && p.attached
}

// Detach lets a process run on, with nothing of ours left in it.
func (t *Target) Detach(pid gdbstub.ID) error {
	return t.with(pid, func(p *process) error {
		t.logf("Detaching from process %d", pid)
		if err := p.pause(); err != nil {
			return err
		}
		if len(p.engine.Threads()) == 0 { // it has just ended
			t.remove(p)
			return p.engine.Kill()
		}
		calling := p.anyCall()
		handover, err := t.release(p)
		if errors.Is(err, unix.ESRCH) { // likewise
			t.remove(p)
			return nil
		} else if err != nil {
			return err
		}
		if t.passReported(handover); calling {
			handover, err = t.finishCalls(p, handover)
			t.passReported(handover)
		}
		t.remove(p)
		if len(handover.Threads) == 0 { // it has ended meanwhile
			return nil
		}
		if p.launched {
			t.released[handover.PID] = true
		}
		return errors.Join(err, native.Detach(t.tracer, handover))
	})
}

// passReported gives the program the signals that the client has seen, and would have passed on.
func (t *Target) passReported(handover inferior.Handover) {
	for i := range handover.Threads {
		held := &handover.Threads[i]
		if held.Reported != nil && !slices.Contains(t.policy.DropOnDetach, held.Reported.Signal()) {
			held.Pending = slices.Insert(held.Pending, 0, *held.Reported)
		}
		held.Reported = nil
	}
}

// ClientLeft undoes the steps and calls that a client has left half done. Threads that were running go on.
func (t *Target) ClientLeft() {
	for _, p := range t.processes {
		if len(p.displaced.steps)+len(p.displaced.covered)+len(p.calls) == 0 {
			continue
		}
		err := p.suspend()
		if err == nil && !p.atPresent() {
			err = p.recorded().GoTo(p.recorded().Extent().Present)
		}
		if err == nil && len(p.engine.Threads()) > 0 {
			err = errors.Join(p.undoDisplacements(), p.orphanCalls())
		}
		if err != nil {
			t.logf("Cannot undo what the client left half done in process %d: %v", p.pid, err)
		}
	}
}

// Kill ends a process.
func (t *Target) Kill(pid gdbstub.ID) error {
	return t.with(pid, func(p *process) error {
		t.logf("Killing process(es): %d", pid)
		t.remove(p)
		return p.engine.Kill()
	})
}

// Close kills the processes that were launched, and detaches from the rest.
func (t *Target) Close() (err error) {
	for _, pid := range t.Processes() {
		if t.Attached(pid) {
			err = errors.Join(err, t.Detach(pid))
		} else {
			err = errors.Join(err, t.Kill(pid))
		}
	}
	return err
}

// Outlive waits for the launched processes that were detached, which are still the
// tracer's children. It gives up when a Wake finds cancelled true.
func (t *Target) Outlive(cancelled func() bool) (err error) {
	for len(t.released) > 0 && err == nil && !cancelled() {
		err = t.advance()
	}
	return err
}
