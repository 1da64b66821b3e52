package main

import (
	"fmt"
	"os"

	"github.com/backstep-dev/backstep/internal/doctor"
)

func runDoctor(args []string) error {
	flags := newFlags("Usage: backstep doctor\n\nTries what backstep needs of this machine, and gives the fix for each lack.\n")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("doctor takes no argument, but got %q", flags.Arg(0))
	}
	return doctor.Report(os.Stdout)
}
