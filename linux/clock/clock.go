// Package clock is the one clock of kernel events, hits, stops and recorded events:
// CLOCK_MONOTONIC_RAW, which both ftrace and perf can stamp with.
package clock

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// ID names the clock to perf_event_open, and FtraceName to tracefs.
const (
	ID         = unix.CLOCK_MONOTONIC_RAW
	FtraceName = "mono_raw"
)

// Time is a reading of the clock, in nanoseconds.
type Time int64

// Now reads the clock.
func Now() Time {
	var now unix.Timespec
	_ = unix.ClockGettime(ID, &now) // every supported kernel has this clock
	return Time(now.Nano())
}

// Add returns the time d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns the time from earlier to t.
func (t Time) Sub(earlier Time) time.Duration { return time.Duration(t - earlier) }

// String gives seconds with nine decimals.
func (t Time) String() string { return fmt.Sprintf("%d.%09d", t/1e9, t%1e9) }
