package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/backstep-dev/backstep/debugger/gdbserver"
	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/recorder/parts"
)

const replayUsage = `Usage:
  backstep replay [OPTIONS] COMM FILE
  backstep replay --list FILE

Serves a recording to a debugger, from its beginning.
COMM is :PORT (this machine only), HOST:PORT, unix:PATH, a serial device, or - for stdio.
`

func runReplay(args []string) error {
	config := defaultServer()
	config.Target.StopAtExit = true
	flags := newFlags(replayUsage)
	flags.SetInterspersed(true)
	list := flags.Bool("list", false, "list the recording's parts, one for each program that was recorded")
	addPartFlag(flags, &config.ReplayPart)
	flags.BoolVar(&config.Once, "once", false, "end when the first client has left")
	addSomeRecordingFlags(flags, &config.Target.Recording, "history", "stop-at-exit")
	addDebugFlags(flags, &config.Server)
	switch err := flags.Parse(args); {
	case err != nil:
		return fmt.Errorf("%w (see backstep replay --help)", err)
	case *list && flags.NArg() == 1:
		return parts.List(parts.Source{Path: flags.Arg(0), Part: config.ReplayPart}, os.Stdout, os.Stderr)
	case *list || flags.NArg() != 2 || flags.Arg(1) == "":
		return errors.New("expected COMM and a recording, as in `backstep replay :1234 run.rec`, or else --list and a recording")
	}
	config.Comm, config.Replay = flags.Arg(0), flags.Arg(1)
	ctx, stop := untilSignalled(shutdown.Signals...)
	defer stop()
	return gdbserver.Run(ctx, config)
}
