package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/cmd/backstep/manual"
	"github.com/backstep-dev/backstep/cmd/backstep/record"
	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/linux/front"
	"github.com/backstep-dev/backstep/linux/inherited"
	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/ptrace"
)

func recordCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "record", Short: "write a run to a file", PreRunE: checkHost,
		Example: `backstep record [OPTIONS] [--until-failure] -o FILE -- PROG [ARGS...]
backstep record [OPTIONS] -o FILE -p PID`,
		Long: `Writes a run to FILE, for backstep replay, debug --from and trace --from.
The exit status is the program's.`,
	}
	options, fixedAddresses := record.Options{Children: record.OwnChildren, Messages: stderr}, true
	flags := newFlags(command)
	flags.StringVarP(&options.Output, "output", "o", "", "write the recording to `FILE`")
	pid := flags.StringP("pid", "p", "", "attach to the running process `PID`, and record until it ends or you interrupt")
	flags.BoolVar(&options.UntilFailure, "until-failure", false, "run the program again and again, and keep the first run that fails")
	flags.Func("children", "`WHICH` children to record: own (the default: those that exec a program that is not the system's), all or none", func(text string) error {
		options.Children = record.Children(text)
		if !slices.Contains(record.ChildrenChoices, options.Children) {
			return errors.New("expected own, all or none")
		}
		return nil
	})
	manual.Offer(flags, "children", record.ChildrenChoices...)
	addSwitch(flags, &fixedAddresses, "disable-randomization", "turn address space randomization off")
	addSomeRecordingFlags(flags, &options.Recording, "record", "history", "kernel-events", "chaos")
	flags.Lookup("record").Hidden = true
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		switch {
		case options.Output == "":
			return errors.New("name the file to write, as in `backstep record -o run.rec -- ./prog`")
		case options.Mode != target.RecordAuto && options.Mode != target.RecordFull:
			return errors.New("only the full recorder writes recordings: leave out --record")
		case (*pid == "") == (len(args) == 0):
			return errors.New("expected a program, as in `backstep record -o run.rec -- ./prog`, or else -p PID")
		case *pid != "" && options.UntilFailure:
			return errors.New("--until-failure runs a program again, which cannot be done with -p")
		}
		options.PID, err = programOrPID(args, *pid, &options.Program)
		if err != nil {
			return err
		}
		options.Program.Env, options.Program.Randomize = inherited.Environ(), !fixedAddresses
		if options.PID != 0 {
			prepareToAttach(front.Options{Attach: ptrace.TID(options.PID)})
		}
		return runRecord(options)
	}
	return command
}

// runRecord lets the signals that would end us end the recording of an attached process.
func runRecord(options record.Options) error {
	// Our own limit on processor time is no reason to end the program.
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGXCPU)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	signals := make(chan os.Signal, 1)
	for _, s := range shutdown.Signals {
		if options.PID != 0 && s != unix.SIGXCPU && (s != unix.SIGHUP || !signal.Ignored(s)) {
			signal.Notify(signals, s)
		}
	}
	options.Signals = signals
	return exitWith(record.Run(ctx, options))
}
