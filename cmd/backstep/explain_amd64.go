package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/backstep-dev/backstep/analysis/origin"
	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/parts"
)

func init() { subcommands = append(subcommands, explainCommand) }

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
	addChoice(flags, &format, "format", "write `FORMAT`: text (the default) or json", []string{"text", "json"})
	addPartFlag(flags, &source.Part)
	addSomeRecordingFlags(flags, &recording, "history")
	describeHistory(flags, "for checkpoints; the whole recording is searched")
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		if len(args) != 1 && len(args) != 2 {
			return errors.New("expected a recording and perhaps one expression, as in `backstep explain run.rec 'order->total'`")
		}
		source.Path, source.History = args[0], recording.History
		if err := (output.Inputs{Recording: source.Path}).CheckStdout(); err != nil {
			return err
		}
		ctx, stop := untilSignalled(shutdown.Signals...)
		defer stop()
		explanation, err := explain(ctx, source, append(args, "")[1])
		if err != nil {
			return err
		}
		if format == "json" {
			return json.NewEncoder(os.Stdout).Encode(explanation)
		}
		return printExplanation(explanation)
	}
	return command
}

func explain(ctx context.Context, source parts.Source, expression string) (explanation *origin.Explanation, err error) {
	recording, err := parts.Open(source, stderr)
	if err != nil {
		return nil, err
	}
	defer recording.Close()
	err = ptrace.Run(func(tracer *ptrace.Tracer) (err error) {
		history, err := recording.Replay(tracer, parts.ReplayOptions{StopAtExit: true, Notify: func(string) {}})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, history.Kill()) }()
		if err := recording.GoToStart(history); err != nil {
			return err
		}
		explanation, err = origin.Explain(ctx, recording, history, expression, searchProgress(history))
		return err
	})
	return explanation, err
}

func searchProgress(history parts.Replay) func() {
	const interval = 2 * time.Second
	told := time.Now()
	return func() {
		if time.Since(told) > interval {
			told = time.Now()
			_, _ = fmt.Fprintf(stderr, "backstep: searching back from tick %d (Ctrl-C prints the chain so far)\n", history.Position().Tick)
		}
	}
}

func printExplanation(e *origin.Explanation) error {
	place := func(site origin.Site) string {
		if site.File == "" {
			return ""
		}
		return printable.Escape(fmt.Sprintf("%s:%d", path.Base(site.File), site.Line))
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "In %s() %s, at %v: %s\n", printable.Escape(e.Site.Function), place(e.Site), e.Site.Moment, printable.Escape(e.Subject))
	for _, step := range e.Chain {
		detail := step.Detail
		if step.Variable != "" {
			detail = "to " + step.Variable + " " + detail
		}
		_, _ = fmt.Fprintf(table, "  %s\t%s()\t%s\t%v\t%s\n", step.Kind, printable.Escape(step.Function), place(step.Site), step.Moment, printable.Escape(detail))
	}
	return table.Flush() // which has any error of those
}
