package target

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
)

type bookmark struct {
	name string
	at   recorder.Position
}

func named(name string) func(bookmark) bool {
	return func(b bookmark) bool { return b.name == name }
}

// historyCommand is a monitor command for a recorded process that is paused. It returns what to print.
type historyCommand func(p *process, recorded timeline, args []string) (string, error)

func (t *Target) historyCommands() []gdbstub.MonitorCommand {
	return []gdbstub.MonitorCommand{
		{Name: "record start", Help: "record from here on", Run: t.forProcess(t.monitorRecordStart)},
		{Name: "record stop", Help: "drop the history, and run natively from the present on", Run: t.forHistory(t.monitorRecordStop)},
		{Name: "history", Help: "show what the history covers, and the bookmarks", Run: t.forHistory(monitorHistory)},
		{Name: "when", Help: "show the current position and its time", Run: t.forProcess(whenStopped)},
		{Name: "bookmark", Usage: "[NAME]", Help: "name the current position", Run: t.forHistory(monitorBookmark)},
		{Name: "delete bookmark", Usage: "[NAME]", Help: "forget that bookmark, or all", Run: t.forHistory(monitorDeleteBookmark)},
		{Name: "goto", Usage: "begin|end|NAME|POSITION", Help: "move through the history", Run: t.forHistory(t.monitorGoto)},
	}
}

type monitorFunc = func(io.Writer, gdbstub.Thread, []string) error

func (t *Target) forProcess(command func(*process, []string) (string, error)) monitorFunc {
	return func(out io.Writer, current gdbstub.Thread, args []string) error {
		p, err := t.process(current.PID)
		if err != nil {
			return errors.New("there is no process")
		}
		text, err := command(p, args)
		if err == nil {
			_, err = fmt.Fprintln(out, text)
		}
		return err
	}
}

func (t *Target) forHistory(command historyCommand) monitorFunc {
	return t.forProcess(func(p *process, args []string) (string, error) {
		if p.recorded() == nil {
			return "", p.whyNoHistory()
		}
		if err := p.suspend(); err != nil {
			return "", err
		}
		return command(p, p.recorded(), args)
	})
}

func (t *Target) monitorRecordStart(p *process, _ []string) (string, error) {
	switch {
	case t.config.Mode == RecordOff:
		return "", errors.New("the client was told that this stub cannot go backwards: start it without --record=off")
	case p.recorded() != nil:
		return "Already recording.", nil
	}
	err := t.startRecording(p)
	if err != nil && !errors.Is(err, full.ErrInVfork) {
		return "", fmt.Errorf("cannot record: %w", err)
	}
	if p.history = (history{wanted: true}); err != nil {
		return fmt.Sprintf("Recording will begin at the first stop after this: %v.", err), nil
	}
	return "Recording from here on.", nil
}

// staleCaches follows a move that the client did not ask for in its own terms.
const staleCaches = "\ngdb has not noticed the move: type `maintenance flush register-cache` and `maintenance flush dcache`,\nand disable and enable each watchpoint. `backstep debug`, or the file that `backstep gdb-script` prints, does that for you."

func (t *Target) monitorRecordStop(p *process, recorded timeline, _ []string) (string, error) {
	if p.replayed {
		return "", errors.New("this is the replay of a recording, which has no live program to go on with")
	}
	text := "Recording has stopped, and the history is gone."
	if recorded.Position() != recorded.Extent().Present {
		text += " The program is at the present." + t.cacheAdvice()
	}
	p.history = history{}
	return text, t.swapEngine(p, t.nativeEngine)
}

func (t *Target) cacheAdvice() string {
	if t.config.ClientFlushes {
		return ""
	}
	return staleCaches
}

func monitorHistory(p *process, recorded timeline, _ []string) (string, error) {
	const mebibyte = 1 << 20
	extent := recorded.Extent()
	text := fmt.Sprintf("begin    %v\ncurrent  %v\nend      %v\nmemory   %.1f of %.0f MiB: %.1f in the log, and %d checkpoints",
		extent.Begin, recorded.Position(), extent.Present,
		float64(extent.Bytes)/mebibyte, float64(extent.Bound)/mebibyte, float64(extent.LogBytes)/mebibyte, extent.Checkpoints)
	for _, b := range p.history.bookmarks {
		if text += fmt.Sprintf("\nbookmark %s at %v", b.name, b.at); b.at.Before(extent.Begin) {
			text += " (no longer in the history)"
		}
	}
	return text, nil
}

func monitorWhen(p *process, recorded timeline, _ []string) (string, error) {
	last, next := recorded.Time()
	if p.atPresent() {
		return fmt.Sprintf("position %v, thread %d, time %v (the present)", recorded.Position(), recorded.Current(), next), nil
	}
	return fmt.Sprintf("position %v, thread %d, time %v to %v", recorded.Position(), recorded.Current(), last, next), nil
}

func monitorBookmark(p *process, recorded timeline, args []string) (string, error) {
	name := strings.Join(args, " ")
	for n := len(p.history.bookmarks) + 1; name == ""; n++ {
		if candidate := "b" + strconv.Itoa(n); !slices.ContainsFunc(p.history.bookmarks, named(candidate)) {
			name = candidate
		}
	}
	if _, err := recorder.ParsePosition(name); err == nil || name == "begin" || name == "end" {
		return "", fmt.Errorf("%q already names a position: choose another name", name)
	}
	p.history.bookmarks = slices.DeleteFunc(p.history.bookmarks, named(name))
	p.history.bookmarks = append(p.history.bookmarks, bookmark{name, recorded.Position()})
	return fmt.Sprintf("bookmark %s at %v", name, recorded.Position()), nil
}

func monitorDeleteBookmark(p *process, _ timeline, args []string) (string, error) {
	name := strings.Join(args, " ")
	switch {
	case name == "":
		p.history.bookmarks = nil
		return "Deleted all bookmarks.", nil
	case !slices.ContainsFunc(p.history.bookmarks, named(name)):
		return "", fmt.Errorf("no bookmark is named %q: `monitor history` lists them", name)
	}
	p.history.bookmarks = slices.DeleteFunc(p.history.bookmarks, named(name))
	return fmt.Sprintf("Deleted bookmark %s.", name), nil
}

func (t *Target) monitorGoto(p *process, recorded timeline, args []string) (string, error) {
	name, extent := strings.Join(args, " "), recorded.Extent()
	places := append([]bookmark{{"begin", extent.Begin}, {"end", extent.Present}}, p.history.bookmarks...)
	goal, err := recorder.ParsePosition(name)
	if i := slices.IndexFunc(places, named(name)); i >= 0 {
		goal = places[i].at
	} else if err != nil {
		return "", fmt.Errorf("expected begin, end, a bookmark, or a position as `monitor when` shows it, not %q", name)
	}
	return t.goTo(p, goal)
}

// goTo moves a recorded process, and returns what to tell the user.
func (t *Target) goTo(p *process, goal recorder.Position) (string, error) {
	if err := p.recorded().GoTo(goal); err != nil {
		return "", err
	}
	text, err := monitorWhen(p, p.recorded(), nil)
	return text + t.cacheAdvice(), err
}
