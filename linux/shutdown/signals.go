// Package shutdown names the signals at which backstep lets go of its processes in good order.
package shutdown

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Keyboard are those that a terminal sends, which a front end leaves to its debugger.
var Keyboard = []os.Signal{unix.SIGINT, unix.SIGQUIT}

// Others are the rest of those that would end a Go program on the spot, and the warning that comes
// before the limit on processor time. Catching them does not hide a fault of backstep's own.
var Others = []os.Signal{
	unix.SIGTERM, unix.SIGHUP, unix.SIGXCPU, unix.SIGABRT,
	unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSTKFLT, unix.SIGSYS,
}

// Signals are both kinds.
var Signals = slices.Concat(Keyboard, Others)
