package main

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/backstep-dev/backstep/debugger/frontend"
	"github.com/backstep-dev/backstep/linux/shutdown"
)

const debugUsage = `Usage:
  backstep debug [OPTIONS] -- PROG [ARGS...]
  backstep debug [OPTIONS] -p PID
  backstep debug [OPTIONS] --from FILE
`

func addGDBFlags(flags *pflag.FlagSet, gdb *frontend.GDB) {
	flags.StringVar(&gdb.Path, "gdb", "gdb", "run the gdb at `PATH`")
	flags.StringArrayVar(&gdb.Args, "gdb-arg", nil, "pass `ARG` to gdb; may be repeated")
}

func runDebug(args []string) error {
	config, gdb := defaultServer(), frontend.GDB{}
	config.Target.StopAtExit = true
	flags := newFlags(debugUsage)
	pid := flags.StringP("pid", "p", "", "attach to the running process `PID`, and record from there")
	addGDBFlags(flags, &gdb)
	flags.StringVar(&config.Replay, "from", "", "replay the recording in `FILE`, from its beginning")
	addPartFlag(flags, &config.ReplayPart)
	addRecordingFlags(flags, &config.Target.Recording)
	err := flags.Parse(args)
	switch {
	case err != nil:
		return fmt.Errorf("%w (see backstep debug --help)", err)
	case config.Replay != "" && *pid == "" && flags.NArg() == 0:
	case config.Replay != "" || config.ReplayPart != "":
		return errors.New("--from takes the place of a program or -p, and --part goes only with --from")
	case (*pid == "") == (flags.NArg() == 0):
		return errors.New("expected a program, as in `backstep debug -- ./prog`, or else -p PID or --from FILE")
	default:
		if config.Attach, err = programOrPID(flags.Args(), *pid, &config.Server.Program); err != nil {
			return err
		}
	}
	ctx, stop := untilSignalled(shutdown.Others...)
	defer stop()
	status, err := gdb.Run(ctx, config)
	if err != nil {
		return err
	}
	return exitStatus(status)
}
