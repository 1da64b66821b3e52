// Package record runs `backstep record`: it runs a program to its end, with no debugger, and
// writes its history and those of its children to a file.
package record

import (
	"io"
	"os"
	"time"

	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/recorder"
)

// Children says which descendants of the first process are recorded.
type Children string

// The values of --children.
const (
	OwnChildren Children = "own" // forks, and the programs that are neither the system's nor build tools
	AllChildren Children = "all"
	NoChildren  Children = "none"
)

// ChildrenChoices lists them.
var ChildrenChoices = []Children{OwnChildren, AllChildren, NoChildren}

// Keep says which runs' recordings are kept.
type Keep string

// The values of --keep.
const (
	KeepAlways Keep = "always"
	KeepFailed Keep = "failed"
)

// KeepChoices lists them.
var KeepChoices = []Keep{KeepAlways, KeepFailed}

// The exit statuses that are not the program's.
const (
	NeverFailed = 75  // sysexits.h's "try again"
	TimedOut    = 124 // as timeout gives
)

// Options are the command line of `backstep record`.
type Options struct {
	target.Recording
	// Output may have %p, %n and %t, for the pid, the program's name and the time.
	Output string
	// Program is launched, unless PID is a process to attach to.
	Program  gdbstub.Program
	PID      gdbstub.ID
	Children Children
	// Wait goes on until the last process has ended, and not only the first.
	Wait    bool
	Keep    Keep
	Sources recorder.Sources
	// Ring keeps the last History in memory, and writes that of each process when it ends.
	Ring bool
	// RunTimeout, unless 0, is when a launched program is killed, and counts as failed.
	RunTimeout time.Duration
	// UntilFailure makes up to MaxRuns, unless that is 0, and Jobs of them at a time.
	UntilFailure  bool
	MaxRuns, Jobs int
	// Any of Signals ends the recording of an attached process, or the runs of several jobs.
	Signals <-chan os.Signal
	// Messages takes what backstep has to say.
	Messages io.Writer
}
