package syscalls

import "golang.org/x/sys/unix"

// TraceRequest is a call that gives a thread a tracer, or prepares to. It fails, or its purpose
// does, if the thread has one already. Its ids are those of the caller's PID namespace.
type TraceRequest struct {
	// Tracee is the thread, or 0 for the caller.
	Tracee int32
	// Tracer, unless 0, is a process that is only given leave to attach, and may never do so.
	Tracer int32
	// Count, unless 0, says that it only writes to the tracee's memory, as so many iovecs at Iovecs say.
	Iovecs, Count uint64
}

// traceRequests has a row for each call that can be one.
var traceRequests = map[string]func(Args) (TraceRequest, bool){
	"ptrace": func(args Args) (TraceRequest, bool) {
		if args[0] == unix.PTRACE_ATTACH || args[0] == unix.PTRACE_SEIZE {
			return TraceRequest{Tracee: int32(args[1])}, int32(args[1]) > 0
		}
		return TraceRequest{}, args[0] == unix.PTRACE_TRACEME
	},
	"prctl": func(args Args) (TraceRequest, bool) {
		return TraceRequest{Tracer: int32(args[1])}, uint32(args[0]) == unix.PR_SET_PTRACER && int32(args[1]) > 0
	},
	"process_vm_writev": func(args Args) (TraceRequest, bool) {
		return TraceRequest{Tracee: int32(args[0]), Iovecs: args[3], Count: args[4]}, int32(args[0]) > 0 && args[4] > 0
	},
	// This is how LeakSanitizer and crash reporters make the task that attaches to them.
	"clone": func(args Args) (TraceRequest, bool) {
		return TraceRequest{}, args[0]&(unix.CLONE_UNTRACED|unix.CLONE_THREAD) == unix.CLONE_UNTRACED
	},
}

// TraceRequest reports whether the call is one, with these arguments.
func (c *Call) TraceRequest(args Args) (TraceRequest, bool) {
	if row := traceRequests[c.Name]; row != nil {
		return row(args)
	}
	return TraceRequest{}, false
}
