// Package frontend runs a debugger that is already connected to a stub of its own.
package frontend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/debugger/gdbserver"
	"github.com/backstep-dev/backstep/linux/front"
	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/linux/tty"
)

// GDB says how to run gdb.
type GDB struct {
	// Path is looked for in $PATH if it has no slash.
	Path string
	// Args come after the commands that connect it.
	Args []string
}

// Find returns gdb's full path.
func (g GDB) Find() (string, error) {
	path, err := exec.LookPath(g.Path)
	if err != nil {
		return "", fmt.Errorf("cannot run %s: %w\nInstall gdb (`sudo apt install gdb`, `sudo dnf install gdb`), or name one with --gdb", g.Path, errors.Unwrap(err))
	}
	return path, nil
}

// Run serves the stub to gdb over a private socket, and returns gdb's exit status.
func (g GDB) Run(ctx context.Context, config gdbserver.Config) (int, error) {
	path, err := g.Find()
	if err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "backstep-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // nothing more can be done
	loading, err := Load(dir)
	if err != nil {
		return 0, err
	}
	terminal := tty.Share()
	config.Target.Terminal, config.Target.Warnings = terminal, config.Log
	stub, err := Serve(ctx, config, dir)
	if err != nil {
		return 0, err
	}
	command := exec.CommandContext(ctx, path, append(loading, g.arguments(config, stub)...)...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.Cancel = func() error {
		terminal.Reclaim() // or its last words could stop it
		return errors.Join(command.Process.Signal(unix.SIGTERM), command.Process.Signal(unix.SIGCONT))
	}
	status, err := supervise(command, terminal)
	err = errors.Join(err, stub.Close())
	terminal.Reclaim()
	return status, err
}

func (g GDB) arguments(config gdbserver.Config, stub *Stub) []string {
	args := []string{"-q", "-iex", "set sysroot " + stub.Sysroot, "-ex", "target extended-remote " + stub.Socket}
	if stub.Script != "" {
		args = append(args, "-ix", stub.Script)
	}
	if len(config.Target.KernelEvents) > 0 {
		args = append(args, "-ex", "set print when on")
	}
	args = append(args, g.Args...)
	if stub.Program != "" {
		args = slices.Concat(args, []string{"--args", stub.Program}, config.Server.Program.Args)
	}
	return args
}

// TerminalSignals say that gdb has used the terminal while it did not have it.
var TerminalSignals = []os.Signal{unix.SIGTTIN, unix.SIGTTOU}

// supervise runs gdb, in the process group that the user started, whose keyboard signals it so shares.
func supervise(command *exec.Cmd, terminal *tty.Shared) (int, error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, slices.Concat(shutdown.Keyboard, TerminalSignals)...)
	defer signal.Stop(signals)
	// Should we be killed, gdb must not stay to compete with the shell for the terminal. That signal follows this thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	command.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGTERM, Setpgid: front.InOwnGroup(), Pgid: tty.OurGroup}
	if err := command.Start(); err != nil {
		return 0, fmt.Errorf("start gdb: %w", err)
	}
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }()
	for {
		select {
		case received := <-signals:
			if received == unix.SIGTTIN || received == unix.SIGTTOU {
				resume(command, terminal)
			}
		case err := <-ended:
			if state := command.ProcessState; state != nil && state.Exited() {
				return state.ExitCode(), nil
			}
			return 0, fmt.Errorf("gdb: %w", err)
		}
	}
}

// resume deals with a gdb that was stopped for using the terminal. If the program has that,
// as after `continue &`, gdb gets it back; if we are a background job, we stop as one should.
func resume(command *exec.Cmd, terminal *tty.Shared) {
	terminal.Reclaim()
	if terminal.Ours() {
		_ = command.Process.Signal(unix.SIGCONT) // it may have ended
		return
	}
	_ = unix.Kill(cmp.Or(front.PID, os.Getpid()), unix.SIGSTOP) // the shell continues the whole group
}
