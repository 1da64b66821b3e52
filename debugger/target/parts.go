package target

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/parts"
)

// partCommands is the monitor commands that list the parts of a tree, and move among them.
type partCommands struct{ *navigation }

func (c partCommands) commands() []gdbstub.MonitorCommand {
	return []gdbstub.MonitorCommand{
		{Name: "parts", Help: "list the processes and programs that the history covers", Run: forHistory(c.table, listParts)},
		{Name: "part", Usage: "[NUMBER|PID|NAME]", Help: "switch to that part, at the same time as now", Run: forHistory(c.table, c.switchPart)},
	}
}

// describeParts returns them as a recording lists them. A live one has no ending yet.
func (t *tree) describeParts(p *process) (all []recorder.Part) {
	if t.present != nil && t.shown == t.present {
		t.present.Executable = p.executable
	}
	for _, each := range t.parts {
		all = append(all, each.Part)
	}
	return all
}

// now returns the time of the last event before the user's place, or the one that they have switched parts at.
func (t *tree) now(h recorder.History) clock.Time {
	if place, known := t.anchor.places[t.shown]; known && place == h.Position() {
		return t.anchor.time
	}
	last, _ := h.Time()
	t.anchor = anchor{last, map[*part]recorder.Position{t.shown: h.Position()}}
	return last
}

func listParts(p *process, _ []string) (string, error) {
	var lines []string
	now := p.tree.now(p.history())
	for _, each := range p.tree.describeParts(p) {
		mark, state := " ", "running"
		switch {
		case each.Part == p.part:
			mark = "*"
		case now < each.Began:
			state = "to come"
		case each.Ended != 0 && each.Ended < now:
			state = "over"
		}
		text := parts.Describe(each)
		if each.Origin.Kind != recorder.NoOrigin && each.Origin.Kind != recorder.Forked {
			each.Beginning = ""
			text = fmt.Sprintf("%s; %v from part %d", parts.Describe(each), each.Origin.Kind, each.Origin.Part)
		}
		lines = append(lines, fmt.Sprintf("%s%3d  %-7s  %s", mark, each.Part, state, text))
	}
	return strings.Join(lines, "\n"), nil
}

// switchPart with no argument gives the threads their own ids.
func (c partCommands) switchPart(p *process, args []string) (string, error) {
	t := p.tree
	all := t.describeParts(p)
	if len(args) == 0 {
		p.alias = threadAlias{}
		return "In " + describePart(t.shown) + ".", nil
	}
	now := t.now(p.history())
	to, err := t.named(all, strings.Join(args, " "), now)
	if err != nil {
		return "", err
	}
	var note string
	err = c.visit(p, to, func(h recorder.History) error {
		place, known := t.anchor.places[to]
		switch extent := h.Extent(); {
		case now < to.Began:
			place, note = extent.Begin, "It had not begun by then, so this is its beginning.\n"
		case to.Ended != 0 && to.Ended < now:
			place, note = extent.Present, "It had ended by then, so this is its end.\n"
		case !known:
			place = recorder.Nearest(h, now)
		}
		return h.GoTo(place)
	})
	if err != nil {
		return "", err
	}
	t.anchor.places[to] = p.history().Position()
	text, err := c.afterMove(p)
	return "In " + describePart(to) + ".\n" + note + text, err
}

// named takes a pid or a program's name for its part that runs at a time, if it has one.
func (t *tree) named(all []recorder.Part, name string, now clock.Time) (*part, error) {
	running := slices.DeleteFunc(slices.Clone(all), func(p recorder.Part) bool { return now < p.Began || p.Ended != 0 && p.Ended < now })
	if i := slices.IndexFunc(all, func(p recorder.Part) bool { return fmt.Sprint(p.Part) == name }); i >= 0 {
		return t.parts[i], nil
	}
	for _, list := range [][]recorder.Part{running, all} {
		if i := parts.Named(list, name); i >= 0 {
			return t.find(list[i].Part), nil
		}
	}
	return nil, errors.New(printable.Escape(fmt.Sprintf("there is no part %q: give a number, a pid or a program's name, as `parts` lists them", name)))
}

// visit moves to another part on request. Going forwards from there stays in that process, unless only a descendant is live.
func (n *navigation) visit(p *process, to *part, locate func(recorder.History) error) error {
	if p.controlFlow() != nil && to != p.tree.shown {
		return errors.New("a history from Intel PT has only one part")
	}
	if err := n.switcher.show(p, to, locate); err != nil {
		return err
	}
	if p.tree.present == nil {
		delete(p.tree.next, to)
	}
	return nil
}

// goToMoment moves to a moment in any part, and returns what to tell the user.
func (n *navigation) goToMoment(p *process, goal recorder.Moment) (string, error) {
	to := p.tree.find(goal.Part)
	switch to {
	case nil:
		return "", fmt.Errorf("%v is in part %d, and there is no such part: `parts` lists them", goal, goal.Part)
	case p.tree.shown:
		return n.goTo(p, goal.Position)
	}
	if err := n.visit(p, to, func(h recorder.History) error { return h.GoTo(goal.Position) }); err != nil {
		return "", err
	}
	text, err := n.afterMove(p)
	return "In " + describePart(to) + ".\n" + text, err
}
