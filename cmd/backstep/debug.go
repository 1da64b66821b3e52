package main

import (
	"errors"
	"os"
	"os/signal"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/backstep-dev/backstep/debugger/frontend"
	"github.com/backstep-dev/backstep/linux/shutdown"
)

func addGDBFlags(flags *pflag.FlagSet, gdb *frontend.GDB) {
	flags.StringVar(&gdb.Path, "gdb", "gdb", "run the gdb at `PATH`")
	flags.StringArrayVar(&gdb.Args, "gdb-arg", nil, "pass `ARG` to gdb; may be repeated")
}

func debugCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "debug", Short: "start gdb, already connected to a program that is being recorded",
		Example: `backstep debug [OPTIONS] -- PROG [ARGS...]
backstep debug [OPTIONS] -p PID
backstep debug [OPTIONS] --from FILE [--at MOMENT]`,
	}
	config, gdb := defaultServer(), frontend.GDB{}
	config.Target.StopAtExit = true
	flags := newFlags(command)
	pid := flags.StringP("pid", "p", "", "attach to the running process `PID`, and record from there")
	addGDBFlags(flags, &gdb)
	flags.StringVar(&config.Replay, "from", "", "replay the recording in `FILE`, from its beginning or from --at")
	addPartFlag(flags, &config.ReplayPart)
	addAtFlag(flags, &config.ReplayAt)
	addRecordingFlags(flags, &config.Target.Recording)
	flags.Lookup("history").Usage += "; with --from, of checkpoints"
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		switch {
		case config.Replay != "" && *pid == "" && len(args) == 0:
		case config.Replay == "" && config.ReplayAt != "":
			return errors.New("--at names a place in a recording: add --from FILE")
		case config.Replay != "" || config.ReplayPart != "":
			return errors.New("--from takes the place of a program or -p, and --part goes only with --from")
		case (*pid == "") == (len(args) == 0):
			return errors.New("expected a program, as in `backstep debug -- ./prog`, or else -p PID or --from FILE")
		default:
			config.Attach, err = programOrPID(args, *pid, &config.Server.Program)
			if err != nil {
				return err
			}
		}
		if config.Replay == "" {
			prepareToServe(&config, true, frontend.TerminalSignals...)
			signal.Notify(make(chan os.Signal, 1), shutdown.Keyboard...) // which must not end a tracer, even before gdb has started
		}
		ctx, stop := untilSignalled(shutdown.Others...)
		defer stop()
		return exitWith(gdb.Run(ctx, config))
	}
	return command
}
