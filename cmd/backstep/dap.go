package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/backstep-dev/backstep/debugger/dap"
	"github.com/backstep-dev/backstep/debugger/frontend"
	"github.com/backstep-dev/backstep/debugger/gdbserver"
	"github.com/backstep-dev/backstep/linux/front"
	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/linux/shutdown"
)

func dapCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "dap", Short: "be an IDE's debug adapter, with Step Back",
		Example: "backstep dap [OPTIONS]",
		Long: `An IDE starts this, and speaks the Debug Adapter Protocol to it on standard input and output.
It needs gdb 14 or later. A configuration's "options" are added to those given here.`,
	}
	var gdb frontend.GDB
	own := newFlags(command)
	addDAPFlags(own, &gdb)
	socket := own.String(dap.TerminalFlag, "", "lend this terminal to the adapter that listens at `SOCKET`; the adapter has the IDE run this")
	command.RunE = func(*cobra.Command, []string) error {
		if *socket != "" {
			return dap.LendTerminal(*socket)
		}
		// The IDE's options follow those of our own command line.
		stub := func(options []string) (gdbserver.Config, error) {
			flags := pflag.NewFlagSet("dap", pflag.ContinueOnError)
			flags.SetInterspersed(false)
			flags.Usage = func() {} // standard output is the IDE's
			config := addDAPFlags(flags, new(frontend.GDB))
			err := flags.Parse(slices.Concat(os.Args[2:], options))
			if err == nil && flags.NArg() > 0 {
				err = fmt.Errorf("expected only options, not %q", flags.Arg(0))
			}
			if err != nil {
				return *config, seeHelp(command, err)
			}
			return *config, nil
		}
		if _, err := stub(nil); err != nil {
			return err
		}
		prepareToAttach(front.Options{}, !stdinIsTerminal())
		ctx, stop := untilSignalled(shutdown.Signals...)
		defer stop()
		ide := output.NewSpool(os.Stdout, output.Attached(false, func() bool { return ctx.Err() != nil }))
		err := dap.Adapter{GDB: gdb, Stub: stub}.Serve(ctx, os.Stdin, ide)
		_ = ide.Flush() // an IDE may leave without reading the rest
		return err
	}
	return command
}

func addDAPFlags(flags *pflag.FlagSet, gdb *frontend.GDB) *gdbserver.Config {
	config := defaultServer()
	config.Target.StopAtExit = true
	addGDBFlags(flags, gdb)
	addAtFlag(flags, &config.ReplayAt)
	addRecordingFlags(flags, &config.Target.Recording)
	flags.Lookup("history").Usage += "; for a recording, of checkpoints"
	return &config
}
