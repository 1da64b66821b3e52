package inherited

import (
	"os/signal"

	"golang.org/x/sys/unix"
)

const lastSignal = 64

// sigaction is the kernel's.
type sigaction struct {
	handler, _, _ uintptr
	_             uint64
}

type entryState struct {
	mask    uint64
	actions [lastSignal]sigaction
	closed  [3]bool
}

// atEntry is filled before the runtime starts, by entry_GOARCH.s. In a build with cgo it stays empty.
var atEntry entryState

// Ignored and Blocked are the signals that were so at the start, with bit 0 for signal 1.
var Ignored, Blocked = ignored(), atEntry.mask

func ignored() (set uint64) {
	const sigIgn = 1
	for bit, action := range &atEntry.actions {
		if action.handler == sigIgn || signal.Ignored(unix.Signal(bit+1)) { // which knows of SIGHUP and SIGINT in any build
			set |= 1 << bit
		}
	}
	return set
}

// Closed reports whether a standard descriptor was closed at the start.
func Closed(fd int) bool { return atEntry.closed[fd] }
