package procfs

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

// StoppedChildren returns the untraced children of a process's main thread that are stopped, and the signal
// of each. That is 0 once the parent has waited for the stop, and on an older kernel.
func StoppedChildren(pid ptrace.TID) map[ptrace.TID]unix.Signal {
	const state, exitCode = 3, 52 // as proc(5) numbers the fields of stat
	stopped := map[ptrace.TID]unix.Signal{}
	children, _ := os.ReadFile(path(pid, fmt.Sprintf("task/%d/children", pid))) // one that has gone has none
	for child := range strings.FieldsSeq(string(children)) {
		stat, _ := os.ReadFile(path(parseTID(child), "stat"))
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) > exitCode-state && fields[0] == "T" {
			signal, _ := strconv.Atoi(fields[exitCode-state]) // the kernel wrote it
			stopped[parseTID(child)] = unix.Signal(signal)
		}
	}
	return stopped
}
