package procfs

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

// Children lists those of all a process's threads. One that has gone has none.
func Children(pid ptrace.TID) (children []ptrace.TID) {
	threads, _ := Threads(pid)
	for _, tid := range threads {
		list, _ := ReadFile(path(pid, fmt.Sprintf("task/%d/children", tid)))
		for child := range strings.FieldsSeq(string(list)) {
			children = append(children, parseTID(child))
		}
	}
	return children
}

// Descendants lists a process's children, and theirs after them.
func Descendants(pid ptrace.TID) []ptrace.TID {
	found := Children(pid)
	for i := 0; i < len(found); i++ {
		found = append(found, Children(found[i])...)
	}
	return found
}

// StoppedChildren returns the untraced children of a process that are stopped, and the signal
// of each. That is 0 once the parent has waited for the stop, and on an older kernel.
func StoppedChildren(pid ptrace.TID) map[ptrace.TID]unix.Signal {
	stopped := map[ptrace.TID]unix.Signal{}
	for _, child := range Children(pid) {
		if stat, err := ReadStat(child); err == nil && stat.State == 'T' {
			stopped[child] = unix.Signal(stat.ExitStatus)
		}
	}
	return stopped
}

// Arguments returns a process's command line. One that has gone has none.
func Arguments(tid ptrace.TID) []string {
	line, _ := ReadFile(path(tid, "cmdline"))
	if len(line) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
}
