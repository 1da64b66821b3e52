package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/pflag"

	"github.com/backstep-dev/backstep/debugger/dap"
	"github.com/backstep-dev/backstep/debugger/frontend"
	"github.com/backstep-dev/backstep/debugger/gdbserver"
	"github.com/backstep-dev/backstep/linux/shutdown"
)

const dapUsage = `Usage:
  backstep dap [OPTIONS]

An IDE starts this, and speaks the Debug Adapter Protocol to it on standard input and output.
It needs gdb 14 or later. A configuration's "options" are added to those given here.
`

func dapFlags() (*pflag.FlagSet, *gdbserver.Config, *frontend.GDB) {
	config, gdb := defaultServer(), frontend.GDB{}
	config.Target.StopAtExit = true
	flags := newFlags(dapUsage)
	addGDBFlags(flags, &gdb)
	addRecordingFlags(flags, &config.Target.Recording)
	return flags, &config, &gdb
}

func parseOptionsOnly(flags *pflag.FlagSet, args []string) error {
	err := flags.Parse(args)
	if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("expected only options, not %q", flags.Arg(0))
	}
	if err != nil {
		return fmt.Errorf("%w (see backstep dap --help)", err)
	}
	return nil
}

func runDAP(args []string) error {
	flags, _, gdb := dapFlags()
	if err := parseOptionsOnly(flags, args); err != nil {
		return err
	}
	ctx, stop := untilSignalled(shutdown.Signals...)
	defer stop()
	return dap.Adapter{GDB: *gdb, Stub: func(options []string) (gdbserver.Config, error) {
		flags, config, _ := dapFlags()
		flags.Usage = func() {} // standard output is the IDE's
		err := parseOptionsOnly(flags, slices.Concat(args, options))
		return *config, err
	}}.Serve(ctx, os.Stdin, os.Stdout)
}
