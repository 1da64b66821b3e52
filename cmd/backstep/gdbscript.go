package main

import (
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/editors"
)

const gdbScriptUsage = `Usage:
  backstep gdb-script > backstep.py

Then add "source backstep.py" to the commands with which your front end starts gdb.
`

func runGDBScript(args []string) error {
	flags := newFlags(gdbScriptUsage)
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("%w (see backstep gdb-script --help)", err)
	}
	if flags.NArg() > 0 {
		return errors.New("gdb-script takes no arguments, and prints the file: `backstep gdb-script > backstep.py`")
	}
	_, err := fmt.Print(editors.GDBScript)
	return err
}
