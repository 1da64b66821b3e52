//go:build amd64

package record

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// attributes are what the kernel has been told of any of the tasks, and that changes how they are recorded.
type attributes struct {
	filtered      map[uint64]bool // the frequent calls that a seccomp policy may refuse
	impliesExec   bool            // READ_IMPLIES_EXEC
	movesChildren bool            // to another namespace
	hasVsyscalls  bool
}

// noteAttributes reads those of a task's attributes that change what its forks and mappings come to.
func (a *addressSpace) noteAttributes(t *task) {
	a.movesChildren = a.movesChildren || movesChildren(t.TID)
	a.history.Clones.Barred = a.history.Clones.Barred || a.movesChildren
	a.impliesExec = a.impliesExec || readImpliesExec(t.TID)
}

// movesChildren reports whether a thread's forks go to another namespace. One of ours would become
// the first process there, or be seen there, or fix its clocks.
func movesChildren(tid ptrace.TID) bool {
	return slices.ContainsFunc([]string{"pid", "time"}, func(kind string) bool {
		path := fmt.Sprintf("/proc/%d/ns/%s", tid, kind)
		own, _ := os.Readlink(path) // both are empty without such namespaces
		children, _ := os.Readlink(path + "_for_children")
		return own != children
	})
}

// readImpliesExec reports whether a thread's personality makes what it maps readable executable too.
func readImpliesExec(tid ptrace.TID) bool {
	const flag = 0x0400000
	text, _ := procfs.ReadFile(fmt.Sprintf("/proc/%d/personality", tid)) // fails only if it has been killed
	personality, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 16, 32)
	return personality&flag != 0
}
