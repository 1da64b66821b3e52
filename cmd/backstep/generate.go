package main

import (
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/spf13/pflag"

	"github.com/backstep-dev/backstep/cmd/backstep/manual"
)

// generate prints the man page or a shell's completions. It learns each subcommand's flags by asking it for help.
func generate(kind string, serverFlags *pflag.FlagSet) error {
	commands := []manual.Command{{Usage: fmt.Sprintf(serverUsage, ""), Flags: serverFlags}}
	for _, name := range slices.Sorted(maps.Keys(subcommands)) {
		showHelp = func(usage string, flags *pflag.FlagSet) {
			commands = append(commands, manual.Command{Name: name, Summary: subcommands[name].summary, Usage: usage, Flags: flags})
		}
		if err := subcommands[name].run([]string{"--help"}); commands[len(commands)-1].Name != name {
			return fmt.Errorf("backstep %s gave no help: %w", name, err)
		}
	}
	if err := manual.Write(os.Stdout, kind, version(), commands); err != nil {
		return err
	}
	return exitStatus(0)
}
