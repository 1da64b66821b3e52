package kernel

import (
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/ftrace"
)

// tracingFunctions are the prefixes of those by which the kernel delivers an event.
var tracingFunctions = []string{"perf_trace_", "perf_syscall_", "perf_tp_event", "__traceiter_", "kprobe_perf_func", "kprobe_dispatcher"}

// Frames names a kernel stack, without the frames that only report the event.
func Frames(callchain []arch.Addr) (frames []symbols.Frame) {
	for i, pc := range callchain {
		// A call may be the last instruction of its function.
		name := ftrace.Symbol(uint64(pc) - uint64(min(i, 1)))
		isTracing := slices.ContainsFunc(tracingFunctions, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		if frames != nil || !isTracing {
			frames = append(frames, symbols.Frame{PC: pc, Place: symbols.Place{Function: name}, Kernel: true})
		}
	}
	return frames
}
