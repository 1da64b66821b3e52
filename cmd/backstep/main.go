// Backstep is a gdbserver that can run backwards.
package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"

	"github.com/spf13/pflag"

	"github.com/backstep-dev/backstep/gdbstub/transport"
)

// subcommand is a first argument that makes backstep something other than gdbserver.
type subcommand struct {
	summary string
	run     func(args []string) error
}

var subcommands = map[string]subcommand{
	"debug":      {"start gdb, already connected to a program that is being recorded", runDebug},
	"dap":        {"be an IDE's debug adapter, with Step Back", runDAP},
	"gdb-script": {"print the Python file that gives any gdb `when`, `last`, `undo` and `record`", runGDBScript},
	"record":     {"write a run to a file", runRecord},
	"replay":     {"serve a recording to a debugger", runReplay},
	"trace":      {"show breakpoint hits and kernel events on one timeline", runTrace},
	"decode":     {"list the packets, instructions or calls of an Intel PT trace", runDecode},
	"doctor":     {"say what this machine allows, and how to fix each lack", runDoctor},
}

// exitStatus is an error that only sets the exit status.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// The stub traces from the main thread, so that a program finds the stub's pid as its TracerPid.
func init() { runtime.LockOSThread() }

func main() {
	run, args := runServer, os.Args[1:]
	if len(args) > 0 && subcommands[args[0]].run != nil {
		run, args = subcommands[args[0]].run, args[1:]
		runtime.UnlockOSThread()
	}
	err := run(args)
	status := exitStatus(1)
	switch {
	case err == nil, errors.Is(err, pflag.ErrHelp):
		status = 0
	case errors.As(err, &status):
	case errors.As(err, new(transport.BindError)):
		fmt.Fprintf(os.Stderr, "%v\nChoose another address or port; port 0 picks a free one.\n", err)
	default:
		fmt.Fprintln(os.Stderr, "backstep:", err)
	}
	os.Exit(int(status))
}

func subcommandHelp() (help string) {
	for _, name := range slices.Sorted(maps.Keys(subcommands)) {
		help += fmt.Sprintf("  backstep %-10s %s\n", name, subcommands[name].summary)
	}
	return help
}
