package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/cmd/backstep/record"
	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/linux/front"
	"github.com/backstep-dev/backstep/linux/inherited"
	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

func recordCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "record", Short: "write a run to a file",
		Example: `backstep record [OPTIONS] -o FILE -- PROG [ARGS...]
backstep record [OPTIONS] --until-failure -o FILE -- PROG [ARGS...]
backstep record [OPTIONS] -o FILE -p PID`,
		Long: `Writes a run to FILE, for backstep replay, debug --from and trace --from.
The exit status is the program's; 124 after --run-timeout; or 75 if --until-failure saw no run fail.`,
	}
	options, fixedAddresses := record.Options{Children: record.OwnChildren, Keep: record.KeepAlways, Sources: recorder.EmbedSources, Messages: stderr}, true
	flags := newFlags(command)
	flags.StringVarP(&options.Output, "output", "o", "", "write the recording to `FILE`, in which %p is the pid, %n the program's name and %t the time")
	pid := flags.StringP("pid", "p", "", "attach to the running process `PID`, and record until it ends or you interrupt")
	flags.BoolVar(&options.UntilFailure, "until-failure", false, "run the program again and again, and keep the first run that fails")
	flags.IntVar(&options.MaxRuns, "max-runs", 0, "with --until-failure, give up after `N` runs")
	flags.IntVar(&options.Jobs, "jobs", 1, "with --until-failure, make `N` runs at a time, and show only the output of the one that fails")
	flags.DurationVar(&options.RunTimeout, "run-timeout", 0, "kill a run after `DURATION`, such as 30s, and count it as failed")
	addChoice(flags, &options.Keep, "keep", "`WHEN` to keep the recording: always (the default), or failed", record.KeepChoices)
	addChoice(flags, &options.Children, "children", "`WHICH` children to record: own (the default: forks and your own programs, but no build tools), all or none", record.ChildrenChoices)
	flags.BoolVar(&options.Wait, "wait", false, "record until the last process has ended, such as a daemon that leaves its parent")
	flags.BoolVar(&options.Ring, "ring", false, "keep only the last --history, in memory, and write it when the program ends or you interrupt")
	addChoice(flags, &options.Sources, "sources", "`HOW` to keep the sources: embed (the default), or hash, which only tells when they have changed", recorder.SourcesChoices)
	addSwitch(flags, &fixedAddresses, "disable-randomization", "turn address space randomization off; --until-failure leaves it on")
	addSomeRecordingFlags(flags, &options.Recording, "record", "history", "kernel-events", "chaos", "paranoid")
	flags.Lookup("record").Hidden = true
	describeHistory(flags, "for all the processes; it bounds the file only with --ring")
	flags.Lookup("kernel-events").Usage = "store the ftrace events in `LIST`, such as syscalls,sched_switch, in the recording"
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
		if err := checkRepetition(flags, &options); err != nil {
			return err
		}
		if options.UntilFailure && !flags.Changed("disable-randomization") {
			fixedAddresses = false // a failure may depend on addresses
		}
		options.PID, err = programOrPID(args, *pid, &options.Program)
		if err != nil {
			return err
		}
		options.Program.Env, options.Program.Randomize = inherited.Environ(), !fixedAddresses
		if options.PID != 0 {
			prepareToAttach(front.Options{Attach: ptrace.TID(options.PID)}, false)
		}
		return runRecord(options)
	}
	return command
}

func checkRepetition(flags *pflag.FlagSet, options *record.Options) error {
	const mostJobs = 1024
	switch {
	case !options.UntilFailure && (flags.Changed("max-runs") || flags.Changed("jobs")):
		return errors.New("--max-runs and --jobs are for --until-failure: add that")
	case options.UntilFailure && flags.Changed("keep") && options.Keep == record.KeepAlways:
		return errors.New("--until-failure keeps only the run that fails: leave out --keep")
	case flags.Changed("max-runs") && options.MaxRuns < 1:
		return errors.New("--max-runs must be at least 1")
	case options.Jobs < 1 || options.Jobs > mostJobs:
		return fmt.Errorf("--jobs must be from 1 to %d", mostJobs)
	case flags.Changed("run-timeout") && options.RunTimeout <= 0:
		return errors.New("--run-timeout must be a time such as 30s")
	case flags.Changed("run-timeout") && flags.Changed("pid"):
		return errors.New("--run-timeout would kill the process that -p names: use `timeout` to end only the recording")
	}
	return nil
}

// runRecord lets the signals that would end us end the recording of an attached process, or the runs of several jobs.
func runRecord(options record.Options) error {
	// Our own limit on processor time is no reason to end the program.
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGXCPU)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	signals := make(chan os.Signal, 1)
	for _, s := range shutdown.Signals {
		if (options.PID != 0 || options.Jobs > 1) && s != unix.SIGXCPU && (s != unix.SIGHUP || !signal.Ignored(s)) {
			signal.Notify(signals, s)
		}
	}
	options.Signals = signals
	return exitWith(record.Run(ctx, options))
}
