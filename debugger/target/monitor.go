package target

import (
	"errors"
	"fmt"
	"io"

	"github.com/backstep-dev/backstep/gdbstub"
)

// command is a monitor command for the client's current process. It returns what to print.
type command func(p *process, args []string) (string, error)

type monitorFunc = func(io.Writer, gdbstub.Thread, []string) error

func forProcess(table *processTable, run command) monitorFunc {
	return func(out io.Writer, current gdbstub.Thread, args []string) error {
		p, err := table.find(current.PID)
		if err != nil {
			return errors.New("there is no process")
		}
		text, err := run(p, args)
		if err == nil {
			_, err = fmt.Fprintln(out, text)
		}
		return err
	}
}

// forHistory is forProcess for a command that needs the process to have a history, and to be stopped.
func forHistory(table *processTable, run command) monitorFunc {
	return forProcess(table, func(p *process, args []string) (string, error) {
		if p.history() == nil {
			return "", p.recording.whyNoHistory()
		}
		if err := p.Suspend(); err != nil {
			return "", err
		}
		return run(p, args)
	})
}
