package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/recorder/parts"
)

func verifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "verify", Short: "prove that a recording replays exactly",
		Example: "backstep verify [OPTIONS] FILE",
		Long: `Replays every part of a recording, and compares its memory and registers with the recorded run's.
The exit status is 0 only if every part replays exactly, to its end.`,
	}
	var recording target.Recording
	flags := newFlags(command)
	flags.SetInterspersed(true)
	addSomeRecordingFlags(flags, &recording, "history")
	describeHistory(flags, "for checkpoints; the whole recording is checked")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New("expected a recording, as in `backstep verify run.rec`")
		}
		if err := (output.Inputs{Recording: args[0]}).CheckStdout(); err != nil {
			return err
		}
		return parts.Verify(parts.Source{Path: args[0], History: recording.History}, os.Stdout, os.Stderr)
	}
	return command
}
