package procfs

import (
	"sync"

	"golang.org/x/sys/unix"
)

// MayInspectAny reports whether we have CAP_SYS_PTRACE. Without it, /proc closes the memory and the
// mappings of a process that changes its user or stops being dumpable, even to its tracer.
var MayInspectAny = sync.OnceValue(func() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_PTRACE) != 0
})
