package procfs

import (
	"fmt"
	"os"
	"strings"

	"github.com/backstep-dev/backstep/ptrace"
)

// KnownAs reports whether id means the thread tid in the system calls of the thread caller.
func KnownAs(tid, caller ptrace.TID, id int32) bool {
	ids, depth := namespaceIDs(tid), len(namespaceIDs(caller))
	if depth <= 1 {
		return tid == ptrace.TID(id)
	}
	if len(ids) < depth || parseTID(ids[depth-1]) != ptrace.TID(id) {
		return false
	}
	its, _ := os.Readlink(path(tid, "ns/pid")) // one that is closed to us is taken for a stranger
	callers, _ := os.Readlink(path(caller, "ns/pid"))
	return its == callers || len(ids) > depth
}

// namespaceIDs returns a thread's id in each PID namespace, from ours down to its own.
func namespaceIDs(tid ptrace.TID) []string {
	text, _ := ReadFile(path(tid, "status")) // one that has gone has none
	_, rest, _ := strings.Cut(string(text), "\nNSpid:")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// IsChild reports whether a process's parent is the given one.
func IsChild(pid, parent ptrace.TID) bool {
	text, _ := ReadFile(path(pid, "status")) // one that has gone is nobody's
	return strings.Contains(string(text), fmt.Sprintf("\nPPid:\t%d\n", parent))
}
