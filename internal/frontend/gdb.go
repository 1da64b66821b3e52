// Package frontend runs a debugger that is already connected to a stub of its own.
package frontend

import (
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/editors"
	"github.com/backstep-dev/backstep/internal/gdbserver"
	"github.com/backstep-dev/backstep/internal/tty"
)

// withoutPython does the least of what editors.GDBScript does, which then replaces it.
//
//go:embed setup.gdb
var withoutPython string

// GDB says how to run gdb.
type GDB struct {
	// Path is looked for in $PATH if it has no slash.
	Path string
	// Args come after the commands that connect it.
	Args []string
}

// Run serves the stub to gdb over a private socket, and returns gdb's exit status.
func (g GDB) Run(ctx context.Context, stub gdbserver.Config) (int, error) {
	path, err := exec.LookPath(g.Path)
	if err != nil {
		return 0, fmt.Errorf("cannot run %s: %w\nInstall gdb (`sudo apt install gdb`, `sudo dnf install gdb`), or name one with --gdb", g.Path, errors.Unwrap(err))
	}
	dir, err := os.MkdirTemp("", "backstep-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // nothing more can be done
	socket := filepath.Join(dir, "stub")
	for name, text := range map[string]string{"setup.gdb": withoutPython, "backstep.py": editors.GDBScript} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return 0, err
		}
	}
	ready, served := make(chan struct{}), make(chan error, 1)
	terminal := tty.Share()
	stub.Comm, stub.Once, stub.Log, stub.Ready = "unix:"+socket, true, io.Discard, func() { close(ready) }
	stub.Target.Foreground, stub.Target.Terminal, stub.Target.ClientFlushes, stub.Target.Attached = false, terminal, true, true
	stub.Target.Warnings = os.Stderr
	serving, stopServing := context.WithCancel(ctx)
	defer stopServing()
	go func() { served <- gdbserver.Run(serving, stub) }()
	select {
	case err := <-served:
		return 0, err
	case <-ready:
	}
	command := exec.CommandContext(ctx, path, g.arguments(stub, dir, socket)...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.Cancel = func() error { return command.Process.Signal(unix.SIGTERM) }
	status, err := supervise(command, terminal)
	stopServing()
	err = errors.Join(err, <-served)
	terminal.Reclaim()
	return status, err
}

func (g GDB) arguments(stub gdbserver.Config, dir, socket string) []string {
	args := []string{
		"-q", "-ix", filepath.Join(dir, "setup.gdb"), "-ix", filepath.Join(dir, "backstep.py"),
		"-iex", "set sysroot " + sysroot(stub), "-ex", "target extended-remote " + socket,
	}
	if len(stub.Target.KernelEvents) > 0 {
		args = append(args, "-ex", "set print when on")
	}
	if args = append(args, g.Args...); stub.Attach != 0 {
		return args
	}
	program := stub.Server.Program
	return append(append(args, "--args", program.Path), program.Args...)
}

// sysroot is where gdb finds the process's files without asking the stub for them.
func sysroot(stub gdbserver.Config) string {
	root := fmt.Sprintf("/proc/%d/root", stub.Attach)
	theirs, err := os.Stat(root)
	if ours, _ := os.Stat("/"); err != nil || os.SameFile(ours, theirs) {
		return "/"
	}
	return root
}

// supervise runs gdb, which shares our process group and so our keyboard signals.
func supervise(command *exec.Cmd, terminal *tty.Shared) (int, error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, unix.SIGINT, unix.SIGQUIT, unix.SIGTTIN, unix.SIGTTOU)
	defer signal.Stop(signals)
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
	if terminal.Reclaim(); !terminal.Ours() {
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
	}
	_ = command.Process.Signal(unix.SIGCONT) // it may have ended
}
