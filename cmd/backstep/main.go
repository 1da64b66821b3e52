// Backstep is a gdbserver that can run backwards.
//
// A first argument that names a subcommand sends the command line to cobra. Any other line
// is gdbserver's, and is parsed without cobra, which would look for a subcommand all along it.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"github.com/backstep-dev/backstep/cmd/backstep/manual"
	"github.com/backstep-dev/backstep/gdbstub/transport"
)

// subcommands make one command each. Its Example has the forms of its command line, one to a line.
var subcommands = []func() *cobra.Command{
	dapCommand, debugCommand, decodeCommand, doctorCommand, explainCommand, gdbScriptCommand, outputCommand, recordCommand,
	replayCommand, syscallsCommand, traceCommand, verifyCommand,
}

// exitStatus is an error that only sets the exit status.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// exitWith turns a program's exit status into ours, unless there is an error.
func exitWith(status int, err error) error {
	if err != nil {
		return err
	}
	return exitStatus(status)
}

// The stub traces from the main thread, so that a program finds the stub's pid as its TracerPid.
func init() { runtime.LockOSThread() }

func main() {
	act, linked := linkNames[filepath.Base(os.Args[0])]
	if !linked {
		act = run
	}
	err := act(os.Args[1:])
	status := exitStatus(1)
	switch {
	case err == nil:
		status = 0
	case errors.As(err, &status):
	case errors.As(err, new(transport.BindError)):
		_, _ = fmt.Fprintf(stderr, "%v\nChoose another address or port; port 0 picks a free one.\n", err)
	default:
		_, _ = fmt.Fprintln(stderr, "backstep:", err)
	}
	flushLogs()
	os.Exit(int(status))
}

func run(args []string) error {
	root := serverCommand()
	root.SilenceErrors, root.SilenceUsage, root.CompletionOptions.DisableDefaultCmd = true, true, true
	root.SetHelpFunc(manual.Help)
	root.SetFlagErrorFunc(seeHelp)
	names := []string{"help", cobra.ShellCompRequestCmd}
	for _, build := range subcommands {
		command := build()
		root.AddCommand(command)
		names = append(names, command.Name())
	}
	if len(args) == 0 || !slices.Contains(names, args[0]) {
		return root.RunE(root, args)
	}
	if args[0] == cobra.ShellCompRequestCmd {
		manual.CompleteValues(root)
	}
	runtime.UnlockOSThread()
	root.SetArgs(args)
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error {
		if command.DisableFlagParsing {
			return nil
		}
		return checkRepeats(command.Flags(), args[1:])
	}
	return root.Execute()
}

func seeHelp(command *cobra.Command, err error) error {
	return fmt.Errorf("%w (see %s --help)", err, command.CommandPath())
}
