// Package record runs `backstep record`: it runs a program to its end, with no debugger, and
// writes its history and those of its children to a file.
package record

import (
	"io"
	"os"

	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/gdbstub"
)

// Children says which descendants of the first process are recorded.
type Children string

// The values of --children.
const (
	OwnChildren Children = "own" // those that exec a program that is not the system's
	AllChildren Children = "all"
	NoChildren  Children = "none"
)

// ChildrenChoices lists them.
var ChildrenChoices = []Children{OwnChildren, AllChildren, NoChildren}

// Options are the command line of `backstep record`.
type Options struct {
	target.Recording
	Output string
	// Program is launched, unless PID is a process to attach to.
	Program      gdbstub.Program
	PID          gdbstub.ID
	Children     Children
	UntilFailure bool
	// Any of Signals ends the recording of an attached process.
	Signals <-chan os.Signal
	// Messages takes what backstep has to say.
	Messages io.Writer
}
