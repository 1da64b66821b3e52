package target

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/recorder"
)

func named(name string) func(recorder.Bookmark) bool {
	return func(b recorder.Bookmark) bool { return b.Name == name }
}

// navigation is the monitor commands that show a history, and move through it.
type navigation struct {
	table     *processTable
	recording *recording
	switcher  switcher
}

func (n *navigation) commands() []gdbstub.MonitorCommand {
	return []gdbstub.MonitorCommand{
		{Name: "record start", Help: "record from here on", Run: forProcess(n.table, n.recording.startOnRequest)},
		{Name: "record stop", Help: "drop the history, and run natively from the present on", Run: forHistory(n.table, n.stopRecording)},
		{Name: "history", Help: "show what the history covers, and the bookmarks", Run: forHistory(n.table, showHistory)},
		{Name: "when", Usage: "[briefly]", Help: "show the current position, its time and its moment; briefly does not read a PT history", Run: forProcess(n.table, showWhen)},
		{Name: "bookmark", Usage: "[NAME]", Help: "name the current position", Run: forHistory(n.table, addBookmark)},
		{Name: "delete bookmark", Usage: "[NAME]", Help: "forget that bookmark, or all", Run: forHistory(n.table, deleteBookmark)},
		{Name: "goto", Usage: "begin|end|crash|NAME|MOMENT|TIME", Help: "move through the history", Run: forHistory(n.table, n.goToNamed)},
		copyCommand(n.table),
	}
}

// staleCaches follows a move that the client did not ask for in its own terms.
const staleCaches = "\ngdb has not noticed the move: type `maintenance flush register-cache` and `maintenance flush dcache`,\nand disable and enable each watchpoint. `backstep debug`, or the file that `backstep gdb-script` prints, does that for you."

func (n *navigation) cacheAdvice() string {
	if n.recording.config.ClientFlushes {
		return ""
	}
	return staleCaches
}

func (n *navigation) stopRecording(p *process, _ []string) (string, error) {
	text := "Recording has stopped, and the history is gone."
	if !p.atPresent() {
		text += " The program is at the present." + n.cacheAdvice()
	}
	return text, n.recording.stop(p)
}

func showHistory(p *process, _ []string) (string, error) {
	const mebibyte = 1 << 20
	extent := p.history().Extent()
	text := fmt.Sprintf("begin    %v\ncurrent  %v\nend      %v\nmemory   %.1f of %.0f MiB: %.1f in the log, and %d checkpoints",
		extent.Begin, p.history().Position(), extent.Present,
		float64(extent.Bytes)/mebibyte, float64(extent.Bound)/mebibyte, float64(extent.LogBytes)/mebibyte, extent.Checkpoints)
	for _, b := range p.recording.bookmarks {
		text += fmt.Sprintf("\nbookmark %s at %v", printable.Escape(b.Name), b.At)
		if b.At.Before(extent.Begin) {
			text += " (no longer in the history)"
		}
	}
	return text, nil
}

var briefly = []string{"briefly"}

// showWhen works with a history or without.
func showWhen(p *process, args []string) (string, error) {
	history := p.history()
	if history == nil {
		return fmt.Sprintf("time %v (the last stop; %v)", p.stoppedAt, p.recording.whyNoHistory()), nil
	}
	if err := p.Suspend(); err != nil {
		return "", err
	}
	if flow := p.controlFlow(); flow != nil && slices.Equal(args, briefly) {
		return fmt.Sprintf("position %s, thread %d", flow.Mark(), history.Current()), nil
	}
	last, next := history.Time()
	times := fmt.Sprintf("%v to %v", last, next)
	if p.atPresent() {
		times = fmt.Sprintf("%v (the present)", next)
	}
	here := recorder.Moment{Part: p.part, Position: history.Position()}
	text := fmt.Sprintf("position %v, thread %d, time %s, moment %v", here.Position, history.Current(), times, here)
	if p.tree.writer == here && slices.Equal(args, briefly) {
		text += ", at the writer"
	}
	if p.tree.execDue && slices.Equal(args, briefly) {
		text += ", in a program that the client has yet to load"
	}
	return text, nil
}

func addBookmark(p *process, args []string) (string, error) {
	name := strings.Join(args, " ")
	for n := len(p.recording.bookmarks) + 1; name == ""; n++ {
		if candidate := "b" + strconv.Itoa(n); !slices.ContainsFunc(p.recording.bookmarks, named(candidate)) {
			name = candidate
		}
	}
	if _, err := recorder.ParsePosition(name); err == nil || name == "begin" || name == "end" {
		return "", fmt.Errorf("%q already names a position: choose another name", name)
	}
	p.recording.bookmarks = slices.DeleteFunc(p.recording.bookmarks, named(name))
	p.recording.bookmarks = append(p.recording.bookmarks, recorder.Bookmark{Name: name, At: p.history().Position()})
	return fmt.Sprintf("bookmark %s at %v", name, p.history().Position()), nil
}

func deleteBookmark(p *process, args []string) (string, error) {
	name := strings.Join(args, " ")
	switch {
	case name == "":
		p.recording.bookmarks = nil
		return "Deleted all bookmarks.", nil
	case !slices.ContainsFunc(p.recording.bookmarks, named(name)):
		return "", fmt.Errorf("no bookmark is named %q: `monitor history` lists them", name)
	}
	p.recording.bookmarks = slices.DeleteFunc(p.recording.bookmarks, named(name))
	return fmt.Sprintf("Deleted bookmark %s.", name), nil
}

func (n *navigation) goToNamed(p *process, args []string) (string, error) {
	name := strings.Join(args, " ")
	if flow := p.controlFlow(); flow != nil && strings.HasPrefix(name, recorder.MarkPrefix) {
		if err := flow.GoToMark(name); err != nil {
			return "", err
		}
		text, err := showWhen(p, briefly)
		return text + n.cacheAdvice(), err
	}
	if moment, err := recorder.ParseMoment(name); err == nil && moment.Part != p.part && !slices.ContainsFunc(p.recording.bookmarks, named(name)) {
		return n.goToMoment(p, moment)
	}
	landmarks := recorder.Landmarks{Part: p.part, Bookmarks: p.recording.bookmarks}
	if teller, ok := p.underlying().(recorder.CrashTeller); ok && name == recorder.Crash {
		landmarks.Crashed = teller.Crashed()
	}
	if err := landmarks.GoTo(p.history(), name); err != nil {
		return "", err
	}
	return n.afterMove(p)
}

// goTo moves a recorded process, and returns what to tell the user.
func (n *navigation) goTo(p *process, goal recorder.Position) (string, error) {
	clear(p.calls.past)
	if err := p.history().GoTo(goal); err != nil {
		return "", err
	}
	return n.afterMove(p)
}

func (n *navigation) afterMove(p *process) (string, error) {
	text, err := showWhen(p, nil)
	if p.tree.execDue && !n.recording.config.ClientFlushes {
		return text + "\ngdb has not noticed the move: type `continue`, which only makes it load this part's program.", err
	}
	return text + n.cacheAdvice(), err
}
