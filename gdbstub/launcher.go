package gdbstub

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// launcher keeps what clients have said about starting programs, and starts them.
type launcher struct {
	*backend
	program  Program // the last that was run, with the changes since
	extended bool
}

func (l *launcher) register(t *table) {
	t.add("!", hasProcesses, bare(l.enterExtendedMode))
	t.offer("QEnvironmentHexEncoded", hasProcesses, taking(parseText, l.setVariable))
	t.offer("QEnvironmentUnset", hasProcesses, taking(parseText, l.unsetVariable))
	t.offer("QEnvironmentReset", hasProcesses, bare(l.resetEnvironment))
	t.offer("QSetWorkingDir", hasProcesses, storing(parseText, &l.program.Dir))
	t.offer("QStartupWithShell", hasProcesses, storing(parseFlag, &l.program.Shell))
	t.offer("QDisableRandomization", hasProcesses, taking(parseFlag, l.disableRandomization))
}

func (l *launcher) launch(program Program) (Thread, error) {
	if program.Path == "" {
		return Thread{}, errors.New("no program is named: use `set remote exec-file`")
	}
	pid, err := l.target.Abilities().Processes.Launch(program)
	if err != nil {
		l.logError(err) // an older gdb does not show it
		return Thread{}, err
	}
	l.program = program
	return Thread{pid, pid}, nil
}

func (l *launcher) enterExtendedMode() error {
	l.extended = true
	return nil
}

func (l *launcher) setVariable(assignment string) error {
	name, _, found := strings.Cut(assignment, "=")
	if !found {
		return fmt.Errorf("%w: expected NAME=VALUE", wire.ErrMalformed)
	}
	l.program.Env = append(withoutVariable(l.program.Env, name), assignment)
	return nil
}

func (l *launcher) unsetVariable(name string) error {
	l.program.Env = withoutVariable(l.program.Env, name)
	return nil
}

func withoutVariable(env []string, name string) []string {
	return slices.DeleteFunc(env, func(assignment string) bool { return strings.HasPrefix(assignment, name+"=") })
}

func (l *launcher) resetEnvironment() error {
	l.program.Env = slices.Clone(l.options.Program.Env)
	return nil
}

func (l *launcher) disableRandomization(disable bool) error {
	l.program.Randomize = !disable
	return nil
}
