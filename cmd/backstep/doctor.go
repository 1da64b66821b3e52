package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/backstep-dev/backstep/cmd/backstep/doctor"
)

func doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "doctor", Short: "say what this machine allows, and how to fix each lack",
		Example: "backstep doctor [--selftest]",
		Long:    "Tries what backstep needs of this machine, and gives the fix for each lack.",
	}
	flags := newFlags(command)
	selfTest := flags.Bool("selftest", false, "also trace a known program with Intel PT, and check the trace against single-stepping")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("doctor takes no argument, but got %q", args[0])
		}
		if err := doctor.Report(os.Stdout); err != nil || !*selfTest {
			return err
		}
		if err := doctor.SelfTest(os.Stdout); !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
		_, err := fmt.Println("The self-test was not run: it needs Intel PT.")
		return err
	}
	return command
}
