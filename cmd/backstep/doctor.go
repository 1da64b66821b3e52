package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/backstep-dev/backstep/cmd/backstep/doctor"
	"github.com/backstep-dev/backstep/recorder/pt"
)

func runDoctor(args []string) error {
	flags := newFlags("Usage: backstep doctor [--selftest]\n\nTries what backstep needs of this machine, and gives the fix for each lack.\n")
	selfTest := flags.Bool("selftest", false, "also trace a known program with Intel PT, and check the trace against single-stepping")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("doctor takes no argument, but got %q", flags.Arg(0))
	}
	if err := doctor.Report(os.Stdout); err != nil || !*selfTest {
		return err
	}
	if err := pt.SelfTest(os.Stdout); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	_, err := fmt.Println("The self-test was not run: it needs Intel PT.")
	return err
}
