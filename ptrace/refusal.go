package ptrace

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/privilege"
)

// ExplainRefusal adds the cause and its remedy to an EPERM from ptrace of another's process.
func ExplainRefusal(err error) error { return explainRefusal(err, false) }

func explainRefusal(err error, ofChild bool) error {
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%w: ptrace was refused: %s", err, refusalCause(ofChild))
	}
	return err
}

func refusalCause(ofChild bool) string {
	if cause := Obstacle(ofChild); cause != "" {
		return cause
	}
	switch tracer := privilege.Tracer(); {
	case ofChild && tracer != 0:
		return fmt.Sprintf("process %d traces backstep and its children; start backstep outside that tracer, or have it not follow forks", tracer)
	case ofChild:
		return privilege.ModuleAdvice
	}
	return "it needs the same user or CAP_SYS_PTRACE (in a container, --cap-add=SYS_PTRACE), and no other tracer"
}

// Obstacle names the setting that keeps this process from tracing its own child, or any other. It is "" if there is none.
func Obstacle(ofChild bool) string {
	switch scope, _ := privilege.Sysctl("yama/ptrace_scope"); {
	case privilege.Filtered(unix.SYS_PTRACE, unix.PTRACE_CONT, unix.ESRCH):
		return privilege.FilterAdvice("ptrace")
	case scope == 3:
		return "kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot"
	case privilege.Has(unix.CAP_SYS_PTRACE):
	case scope == 2:
		return "kernel.yama.ptrace_scope is 2, which allows ptrace only with CAP_SYS_PTRACE; use sudo (in a container, --cap-add=SYS_PTRACE)"
	case scope == 1 && !ofChild:
		return "kernel.yama.ptrace_scope is 1, which allows tracing only one's own children; use sudo, or set it to 0"
	}
	return ""
}
