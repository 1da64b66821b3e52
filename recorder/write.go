package recorder

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

// Write is a store to shared memory, or a system call that wrote there.
type Write struct {
	// Moment is just before it.
	Moment
	TID ptrace.TID
	// Addr is where that process had the bytes.
	Addr arch.Addr
}
