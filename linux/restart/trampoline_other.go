//go:build !amd64

package restart

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
)

// Leave has no trampoline on this architecture, so a detached program gets the Result so far.
func (c *Call) Leave(ptrace.TID, ptrace.SignalSet) error { return nil }

// Reclaim has nothing to undo.
func Reclaim(*ptrace.Memory, *arch.Registers) (clock.Time, bool) { return 0, false }
