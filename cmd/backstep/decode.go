package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/backstep-dev/backstep/cmd/backstep/manual"
	"github.com/backstep-dev/backstep/cmd/backstep/ptdump"
	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/linux/output"
)

func decodeCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "decode", Short: "list the packets, instructions or calls of an Intel PT trace",
		Example: "backstep decode (--packets | --instructions | --calls | --format perfetto) [OPTIONS] FILE",
		Long: `Decodes Intel PT. FILE is raw packets, a perf.data in file or pipe form, the directory
that perf record --kcore makes, a recording of backstep record, or - for standard input.`,
	}
	options := ptdump.Options{Out: os.Stdout, Messages: os.Stderr}
	var views []ptdump.View
	flags := newFlags(command)
	flags.SetInterspersed(true)
	addView := func(name string, view ptdump.View, usage string) {
		flags.BoolFunc(name, usage, func(string) error { views = append(views, view); return nil })
	}
	addView("packets", ptdump.Packets, "list each packet; this needs no code")
	addView("instructions", ptdump.Instructions, "list each instruction that ran")
	addView("calls", ptdump.Calls, "show the tree of calls")
	flags.Func("format", "with `perfetto`, write the calls and the kernel's events as a timeline", func(text string) error {
		views = append(views, ptdump.Perfetto)
		if text != "perfetto" {
			return errors.New("expected perfetto")
		}
		return nil
	})
	manual.Offer(flags, "format", "perfetto")
	flags.StringArrayVar(&options.Code, "code", nil, "take code from `FILE[@ADDR]`: an ELF file moved up by ADDR, or plain bytes at ADDR")
	flags.StringVar(&options.Sysroot, "sysroot", "", "look for a perf.data's files under `DIR`")
	flags.StringVar(&options.Kcore, "kcore", "", "take the kernel's code from `FILE`, such as /proc/kcore")
	flags.StringVar(&options.Kallsyms, "kallsyms", "", "take the kernel's names from `FILE`, such as /proc/kallsyms")
	flags.Func("cpu", "allow for the errata of `FAMILY/MODEL`, such as 6/94", func(text string) error {
		if _, err := fmt.Sscanf(text+"\n", "%v/%v\n", &options.CPU.Family, &options.CPU.Model); err != nil {
			return errors.New("expected a family and a model, such as 6/94")
		}
		return nil
	})
	flags.Func("filter", "the trace was made with the address filter `START/SIZE[@FILE]`, or with none", func(text string) error {
		if text == "none" {
			options.Unfiltered = true
			return nil
		}
		filters, err := perfdata.ParseFilters(text)
		options.Filters = append(options.Filters, filters...)
		return err
	})
	markRepeatable(flags, "filter")
	var recording target.Recording
	addPartFlag(flags, &options.Part)
	addSomeRecordingFlags(flags, &recording, "history")
	describeHistory(flags, "for checkpoints, if FILE is a recording; all of it is decoded")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if len(views) != 1 || len(args) != 1 {
			return errors.New("give one of --packets, --instructions, --calls and --format perfetto, and one file; see backstep decode --help")
		}
		options.View, options.Path, options.History = views[0], args[0], recording.History
		inputs := output.Inputs{Others: append([]string{options.Path, options.Kcore, options.Kallsyms}, options.Code...)}
		if err := inputs.CheckStdout(); err != nil {
			return err
		}
		return ptdump.Run(options)
	}
	return command
}
