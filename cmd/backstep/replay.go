package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/backstep-dev/backstep/cmd/backstep/manual"
	"github.com/backstep-dev/backstep/debugger/gdbserver"
	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/recorder/parts"
)

func replayCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "replay", Short: "serve a recording to a debugger",
		Example: `backstep replay [OPTIONS] COMM FILE
backstep replay --list [--format text|tree|json] FILE`,
		Long: `Serves a recording to a debugger, from its beginning or from --at.
COMM is :PORT (this machine only), HOST:PORT, unix:PATH, a serial device, or - for stdio.`,
	}
	config := defaultServer()
	config.Target.StopAtExit = true
	flags := newFlags(command)
	flags.SetInterspersed(true)
	list := flags.Bool("list", false, "list the recording's parts, one for each program that was recorded")
	format := flags.String("format", "text", "list the parts in `FORMAT`: text; or tree or json, with their origins, arguments and times")
	manual.Offer(flags, "format", "text", "tree", "json")
	addPartFlag(flags, &config.ReplayPart)
	addAtFlag(flags, &config.ReplayAt)
	flags.BoolVar(&config.Once, "once", false, "end when the first client has left")
	addSomeRecordingFlags(flags, &config.Target.Recording, "history", "stop-at-exit")
	describeHistory(flags, "for checkpoints; the whole recording stays within reach")
	debugFile := addDebugFlags(flags, &config.Server)
	command.RunE = func(_ *cobra.Command, args []string) error {
		switch {
		case *list && flags.Changed("at"):
			return errors.New("--at says where to replay from: leave out --list")
		case *list && len(args) == 1:
			if err := (output.Inputs{Recording: args[0]}).CheckStdout(); err != nil {
				return err
			}
			return parts.List(parts.Source{Path: args[0], Part: config.ReplayPart}, *format, os.Stdout, os.Stderr)
		case !*list && flags.Changed("format"):
			return errors.New("--format is for a list of parts: add --list")
		case *list || len(args) != 2 || args[1] == "":
			return errors.New("expected COMM and a recording, as in `backstep replay :1234 run.rec`, or else --list and a recording")
		}
		config.Comm, config.Replay = args[0], args[1]
		ctx, stop := untilSignalled(shutdown.Signals...)
		defer stop()
		if err := openDebugLog(ctx, *debugFile, &config); err != nil {
			return err
		}
		return gdbserver.Run(ctx, config)
	}
	return command
}
