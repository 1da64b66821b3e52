package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/backstep-dev/backstep/cmd/backstep/listing"
	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/linux/output"
)

func outputCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "output", Short: "list what a recorded run printed, with the moment of each line",
		Example: "backstep output [OPTIONS] FILE",
		Long: `Lists the lines that reached the run's standard output (|) and error (!), from all its processes.
Open the moment of a line with ` + "`backstep debug --from FILE --at MOMENT`.",
	}
	addListing(command, new(listing.Options), listing.Output,
		"list what `PART` wrote to its own output: a number, a pid or a program's name", "list only the lines that match `REGEX`")
	return command
}

func syscallsCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "syscalls", Short: "list a recording's system calls, as strace -f does",
		Example: "backstep syscalls [OPTIONS] FILE",
		Long: `Lists the system calls and signals of all of a recording's processes, by time.
Each line ends with its moment, for ` + "`backstep debug --from FILE --at MOMENT`.",
	}
	var options listing.Options
	addListing(command, &options, listing.Syscalls,
		"list only `PART`: a number, a pid or a program's name", "list only the calls that read or write bytes that match `REGEX`")
	command.Flags().FuncP("string-limit", "s", "show `COUNT` bytes of a call's data (default 32)", func(text string) (err error) {
		const most = 1 << 20
		options.Limit, err = strconv.Atoi(text)
		if err != nil || options.Limit < 1 || options.Limit > most {
			return fmt.Errorf("expected a number from 1 to %d", most)
		}
		return nil
	})
	return command
}

func addListing(command *cobra.Command, options *listing.Options, list func(context.Context, listing.Options) error, partUsage, matchUsage string) {
	var recording target.Recording
	format := "text"
	flags := newFlags(command)
	flags.SetInterspersed(true)
	addChoice(flags, &format, "format", "write `FORMAT`: text (the default) or json", []string{"text", "json"})
	flags.StringVar(&options.Source.Part, "part", "", partUsage)
	flags.Func("match", matchUsage, func(text string) (err error) {
		options.Match, err = regexp.Compile(text)
		return err
	})
	addSomeRecordingFlags(flags, &recording, "history")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New("expected a recording, as in `backstep " + command.Name() + " run.rec`")
		}
		if err := (output.Inputs{Recording: args[0]}).CheckStdout(); err != nil {
			return err
		}
		options.Source.Path, options.Source.History = args[0], recording.History
		options.JSON, options.Out, options.Messages = format == "json", os.Stdout, stderr
		return list(context.Background(), *options)
	}
}
