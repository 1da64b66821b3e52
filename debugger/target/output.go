package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/analysis/calls"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/recorder"
)

// programOutput lists what a history has printed, goes to where it did, and shows it again as a replay passes it.
type programOutput struct {
	navigation *navigation
	replay     *Replay // nil for live processes
	silent     bool
}

// echo is that of the history that a process last moved in.
type echo struct {
	*calls.Echo
	history recorder.Witnessed
}

func offerOutput(t *Target, n *navigation, replay *Replay) {
	o := &programOutput{navigation: n, replay: replay}
	t.output = o
	t.abilities.Monitor = append(t.abilities.Monitor,
		gdbstub.MonitorCommand{Name: "output", Usage: "[--json] [REGEX]", Help: "list the last lines of the program's output, with their moments", Run: forHistory(n.table, o.list)},
		gdbstub.MonitorCommand{Name: "goto-output", Usage: "REGEX", Help: "go to the write of the last line that matches", Run: forHistory(n.table, o.goTo)},
		gdbstub.MonitorCommand{Name: "echo", Usage: "on|off", Help: "show the program's output again when a replay passes it, or do not", Run: o.setEcho},
		(&senders{output: o}).command(),
	)
}

// histories returns all that can be listed, and the process's own among them.
func (o *programOutput) histories(p *process) (all []calls.History, own *calls.History, _ error) {
	journal, listed := p.underlying().(recorder.Journal)
	if !listed {
		return nil, nil, errors.New("a PT history has no system calls, and so no output: use --record=full")
	}
	all = calls.OfProcess(journal, p.PID)
	if o.replay == nil {
		all[0].Part.Part = p.part
		return all, &all[0], nil
	}
	open := all[0].Open // it has the checkpoints
	all = calls.OfRecording(o.replay.Recording)
	all[p.part-1].Open = open
	return all, &all[p.part-1], nil
}

// ownersFor returns the parts whose streams count in a history: the run's, and in the process's own also its.
func ownersFor(h, own *calls.History, all []calls.History) []*recorder.Part {
	if h == own {
		return []*recorder.Part{&all[0].Part, &own.Part}
	}
	return []*recorder.Part{&all[0].Part}
}

// search visits each line that matches, with the end of its match. It goes part by part, and passes over another's that cannot be read.
func (o *programOutput) search(p *process, words []string, visit func(line *calls.Line, end int)) error {
	pattern, err := regexp.Compile(strings.Join(words, " "))
	if err != nil {
		return err
	}
	all, own, err := o.histories(p)
	for n := range all {
		failure := calls.Output(context.Background(), &all[n], ownersFor(&all[n], own, all), func(line *calls.Line) bool {
			if match := pattern.FindIndex(line.Text); match != nil {
				visit(line, match[1])
			}
			return true
		})
		if all[n].Part.Replayable {
			err = cmp.Or(err, failure)
		}
	}
	return err
}

// maxListed bounds a reply.
const maxListed = 10_000

func (o *programOutput) list(p *process, args []string) (string, error) {
	type listed struct {
		time clock.Time
		text []byte
	}
	const longest = 4096
	format, count := (*calls.Line).AppendText, 0
	asJSON := len(args) > 0 && args[0] == "--json"
	if asJSON {
		format, args = (*calls.Line).AppendJSON, args[1:]
	}
	var lines []listed
	trim := func() {
		slices.SortStableFunc(lines, func(a, b listed) int { return cmp.Compare(a.time, b.time) })
		lines = slices.Delete(lines, 0, max(0, len(lines)-maxListed))
	}
	err := o.search(p, args, func(line *calls.Line, _ int) {
		shown := *line
		if len(shown.Text) > longest {
			shown.Text = slices.Concat(shown.Text[:longest], []byte("..."))
		}
		count++
		lines = append(lines, listed{line.Time, format(&shown, nil)})
		if len(lines) == 2*maxListed {
			trim()
		}
	})
	trim()
	var text strings.Builder
	switch {
	case asJSON:
	case count == 0:
		text.WriteString(noOutput(args))
	case count > len(lines):
		fmt.Fprintf(&text, "The last %d lines of %d:\n", len(lines), count)
	}
	for _, line := range lines {
		text.Write(line.text)
	}
	return strings.TrimSuffix(text.String(), "\n"), err
}

func noOutput(pattern []string) string {
	if len(pattern) == 0 {
		return "the history has no output; what is still in a buffer of the program's has not been written"
	}
	return fmt.Sprintf("no line of the history's output matches %q", strings.Join(pattern, " "))
}

func (o *programOutput) goTo(p *process, args []string) (string, error) {
	if len(args) == 0 {
		return "", errors.New("expected a regular expression, as in `goto-output total -[0-9]`")
	}
	var last calls.Line
	err := o.search(p, args, func(line *calls.Line, end int) {
		if line.Time >= last.Time {
			last = calls.Line{Moment: line.MomentOf(end - 1), Time: line.Time, FD: line.FD, Text: append(last.Text[:0], line.Text...)}
		}
	})
	if err != nil || last.FD == 0 {
		return "", cmp.Or(err, errors.New(noOutput(args)))
	}
	arrival, err := o.navigation.goToNamed(p, []string{last.Moment.String()})
	return string(last.AppendText(nil)) + arrival, err
}

func (o *programOutput) setEcho(_ io.Writer, _ gdbstub.Thread, args []string) error {
	if len(args) != 1 || args[0] != "on" && args[0] != "off" {
		return errors.New("expected on or off")
	}
	o.silent = args[0] == "off"
	return nil
}

// beforeResume readies the echo for a move from the past.
func (o *programOutput) beforeResume(p *process) {
	history, witnessed := p.Engine.(recorder.Witnessed)
	if !witnessed {
		return
	}
	history.SetWitness(nil)
	if o.silent || p.atPresent() || p.history().Position() == p.history().Extent().Present {
		return
	}
	if p.echo.history != history {
		all, own, _ := o.histories(p) // it has a journal
		p.echo = echo{calls.NewEcho(own, ownersFor(own, own, all), func(lines []string) { o.show(p, lines) }), history}
	}
	if p.echo.Begin(p.history().Position().Tick) == nil { // else the move itself tells what is wrong
		history.SetWitness(p.echo.Echo)
	}
}

// show marks the lines of a live process, which also prints new ones.
func (o *programOutput) show(p *process, lines []string) {
	mark := "(replayed) "
	if p.replayed {
		mark = ""
	}
	text := cmp.Or(mark+strings.Join(lines, "\n"+mark), " ") // an empty remark is none
	table := o.navigation.table
	table.queued = append(table.queued, gdbstub.Stop{Reason: gdbstub.Remark, Thread: p.thread(p.PID), Message: text + "\n"})
}
