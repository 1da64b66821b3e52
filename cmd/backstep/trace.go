package main

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/backstep-dev/backstep/cmd/backstep/manual"
	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/linux/front"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace"
)

func traceCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "trace", Short: "show breakpoint hits and kernel events on one timeline",
		Example: "backstep trace [OPTIONS] (-- PROG [ARGS...] | -p PID... | --from FILE)",
		Long: `Shows when a program's instructions ran, among the kernel's events for it.

A LOCATION is FUNC, which may have * and ?, FUNC+OFFSET, FILE:LINE, 0xADDRESS, FUNC%return,
usdt:PROVIDER:NAME, kprobe:FUNC, or a range of instructions: FUNC/COUNT or
FUNC+OFFSET..FUNC+OFFSET. LIBRARY: before it says where to look.`,
	}
	options := trace.Options{Messages: stderr}
	flags := newFlags(command)
	flags.StringArrayVarP(&options.Breakpoints, "break", "b", nil, "show each time that `LOCATION` is reached")
	flags.StringArrayVarP(&options.Watches, "watch", "w", nil, "show each write to `EXPR`")
	flags.StringArrayVar(&options.Print, "print", nil, "show the value of `EXPR` at each hit")
	flags.StringArrayVar(&options.Conditions, "if", nil, "show only the hits where `EXPR` is true")
	flags.BoolVar(&options.Stack, "stack", false, "show the program's stack at hits and trace events")
	flags.BoolVar(&options.KernelStack, "kernel-stack", false, "as --stack, with the kernel's frames on top at trace events")
	flags.StringArrayVarP(&options.KernelEvents, "kernel", "k", nil, "show a kernel `EVENT`: '[SYSTEM:]NAME [if FILTER]', syscalls:CALL, or function:NAME")
	flags.StringArrayVar(&options.Graphs, "graph", nil, "show the kernel's calls below `FUNC`")
	flags.BoolVar(&options.List, "list", false, "list what the locations and events stand for, and trace nothing")
	flags.Func("slower-than", "show only the calls that take `DURATION` or longer, such as 10ms", func(text string) error {
		duration, err := time.ParseDuration(text)
		if err != nil || duration < 0 {
			return errors.New("expected a duration with a unit, such as 500us, 10ms or 2s")
		}
		options.SlowerThan = &duration
		return nil
	})
	flags.StringVar(&options.Script, "script", "", "give the events to the Starlark handlers in `FILE`")
	flags.StringVar(&options.Engine, "engine", "auto", "catch hits by `ENGINE`: auto, hwbp, uprobe or ptrace")
	flags.StringVar(&options.Format, "format", "text", "write `FORMAT`: text, json, perfetto or folded")
	flags.StringVarP(&options.Output, "output", "o", "", "write to `FILE`, not to standard output")
	flags.FuncP("pid", "p", "attach to the process `PID` and its children; may be repeated, or be a list", func(text string) error {
		pids, err := parsePIDList(text)
		options.PIDs = append(options.PIDs, pids...)
		return err
	})
	markRepeatable(flags, "pid")
	flags.StringVar(&options.From.Path, "from", "", "trace the recording in `FILE`")
	addPartFlag(flags, &options.From.Part)
	flags.Lookup("part").Usage += "; or all, merged by time"
	var recording target.Recording
	addSomeRecordingFlags(flags, &recording, "history")
	describeHistory(flags, "for checkpoints, with --from; the whole recording is traced")
	manual.Offer(flags, "engine", "auto", "hwbp", "uprobe", "ptrace")
	manual.Offer(flags, "format", "text", "json", "perfetto", "folded")
	command.RunE = func(_ *cobra.Command, args []string) error {
		options.Command, options.From.History = args, recording.History
		sources := slices.DeleteFunc([]bool{len(args) > 0, flags.Changed("pid"), options.From.Path != ""}, func(given bool) bool { return !given })
		onlyListsEvents := options.List && len(sources) == 0 && len(options.Breakpoints) == 0 && len(options.KernelEvents)+len(options.Graphs) > 0
		switch {
		case len(sources) != 1 && !onlyListsEvents:
			return errors.New("give either a program after --, or -p and a process id, or --from and a recording; see backstep trace --help")
		case options.From.Path == "" && (flags.Changed("part") || flags.Changed("history")):
			return errors.New("--part and --history go with --from")
		}
		if len(options.PIDs) > 0 && !options.List {
			prepareToAttach(front.Options{Attach: options.PIDs[0]}, false)
		}
		return exitWith(trace.Run(options))
	}
	return command
}

// parsePIDList takes ids between commas or spaces, as pidof and pgrep print them.
func parsePIDList(text string) (pids []ptrace.TID, err error) {
	errNoPID := errors.New("expected a process id")
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		pid, err := strconv.ParseInt(word, 10, 32)
		if err != nil || pid <= 0 {
			return nil, errNoPID
		}
		pids = append(pids, ptrace.TID(pid))
	}
	if pids == nil {
		return nil, errNoPID
	}
	return pids, nil
}
