package recorder

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/linux/clock"
)

// Bookmark is a position that the user has named.
type Bookmark struct {
	Name string
	At   Position
}

// FindBookmark returns the index of the one with a name, or -1.
func FindBookmark(bookmarks []Bookmark, name string) int {
	return slices.IndexFunc(bookmarks, func(b Bookmark) bool { return b.Name == name })
}

// Landmarks are what gives meaning to the names of places in one history.
type Landmarks struct {
	// Part is the history's number in a moment.
	Part      int
	Bookmarks []Bookmark
	// Crashed says that a signal ends the program at the history's end.
	Crashed bool
}

// Crash names the end of a history that has Crashed.
const Crash = "crash"

var timePattern = regexp.MustCompile(`^(\d+\.\d{1,9})(?: to \d+\.\d{1,9})?$`)

// ParseTime reads a time as clock.Time prints it, or the first of "TIME to TIME".
func ParseTime(text string) (clock.Time, bool) {
	found := timePattern.FindStringSubmatch(text)
	if found == nil {
		return 0, false
	}
	elapsed, err := time.ParseDuration(found[1] + "s")
	return clock.Time(elapsed), err == nil
}

// GoTo moves to a goal: begin, end, a bookmark, crash, a moment, a time or a position.
func (l Landmarks) GoTo(h History, goal string) error {
	if t, isTime := ParseTime(goal); isTime && FindBookmark(l.Bookmarks, goal) < 0 {
		return goToTime(h, t)
	}
	position, err := l.resolve(h.Extent(), goal)
	if err != nil {
		return err
	}
	return h.GoTo(position)
}

func (l Landmarks) resolve(extent Extent, goal string) (Position, error) {
	switch i := FindBookmark(l.Bookmarks, goal); {
	case goal == "begin":
		return extent.Begin, nil
	case i >= 0:
		return l.Bookmarks[i].At, nil
	case goal == "end", goal == Crash && l.Crashed:
		return extent.Present, nil
	case goal == Crash:
		return Position{}, errors.New("this history does not end in a crash: `end` names its last position")
	case strings.Contains(goal, "@"):
		moment, err := ParseMoment(goal)
		if err == nil && moment.Part != l.Part {
			err = fmt.Errorf("%v is in part %d, and this is part %d: open it with `backstep debug --from FILE --at %[1]v`", moment, moment.Part, l.Part)
		}
		return moment.Position, err
	}
	position, err := ParsePosition(goal)
	if err != nil {
		return position, fmt.Errorf("expected begin, end, a bookmark, crash, or a moment, a position or a time as `when` shows them, not %q", goal)
	}
	return position, nil
}

// eventLog is a History that has the times of more than system calls.
type eventLog interface{ FirstEventSince(clock.Time) Position }

// Nearest returns the position of the first event that ended at or after t, or else the history's end.
func Nearest(h History, t clock.Time) Position {
	if logged, ok := h.(eventLog); ok {
		return logged.FirstEventSince(t)
	}
	return h.PositionAt(t)
}

// goToTime stays where it is if the history does not cover t.
func goToTime(h History, t clock.Time) error {
	const slack = time.Millisecond // a live history's times are still being refined
	origin := h.Position()
	if err := h.GoTo(Nearest(h, t)); err != nil {
		return err
	}
	last, next := h.Time()
	if h.Position() == h.Extent().Present && t <= next.Add(slack) {
		return nil
	}
	if t < last.Add(-slack) || next.Add(slack) < t {
		return errors.Join(fmt.Errorf("the time %v is outside the history, whose nearest is %v", t, min(max(t, last), next)), h.GoTo(origin))
	}
	return nil
}
