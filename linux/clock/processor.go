package clock

import (
	"time"

	"golang.org/x/sys/unix"
)

// ProcessorTime returns how long all of a process's threads have run, or 0 if it is gone.
func ProcessorTime(pid int) time.Duration {
	const scheduled = 2 // the kind of clock, as clock_getcpuclockid gives it
	var now unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|scheduled), &now)
	return time.Duration(now.Nano())
}
