package ptrace

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/inherited"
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
	pid, err := t.launch(command)
	if errors.Is(err, unix.EPERM) && len(command.Wrapper) == 0 { // a program that cannot be read can only be seized before its exec
		wrapped := command
		wrapped.Wrapper = []string{"env"}
		if pid, err := t.launch(wrapped); err == nil {
			return pid, nil
		}
	}
	if err == nil || !command.Shell || command.NeedsShell() {
		return pid, err
	}
	command.Shell = false
	pid, directErr := t.launch(command)
	if directErr != nil {
		return 0, err
	}
	fmt.Fprintf(os.Stderr, "warning: starting the program without $SHELL, which failed: %v\n", err)
	return pid, nil
}

func (t *Tracer) launch(command Command) (TID, error) {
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
	if err := t.reachProgram(pid, &command, start.script); err != nil {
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
	// A signal between PTRACE_TRACEME and exec would stop the child while ForkExec still waits for it.
	defer changeMask(unix.SIG_SETMASK, Asynchronous)()
	defer runtime.KeepAlive(command)
	attributes := &syscall.ProcAttr{
		Dir: command.Dir, Env: env, Files: command.descriptors(),
		Sys: &syscall.SysProcAttr{Ptrace: true, Setpgid: !command.SameGroup},
	}
	if command.NewSession {
		attributes.Sys = &syscall.SysProcAttr{Ptrace: true, Setsid: true, Setctty: true, Ctty: unix.Stdout}
	}
	pid, err := syscall.ForkExec(start.path, start.argv, attributes)
	if errors.Is(err, unix.ENOEXEC) && isText(start.path, command.Dir) { // a script without #!, which execvp would run
		pid, err = syscall.ForkExec(defaultShell, append([]string{defaultShell, start.path}, start.argv[1:]...), attributes)
	}
	if errors.Is(err, unix.ENOENT) {
		err = fmt.Errorf("its interpreter or dynamic loader is missing: %w", err)
	}
	return TID(pid), explainRefusal(err, true)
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

func (t *Tracer) reachProgram(pid TID, command *Command, script string) error {
	if err := t.reseize(pid); err != nil {
		return err
	}
	if command.Shell {
		if err := t.runShell(pid, script); err != nil {
			return err
		}
	}
	// What a shell does to signals is an accident, and what a wrapper does is meant.
	var mask SignalSet
	if command.Inherit {
		mask = SignalSet(inherited.Blocked)
		if err := t.passOnState(pid); err != nil {
			fmt.Fprintf(os.Stderr, "warning: the program does not inherit ignored signals and timers: %v\n", err)
		}
	}
	if err := pid.SetSignalMask(mask); err != nil {
		return err
	}
	if len(command.Wrapper) > 0 {
		if err := t.runToExec(pid); err != nil {
			return err
		}
	}
	if err := pid.SetOptions(Options | unix.PTRACE_O_EXITKILL); err != nil {
		return err
	}
	return t.leaveCall(pid)
}

func (t *Tracer) runToExec(pid TID) error {
	if err := pid.Continue(0); err != nil {
		return err
	}
	return t.runUntil(pid, Execed, 0)
}

// leaveCall moves on from a stop inside a call such as execve, where a step would end without running anything.
func (t *Tracer) leaveCall(pid TID) error {
	if err := errors.Join(pid.Interrupt(), pid.Continue(0)); err != nil {
		return err
	}
	return t.runUntil(pid, Interrupted, unix.SIGTRAP)
}

// reseize trades PTRACE_TRACEME, the only way that Go can start a tracee, for PTRACE_SEIZE.
// The child waits in a job-control stop between the two, and runs no instruction. Its signals are left blocked.
func (t *Tracer) reseize(pid TID) error {
	if err := t.runUntil(pid, Signalled, unix.SIGTRAP); err != nil {
		return err
	}
	onlyContinue := (^SignalSet(0)).Without(unix.SIGCONT)
	if err := errors.Join(pid.SetSignalMask(onlyContinue), pid.Detach(unix.SIGSTOP)); err != nil {
		return err
	}
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, int(pid), new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
	if err := errors.Join(err, pid.Seize(unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACEEXEC|unix.PTRACE_O_EXITKILL)); err != nil {
		return err
	}
	if err := unix.Kill(int(pid), unix.SIGCONT); err != nil {
		return err
	}
	return t.runUntil(pid, Signalled, unix.SIGCONT)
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
