package ptrace

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

var yamaCauses = map[string]string{
	"1": "kernel.yama.ptrace_scope is 1, which allows tracing only one's own children; use sudo, or set it to 0",
	"2": "kernel.yama.ptrace_scope is 2, which allows ptrace only with CAP_SYS_PTRACE; use sudo",
	"3": "kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot",
}

// ExplainRefusal adds the likely cause and its remedy to an EPERM from ptrace.
func ExplainRefusal(err error) error {
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%w: %s", err, refusalCause())
	}
	return err
}

// refusalCause names the likeliest reason why ptrace gave EPERM.
func refusalCause() string {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	if cause, ok := yamaCauses[strings.TrimSpace(string(scope))]; ok {
		return "ptrace was refused: " + cause
	}
	return "ptrace was refused: it needs the same user or CAP_SYS_PTRACE (in a container, --cap-add=SYS_PTRACE), and no other tracer"
}
