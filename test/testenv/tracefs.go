package testenv

import (
	"fmt"
	"os/exec"
	"regexp"
	"testing"
)

// InTracefs lists the instances and probes that a backstep process has made, and not removed.
func InTracefs(t testing.TB, pid int) []string {
	t.Helper()
	const script = "mount -t tracefs nodev /sys/kernel/tracing 2>/dev/null; cd /sys/kernel/tracing && ls instances && cat uprobe_events"
	output, err := exec.Command(Tool(t, "unshare", "util-linux"), "-m", "sh", "-c", script).CombinedOutput()
	if err != nil {
		t.Fatalf("list tracefs: %v\n%s", err, output)
	}
	return regexp.MustCompile(fmt.Sprintf(`backstep_%d_\w+`, pid)).FindAllString(string(output), -1)
}
