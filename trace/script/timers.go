package script

import (
	"errors"
	"fmt"
	"time"

	"go.starlark.net/starlark"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/trace/report"
)

// The range of a timer's interval.
const minInterval, maxInterval = time.Millisecond, 365 * 24 * time.Hour

// timer runs by the times of events, so that its calls fall in their place among the others, in a recording too.
type timer struct {
	interval time.Duration
	handler  starlark.Callable
	due      clock.Time // 0 until the trace has begun
}

func (s *Script) every(unpack unpacker) (starlark.Value, error) {
	if s.globals != nil {
		return nil, errors.New("every can be called only while the script loads, not from a handler")
	}
	var value starlark.Value
	var handler starlark.Callable
	if err := unpack("seconds", &value, "handler", &handler); err != nil {
		return nil, err
	}
	seconds, isNumber := starlark.AsFloat(value)
	if inRange := minInterval.Seconds() <= seconds && seconds <= maxInterval.Seconds(); !isNumber || !inRange {
		return nil, fmt.Errorf("every: the interval is a number of seconds, from %v to a year, not %v", minInterval.Seconds(), value)
	}
	s.timers = append(s.timers, &timer{interval: time.Duration(seconds * float64(time.Second)), handler: handler})
	return starlark.None, nil
}

// HasTimers reports whether the script needs report.Progress events.
func (s *Script) HasTimers() bool { return len(s.timers) > 0 }

// advance calls the timers that are due by a time, in order.
func (s *Script) advance(now clock.Time, emit func(*report.Event)) error {
	for now > 0 && len(s.timers) > 0 {
		next := s.timers[0]
		for _, t := range s.timers {
			if t.due == 0 {
				t.due = now.Add(t.interval)
			}
			if t.due < next.due {
				next = t
			}
		}
		if next.due > now {
			break
		}
		_, err := s.call(next.handler)
		s.emitPrinted(&report.Event{Time: next.due}, emit)
		next.due = next.due.Add(next.interval)
		if err != nil {
			return err
		}
	}
	return nil
}
