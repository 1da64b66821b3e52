//go:build amd64

package record

import (
	"encoding/binary"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

func TestOnlyATimerThatLeavesNoProgressIsThrottled(t *testing.T) {
	const signals, sentByUser, posixTimer = 3 * maxConsecutive, 0, -2
	for name, c := range map[string]struct {
		signal   unix.Signal
		code     int32
		progress recorder.Tick
		deferred int
	}{
		"a fast interval timer": {unix.SIGALRM, ptrace.CodeKernel, minProgress, 3},
		"a fast POSIX timer":    {unix.SIGUSR1, posixTimer, 0, 3},
		"a slow timer":          {unix.SIGALRM, ptrace.CodeKernel, minProgress + 1, 0},
		"kill":                  {unix.SIGALRM, sentByUser, 0, 0},
		"a fault":               {unix.SIGSEGV, ptrace.CodeKernel, 0, 0},
	} {
		info := ptrace.NewSiginfo(c.signal)
		binary.LittleEndian.PutUint32(info[8:], uint32(c.code)) // si_code
		var throttle timerThrottle
		deferred := 0
		for range signals {
			now := throttle.lastSigreturn + c.progress
			if throttle.defers(&info, recorder.Position{Tick: now, PC: 0x1000}) {
				deferred++
			}
			throttle.lastSigreturn = now + 10
		}
		if deferred != c.deferred || (throttle.maskedUntil != 0) != (deferred > 0) {
			t.Errorf("%s: %d signals were deferred, until %d; want %d", name, deferred, throttle.maskedUntil, c.deferred)
		}
	}
}
