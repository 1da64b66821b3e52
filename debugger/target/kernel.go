package target

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// OpenJournal prepares to collect Config.KernelEvents, before there is any process.
// The function that it returns undoes that.
func (t *Target) OpenJournal() (closeJournal func() error, err error) {
	if len(t.config.KernelEvents) == 0 {
		return func() error { return nil }, nil
	}
	if t.journal, err = kernel.OpenJournal(t.config.KernelEvents); err != nil {
		return nil, fmt.Errorf("--kernel-events: %w", err)
	}
	t.tracer.OnBorrow = t.journal.Borrow
	return t.journal.Close, nil
}

func (t *Target) followInKernel(p *process) error {
	if t.journal == nil {
		return nil
	}
	return t.journal.Follow(ptrace.TID(p.pid), p.engine.Threads())
}

func (t *Target) kernelCommands() []gdbstub.MonitorCommand {
	return []gdbstub.MonitorCommand{
		{Name: "kernel", Usage: "[COUNT]", Help: "list the kernel events on each side of the current position", Run: t.forProcess(t.monitorKernel)},
		{Name: "kernel goto", Usage: "NUMBER", Help: "move to where the program was at that event", Run: t.forHistory(t.monitorKernelGoto)},
	}
}

// whenStopped is `monitor when`, with or without a history.
func whenStopped(p *process, _ []string) (string, error) {
	if p.recorded() == nil {
		return fmt.Sprintf("time %v (the last stop; %v)", p.stoppedAt, p.whyNoHistory()), nil
	}
	if err := p.suspend(); err != nil {
		return "", err
	}
	return monitorWhen(p, p.recorded(), nil)
}

// kernelEvents returns a process's events, and how many of them come before its current position.
func (t *Target) kernelEvents(p *process) (entries []kernel.Entry, before int, err error) {
	if t.journal == nil && p.replayed {
		return nil, 0, errors.New("the recording has no kernel events: make it with, say, --kernel-events=syscalls,sched_switch")
	}
	if t.journal == nil {
		return nil, 0, errors.New("no kernel events are being collected: start backstep with, say, --kernel-events=syscalls,sched_switch")
	}
	until := clock.Now()
	if recorded := p.recorded(); recorded != nil {
		until, _ = recorded.Time()
	}
	return t.journal.Entries(ptrace.TID(p.pid), until)
}

func (t *Target) monitorKernel(p *process, args []string) (string, error) {
	count, err := 10, error(nil)
	if len(args) > 0 {
		if count, err = strconv.Atoi(strings.Join(args, " ")); err != nil || count < 1 {
			return "", fmt.Errorf("expected a count of events, or `goto NUMBER`, not %q", strings.Join(args, " "))
		}
	}
	position, err := whenStopped(p, nil)
	if err != nil {
		return "", err
	}
	entries, before, err := t.kernelEvents(p)
	var text strings.Builder
	list := func(entries []kernel.Entry) {
		for _, entry := range entries {
			fmt.Fprintf(&text, "%7d %s", entry.Number, entry.Text)
		}
	}
	list(entries[max(0, before-count):before])
	fmt.Fprintf(&text, "     => %s\n", position)
	list(entries[before:][:min(count, len(entries)-before)])
	return strings.TrimSuffix(text.String(), "\n"), err
}

func (t *Target) monitorKernelGoto(p *process, recorded timeline, args []string) (string, error) {
	entries, _, err := t.kernelEvents(p)
	if err != nil {
		return "", err
	}
	wanted := strings.Join(args, " ")
	i := slices.IndexFunc(entries, func(e kernel.Entry) bool { return strconv.Itoa(e.Number) == wanted })
	if i < 0 {
		return "", fmt.Errorf("expected a number from the first column of `monitor kernel`, not %q", wanted)
	}
	origin := recorded.Position()
	text, err := t.goTo(p, recorded.PositionAt(entries[i].Time))
	if last, _ := recorded.Time(); err == nil && last > entries[i].Time && recorded.Position() != recorded.Extent().Present {
		return "", errors.Join(fmt.Errorf("event %s happened before the history begins", wanted), recorded.GoTo(origin))
	}
	return text, err
}
