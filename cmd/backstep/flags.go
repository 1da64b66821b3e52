package main

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/backstep-dev/backstep/cmd/backstep/manual"
	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// newFlags returns a command's flags, which end at the first other argument.
func newFlags(command *cobra.Command) *pflag.FlagSet {
	flags := command.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	flags.BoolP("help", "h", false, "print the usage and the options")
	return flags
}

// addRecordingFlags adds the options that concern history. StopAtExit keeps its value as the default.
func addRecordingFlags(flags *pflag.FlagSet, recording *target.Recording) {
	recording.Mode, recording.History = target.RecordAuto, 2<<30
	addChoice(flags, &recording.Mode, "record", "`MODE` is full, pt, pt-soft, off, or auto (the default): full where that can be done, else pt", target.RecordModes)
	flags.Func("history", "keep at most `SIZE` of history, such as 512M (default 2G)", func(text string) (err error) {
		recording.History, err = parseSize(text)
		return err
	})
	flags.BoolVar(&recording.StopAtExit, "stop-at-exit", recording.StopAtExit, "stop just before the process ends, so that you can still go back")
	flags.Func("kernel-events", "collect the ftrace events in `LIST`, such as syscalls,sched_switch, for `monitor kernel`", func(text string) error {
		recording.KernelEvents = append(recording.KernelEvents, kernel.SplitList(text)...)
		return nil
	})
	markRepeatable(flags, "kernel-events")
	flags.StringVar(&recording.FreezeOn, "freeze-on", "", "stop the PT history and the kernel events at `EVENT`: a trace event, function:NAME or an address")
	flags.BoolVar(&recording.PT.Kernel, "pt-kernel", false, "with --record=pt, trace kernel mode too")
	flags.BoolVar(&recording.PT.Streaming, "pt-stream", false, "with --record=pt, copy packets out as they come, to keep more than can be locked")
	flags.StringArrayVar(&recording.PT.Filters, "pt-filter", nil, "with --record=pt, trace only `[FUNC@]FILE`; may be repeated")
	flags.BoolVar(&recording.Paranoid, "paranoid", false, "check all memory at every event, which is slow, so that a replay that differs names the call")
	flags.Func("chaos", "vary the thread schedule, as `SEED` decides, or else at random", func(text string) (err error) {
		recording.Chaos = true
		if text == "random" {
			recording.Seed = uint64(rand.Uint32())
			return nil
		}
		recording.Seed, err = strconv.ParseUint(text, 0, 64)
		if err != nil {
			return errors.New("expected a whole number, or no seed")
		}
		return nil
	})
	flags.Lookup("chaos").NoOptDefVal = "random"
}

// parseSize parses a count of bytes, with an optional K, M, G or T that may be followed by B or iB.
func parseSize(text string) (uint64, error) {
	digits := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(text), "B"), "I")
	unit := 1.0
	for i, suffix := range []string{"K", "M", "G", "T"} {
		if number, found := strings.CutSuffix(digits, suffix); found {
			digits, unit = number, math.Pow(1024, float64(i+1))
			break
		}
	}
	number, err := strconv.ParseFloat(digits, 64)
	if size := number * unit; err == nil && size >= 1 && size < 1<<62 {
		return uint64(size), nil
	}
	return 0, fmt.Errorf("expected a size such as 512M or 2G")
}

// addChoice adds an option that takes one of a few words.
func addChoice[Word ~string](flags *pflag.FlagSet, value *Word, name, usage string, choices []Word) {
	flags.Func(name, usage, func(text string) error {
		*value = Word(text)
		if !slices.Contains(choices, *value) {
			return fmt.Errorf("expected %s", listChoices(choices))
		}
		return nil
	})
	manual.Offer(flags, name, choices...)
}

func listChoices[Word ~string](choices []Word) string {
	words := make([]string, len(choices)-1)
	for i := range words {
		words[i] = string(choices[i])
	}
	return strings.Join(words, ", ") + " or " + string(choices[len(words)])
}

// addSwitch adds --NAME and --no-NAME, of which the last wins.
func addSwitch(flags *pflag.FlagSet, value *bool, name, usage string) {
	flags.BoolVar(value, name, *value, usage)
	flags.BoolFunc("no-"+name, "the opposite of --"+name, func(string) error { *value = false; return nil })
}

func addPartFlag(flags *pflag.FlagSet, part *string) {
	flags.StringVar(part, "part", "", "of a recording that has several programs, replay `PART`: a number, a pid or a program's name")
}

func addAtFlag(flags *pflag.FlagSet, at *string) {
	flags.StringVar(at, "at", "", "open the recording at `MOMENT`, such as 1@1200:0x401136; or at begin, end, crash, a bookmark or a time")
}

// addSomeRecordingFlags is addRecordingFlags, for a command to which only the named ones mean anything.
func addSomeRecordingFlags(flags *pflag.FlagSet, recording *target.Recording, names ...string) {
	all := new(pflag.FlagSet)
	addRecordingFlags(all, recording)
	for _, name := range names {
		flags.AddFlag(all.Lookup(name))
	}
}

// describeHistory says what --history bounds in a command where that is not how far back one can go.
func describeHistory(flags *pflag.FlagSet, purpose string) {
	flags.Lookup("history").Usage = "use at most `SIZE` of memory " + purpose + " (default 2G)"
}

// programOrPID takes what a command is to run: the arguments, or else the process that -p names.
func programOrPID(args []string, pid string, program *gdbstub.Program) (gdbstub.ID, error) {
	if pid == "" {
		program.Path, program.Args = args[0], args[1:]
		return 0, nil
	}
	id, err := parsePID([]string{pid})
	if err != nil {
		return 0, fmt.Errorf("-p expects a process id, not %q", pid)
	}
	return id, nil
}
