package procfs

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/backstep-dev/backstep/ptrace"
)

// LastRun says where and when a thread last ran.
type LastRun struct {
	CPU    int
	At     time.Duration // by that processor's scheduler
	Sleeps uint64        // as in Status
}

// ReadLastRun needs Linux 6.15 or CONFIG_SCHED_DEBUG.
func ReadLastRun(tid ptrace.TID) (LastRun, error) {
	text, err := ReadFile(path(tid, "sched"))
	fields := namedFields(text)
	at, atErr := time.ParseDuration(fields["se.exec_start"] + "ms")
	sleeps, sleepsErr := strconv.ParseUint(fields["nr_voluntary_switches"], 10, 64)
	stat, statErr := ReadThreadStat(tid, tid)
	if err := errors.Join(err, atErr, sleepsErr, statErr); err != nil {
		return LastRun{}, err
	}
	if at == 0 {
		return LastRun{}, errors.New("the thread is moving to another processor")
	}
	return LastRun{stat.Core, at, sleeps}, nil
}

// RunDelay returns how long a thread has waited for a processor, in all. It needs CONFIG_SCHED_INFO.
func RunDelay(tid ptrace.TID) (time.Duration, error) {
	text, err := ReadFile(path(tid, "schedstat"))
	if err != nil {
		return 0, err
	}
	var ran, waited time.Duration
	_, err = fmt.Sscan(string(text), &ran, &waited)
	return waited, err
}
