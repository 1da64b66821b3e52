package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/backstep-dev/backstep/editors"
)

func gdbScriptCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "gdb-script", Short: "print the Python file that gives any gdb `when`, `last`, `undo` and `record`",
		Example: "backstep gdb-script > backstep.py",
		Long:    `Then add "source backstep.py" to the commands with which your front end starts gdb.`,
	}
	newFlags(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return errors.New("gdb-script takes no arguments, and prints the file: `backstep gdb-script > backstep.py`")
		}
		_, err := fmt.Print(editors.GDBScript())
		return err
	}
	return command
}
