package parts

import (
	"fmt"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/recorder"
)

// pickAt is pick, but prefers the last part that has the place at to one that lacks it, unless the user has named a part.
func pickAt(parts []recorder.Part, name, at string) (int, error) {
	n, err := pick(parts, name)
	if err != nil || at == "" || has(parts[n], at) {
		return n, err
	}
	moment, notMoment := recorder.ParseMoment(at)
	switch {
	case notMoment == nil && name != "":
		return -1, fmt.Errorf("--at %v is in part %d, and --part names part %d: leave out --part", moment, moment.Part, n+1)
	case notMoment == nil && moment.Part > len(parts):
		return -1, fmt.Errorf("--at %v is in part %d, and the last part is %d", moment, moment.Part, len(parts))
	case name != "":
		return n, nil
	}
	for other, part := range slices.Backward(parts) {
		if has(part, at) {
			return other, nil
		}
	}
	return n, nil
}

// has is false for the places that every part has.
func has(p recorder.Part, at string) bool {
	if moment, err := recorder.ParseMoment(at); err == nil {
		return moment.Part == p.Part
	}
	t, isTime := recorder.ParseTime(at)
	return recorder.FindBookmark(p.Bookmarks, at) >= 0 || at == recorder.Crash && p.Crashed ||
		isTime && p.Began <= t && (t <= p.Ended || p.Ended == 0)
}

// GoToStart moves a new replay to Source.At, if that was given.
func (r *Recording) GoToStart(replay recorder.History) error {
	const interval = 3 * time.Second
	if r.at == "" {
		return nil
	}
	arrived, quiet := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(quiet)
		for began, ticks := time.Now(), time.Tick(interval); ; {
			select {
			case <-arrived:
				return
			case <-ticks:
				r.say("replaying up to %q: %.0f s so far", r.at, time.Since(began).Seconds())
			}
		}
	}()
	err := r.Part.GoTo(replay, r.at)
	close(arrived)
	<-quiet
	if err != nil {
		return fmt.Errorf("--at: %w", err)
	}
	return nil
}
