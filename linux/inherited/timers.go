package inherited

import (
	"sync"

	"golang.org/x/sys/unix"
)

// TakeTimers disarms the interval timers, which survive an exec but not a fork. It returns those that
// were running at the first call.
var TakeTimers = sync.OnceValue(func() map[unix.ItimerWhich]unix.Itimerval {
	running := map[unix.ItimerWhich]unix.Itimerval{}
	for _, which := range []unix.ItimerWhich{unix.ItimerReal, unix.ItimerVirtual, unix.ItimerProf} {
		timer, err := unix.Setitimer(which, unix.Itimerval{})
		if err == nil && timer.Value != (unix.Timeval{}) {
			running[which] = timer
		}
	}
	return running
})
