package main

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/backstep-dev/backstep/analysis/origin"
	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/recorder/parts"
)

func explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "explain", Short: "follow a crash, or a value, back to where it came from",
		Example: "backstep explain [OPTIONS] FILE [EXPR]",
		Long: `Follows the data back from the failure that ends a recording, or from the value of EXPR.
Ctrl-C prints the chain so far.`,
	}
	var recording target.Recording
	var source parts.Source
	format := "text"
	flags := newFlags(command)
	flags.SetInterspersed(true)
	flags.StringVar(&source.At, "at", "end", "start at `MOMENT`, such as 1@1200:0x401136; or at begin, end, crash, a bookmark or a time")
	addChoice(flags, &format, "format", "write `FORMAT`: text (the default) or json", origin.Formats)
	addPartFlag(flags, &source.Part)
	addSomeRecordingFlags(flags, &recording, "history")
	recording.History = 512 << 20
	flags.Lookup("history").Usage = "keep at most `SIZE` of checkpoints for each part, such as 1G; the whole recording is searched (default 512M)"
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		if len(args) != 1 && len(args) != 2 {
			return errors.New("expected a recording and perhaps one expression, as in `backstep explain run.rec 'order->total'`")
		}
		source.Path, source.History = args[0], recording.History
		if err := (output.Inputs{Recording: source.Path}).CheckStdout(); err != nil {
			return err
		}
		explanation, err := explain(source, strings.TrimSpace(append(args, "")[1]))
		if err != nil {
			return err
		}
		return explanation.Write(os.Stdout, format)
	}
	return command
}
