package ptrace

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// StartupError says that the shell or the wrapper ended without reaching the program.
type StartupError struct {
	Code   int
	Signal unix.Signal // 0 if it exited
}

func (e *StartupError) Error() string { return "during startup program " + e.Ending() }

// Ending says how it ended, as in "exited with code 127".
func (e *StartupError) Ending() string {
	if e.Signal != 0 {
		return "terminated with signal " + unix.SignalName(e.Signal)
	}
	return fmt.Sprintf("exited with code %d", e.Code)
}

// Launch starts a program as a child of the tracer, seized with Options and PTRACE_O_EXITKILL.
// It returns with the program stopped before its first instruction, outside any system call.
// The error for a missing program matches fs.ErrNotExist.
func (t *Tracer) Launch(command Command) (TID, error) {
	start, err := command.invocation()
	if err != nil {
		return 0, fmt.Errorf("cannot run %w", err)
	}
	pid, err := spawn(&command, start)
	if err != nil {
		return 0, fmt.Errorf("cannot run %s: %w", start.path, err)
	}
	if command.Foreground {
		t.terminal.lend(pid)
	}
	if err := t.reachProgram(pid, start.laterExecs); err != nil {
		if !errors.As(err, new(*StartupError)) {
			err = errors.Join(err, t.Kill(pid))
		} else if _, missing := findProgram(command.Path, command.Dir); missing != nil {
			return 0, fmt.Errorf("cannot run %w (%w)", missing, err)
		}
		return 0, fmt.Errorf("cannot run %s: %w", command.Path, err)
	}
	return pid, nil
}

// Kill ends a traced process and reaps its leader. Its other threads' deaths are left for Wait.
func (t *Tracer) Kill(pid TID) error {
	if err := unix.Kill(int(pid), unix.SIGKILL); err != nil {
		return fmt.Errorf("kill process %d: %w", pid, err)
	}
	for {
		event, err := t.WaitFor(pid)
		if err != nil || event.Gone() {
			return err
		}
		_ = pid.Continue(0) // only an exit stop outlasts SIGKILL
	}
}

func spawn(command *Command, start invocation) (TID, error) {
	if !command.Randomize {
		defer disableRandomization()()
	}
	env := command.Env
	if env == nil {
		env = os.Environ()
	}
	defer runtime.KeepAlive(command)
	pid, err := syscall.ForkExec(start.path, start.argv, &syscall.ProcAttr{
		Dir: command.Dir,
		Env: env,
		Files: []uintptr{
			cmp.Or(command.Stdin, os.Stdin).Fd(),
			cmp.Or(command.Stdout, os.Stdout).Fd(),
			cmp.Or(command.Stderr, os.Stderr).Fd(),
		},
		Sys: &syscall.SysProcAttr{Ptrace: true, Setpgid: true},
	})
	if errors.Is(err, unix.ENOENT) {
		err = fmt.Errorf("its interpreter or dynamic loader is missing: %w", err)
	}
	return TID(pid), ExplainRefusal(err)
}

// disableRandomization changes the calling thread's personality, which a child inherits.
// Where a seccomp policy refuses, the program is better run randomized than not at all.
func disableRandomization() (restore func()) {
	const query, addrNoRandomize = 0xffffffff, 0x40000
	old, _, errno := unix.RawSyscall(unix.SYS_PERSONALITY, query, 0, 0)
	if errno == 0 {
		_, _, errno = unix.RawSyscall(unix.SYS_PERSONALITY, old|addrNoRandomize, 0, 0)
	}
	if errno != 0 {
		fmt.Fprintf(os.Stderr, "warning: cannot disable address space randomization: %v\n", errno)
		return func() {}
	}
	return func() { _, _, _ = unix.RawSyscall(unix.SYS_PERSONALITY, old, 0, 0) }
}

func (t *Tracer) reachProgram(pid TID, laterExecs int) error {
	if err := t.reseize(pid); err != nil {
		return err
	}
	for range laterExecs {
		if err := pid.Continue(0); err != nil {
			return err
		}
		if err := t.runUntil(pid, Execed, 0); err != nil {
			return err
		}
	}
	// The exec stop is inside execve, where a step would end without running anything.
	if err := errors.Join(pid.SetOptions(Options|unix.PTRACE_O_EXITKILL), pid.Interrupt(), pid.Continue(0)); err != nil {
		return err
	}
	return t.runUntil(pid, Interrupted, unix.SIGTRAP)
}

// reseize trades PTRACE_TRACEME, the only way that Go can start a tracee, for PTRACE_SEIZE.
// The child waits in a job-control stop between the two, and runs no instruction.
func (t *Tracer) reseize(pid TID) error {
	if err := t.runUntil(pid, Signalled, unix.SIGTRAP); err != nil {
		return err
	}
	mask, err := pid.SignalMask()
	if err != nil {
		return err
	}
	onlyContinue := (^SignalSet(0)).Without(unix.SIGCONT)
	if err := errors.Join(pid.SetSignalMask(onlyContinue), pid.Detach(unix.SIGSTOP)); err != nil {
		return err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Waitid(unix.P_PID, int(pid), new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
	if err := errors.Join(err, pid.Seize(unix.PTRACE_O_TRACEEXEC|unix.PTRACE_O_EXITKILL)); err != nil {
		return err
	}
	if err := unix.Kill(int(pid), unix.SIGCONT); err != nil {
		return err
	}
	if err := t.runUntil(pid, Signalled, unix.SIGCONT); err != nil {
		return err
	}
	return pid.SetSignalMask(mask)
}

// runUntil lets a starting program take its signals until it makes the wanted stop.
func (t *Tracer) runUntil(pid TID, kind EventKind, signal unix.Signal) error {
	for {
		event, err := t.WaitFor(pid)
		switch {
		case err != nil:
			return err
		case event.Gone():
			return &StartupError{event.Code, event.Signal}
		case event.Kind == kind && (signal == 0 || event.Signal == signal):
			return nil
		case event.Kind != Signalled:
			event.Signal = 0
		}
		if err := pid.Continue(event.Signal); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
}
