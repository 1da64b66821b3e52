package target

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// copyCommand lets a script say how long a throw-away copy of the past is to be shown.
func copyCommand(table *processTable) gdbstub.MonitorCommand {
	return gdbstub.MonitorCommand{
		Name: "copy", Usage: "begin|end", Help: "in the past, let changes go to a throw-away copy; drop that, or what a call has left",
		Run: func(out io.Writer, current gdbstub.Thread, args []string) error {
			return forProcess(table, func(p *process, args []string) (string, error) {
				return switchCopy(p, p.tid(current), strings.Join(args, " "))
			})(out, current, args)
		},
	}
}

func switchCopy(p *process, tid ptrace.TID, word string) (string, error) {
	host, hostsCalls := p.Engine.(inferior.CallHost)
	switch {
	case word != "begin" && word != "end":
		return "", fmt.Errorf("expected begin or end, not %q", word)
	case p.history() == nil || p.controlFlow() != nil || !hostsCalls || p.atPresent():
		return "This is the program itself.", nil
	case p.calls.insidePastCall():
		return "This is the copy that a function call runs in.", nil
	case p.Runs(tid):
		return "", errors.New("the program is running")
	case word == "begin":
		host.BeginCall(tid) // which a move ends
		return "This is a copy of the past.", nil
	}
	clear(p.calls.past)
	return "This is the true past.", p.history().GoTo(p.history().Position())
}
