package ftrace

import (
	"errors"
	"fmt"
	"os"
	"regexp"
)

var symbolName = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)

// NewKprobe defines a probe at the entry to a kernel function.
func (fs *FS) NewKprobe(function string) (*Probe, error) {
	if !symbolName.MatchString(function) {
		return nil, fmt.Errorf("%q is not the name of one kernel function", function)
	}
	if _, err := os.Stat(fs.top.path(kprobes)); err != nil {
		return nil, fmt.Errorf("kprobes: %w: the kernel was built without CONFIG_KPROBE_EVENTS; name a trace event instead", errors.ErrUnsupported)
	}
	probe, err := fs.newProbe(kprobes, []string{function})
	if err != nil {
		return nil, fmt.Errorf("the kernel has no function %q that can be probed: %w", function, err)
	}
	return probe, nil
}
