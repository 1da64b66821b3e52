package recorder

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// Part is the history of one program in one process.
type Part struct {
	PID        ptrace.TID
	Executable string
	// Beginning and Ending complete "the program ...". Beginning is empty for a part that begins at an exec.
	Beginning, Ending string
	// Failed says that the program was killed, or exited with a status other than 0.
	Failed bool
	// Signal is the one that killed it, or 0.
	Signal unix.Signal
	// System says that the program is one of the operating system's.
	System bool
	// Replayable is false if the history turned out to be untrue. Ending then says why.
	Replayable bool
	// Exited and Execed say how it ended, unless it Crashed or was cut short. Status is that of the exit, or the signal.
	Exited, Execed bool
	Status         int

	Landmarks

	// Process and Ended are zero in a recording of format 1. So is Ended if the part is cut short.
	Process
	Ended clock.Time
}

// crashes are the signals that a program gets for its own faults.
var crashes = []unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE, unix.SIGILL, unix.SIGABRT, unix.SIGSYS, unix.SIGTRAP}

// IsCrash reports whether a signal is one that a program gets for its own faults.
func IsCrash(signal unix.Signal) bool { return slices.Contains(crashes, signal) }

// Process is what a process was when a part of it began.
type Process struct {
	Parent ptrace.TID
	Origin Origin
	// Date is Began by the calendar.
	Began       clock.Time
	Date        time.Time
	Directory   string
	Arguments   []string
	Descriptors []procfs.OpenFile
}

// Origin is the edge from an earlier part to a part's beginning.
type Origin struct {
	Kind OriginKind
	// Part counts from 1. Tick is where that was: at its end, or just before its fork.
	Part int
	Tick Tick
}

// OriginKind says how one part leads to another.
type OriginKind uint8

// The kinds.
const (
	NoOrigin  OriginKind = iota
	Forked               // the child begins just after the fork
	Execed               // the same process runs another program
	Continued            // the same process is recorded again
	Descended            // a fork led to it by way of processes or programs that were not recorded
)

func (k OriginKind) String() string {
	if k > Descended {
		return "other"
	}
	return [...]string{"none", "fork", "exec", "restart", "descent"}[k]
}
