package testenv

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// PeakMiB returns the most memory that a process or one of its children has had: a stub's tracer is its child.
func PeakMiB(t testing.TB, pid int) float64 {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	Must(t, err)
	_, field, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, err = fmt.Sscan(field, &kib)
	Must(t, err)
	peak := kib / 1024
	for _, child := range procfs.Children(ptrace.TID(pid)) {
		peak = max(peak, PeakMiB(t, int(child)))
	}
	return peak
}
