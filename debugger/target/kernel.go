package target

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// kernelEvents is the monitor commands that place the kernel's events in a history.
type kernelEvents struct {
	navigation *navigation
	journal    *kernel.Journal // nil unless they are being collected
	replay     *Replay         // or nil
}

func (k kernelEvents) commands() []gdbstub.MonitorCommand {
	table := k.navigation.table
	return []gdbstub.MonitorCommand{
		{Name: "kernel", Usage: "[COUNT]", Help: "list the kernel events on each side of the current position", Run: forProcess(table, k.list)},
		{Name: "kernel goto", Usage: "NUMBER", Help: "move to where the program was at that event", Run: forHistory(table, k.goTo)},
	}
}

// noEventsError says that no kernel events were asked for.
type noEventsError struct{ error }

// entries returns a process's events.
func (k kernelEvents) entries(p *process) ([]kernel.Entry, error) {
	switch {
	case k.journal != nil:
		return k.journal.Entries(p.Engine.PID())
	case k.replay == nil:
		return nil, noEventsError{errors.New("no kernel events are being collected: start backstep with, say, --kernel-events=syscalls,sched_switch")}
	case p.tree.shown.stored.KernelEntries == nil:
		return nil, noEventsError{errors.New("the recording has no kernel events: make it with, say, --kernel-events=syscalls,sched_switch")}
	}
	return p.tree.shown.stored.KernelEntries, nil
}

func (k kernelEvents) list(p *process, args []string) (string, error) {
	count, err := 10, error(nil)
	if len(args) > 0 {
		count, err = strconv.Atoi(strings.Join(args, " "))
		if err != nil || count < 1 {
			return "", fmt.Errorf("expected a count of events, or `goto NUMBER`, not %q", strings.Join(args, " "))
		}
	}
	position, err := showWhen(p, nil)
	if err != nil {
		return "", err
	}
	until := clock.Now()
	if history := p.history(); history != nil {
		until, _ = history.Time()
	}
	entries, err := k.entries(p)
	before := sort.Search(len(entries), func(i int) bool { return entries[i].Time > until })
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

func (k kernelEvents) goTo(p *process, args []string) (string, error) {
	entries, err := k.entries(p)
	if err != nil {
		return "", err
	}
	wanted := strings.Join(args, " ")
	i := slices.IndexFunc(entries, func(e kernel.Entry) bool { return strconv.Itoa(e.Number) == wanted })
	if i < 0 {
		return "", fmt.Errorf("expected a number from the first column of `monitor kernel`, not %q", wanted)
	}
	history := p.history()
	origin := history.Position()
	text, err := k.navigation.goTo(p, history.PositionAt(entries[i].Time))
	if last, _ := history.Time(); err == nil && last > entries[i].Time && history.Position() != history.Extent().Present {
		return "", errors.Join(fmt.Errorf("event %s happened before the history begins", wanted), history.GoTo(origin))
	}
	return text, err
}
