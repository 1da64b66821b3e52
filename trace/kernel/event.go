package kernel

import (
	"runtime"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/report"
)

// call is a kernel function that a thread is in.
type call struct {
	depth   int64 // as the kernel counts
	name    string
	entered clock.Time
	request *report.Request // nil if the call is left out
}

// interpreter turns records into events, each with the request that asked for it.
type interpreter struct {
	plan     *plan
	threads  *threads
	purposes map[*ftrace.Format]purpose // a cache for purposeOf
	// joinsCalls says that the two events of a system call get its description.
	joinsCalls bool
}

// purpose is what a trace event was asked for as.
type purpose struct {
	request *report.Request
	// isWhole says that it is one end of a system call whose other is shown too.
	isWhole bool
}

func newInterpreter(plan *plan) *interpreter {
	return &interpreter{plan: plan, threads: &threads{byID: map[ptrace.TID]*thread{}}, purposes: map[*ftrace.Format]purpose{}}
}

// interpret returns the event that an item is, or nil if it is not to be shown.
func (in *interpreter) interpret(it *item) *report.Event {
	r := &it.Record
	if r.Format == nil {
		return in.loss(it)
	}
	if in.isSampledToo(it) {
		return nil
	}
	tid, t := in.threads.attribute(r)
	if r.Format.Name == ftrace.GraphEntryEvent || r.Format.Name == ftrace.GraphExitEvent {
		return in.graphEvent(r, t != nil)
	}
	if t == nil || it.marker || isArtefact(r) {
		return nil
	}
	e := t.newEvent(tid, r)
	if r.Format.Name == ftrace.FunctionEvent {
		caller := symbolOf(r, "parent_ip")
		e.Name, e.Text, e.Fields = symbolOf(r, "ip"), "from "+caller, []expr.Field{{Name: "caller", Value: caller}}
		e.Request = in.requestFor(ftrace.Function, e.Name)
		return e
	}
	if int(tid) == r.TID() {
		e.Backtrace, e.Callchain = it.backtrace, it.callchain
	}
	wanted := in.purposeOf(r.Format)
	e.Name, e.Fields, e.Request = r.Format.Name, fields(r), wanted.request
	if wanted.isWhole && in.joinsCalls {
		t.syscall.follow(it, e)
	}
	if !strings.HasPrefix(e.Name, "syscalls:") { // the kernel does not print these by their format either
		if text, ok := r.Text(); ok {
			e.Text = text
		}
	}
	nameKprobe(e)
	return e
}

// isArtefact recognizes the system calls that the kernel patches in for uprobes, and the entry to one that a tracer has cancelled.
func isArtefact(r *ftrace.Record) bool {
	const uretprobe, uprobe = 335, 336
	id, _ := r.Int("id")
	isProbe := runtime.GOARCH == "amd64" && isSystemCall(r.Format.Name) && (id == uretprobe || id == uprobe)
	return strings.HasSuffix(r.Format.Name, "_uprobe") || isProbe || r.Format.Name == enterEvent && id == -1
}

// isSampledToo recognizes ftrace's record of a switch from one of the threads, where perf has it with a stack.
// Only ftrace sees the switches to them from other tasks.
func (in *interpreter) isSampledToo(it *item) bool {
	return it.Format.Name == switchEvent && !it.marker && !it.sampled &&
		in.purposeOf(it.Format).request.Stack && in.threads.byID[ptrace.TID(it.TID())] != nil
}

func (in *interpreter) purposeOf(format *ftrace.Format) purpose {
	found, known := in.purposes[format]
	if !known {
		call := strings.TrimPrefix(strings.TrimPrefix(format.Name, EntryPrefix), ExitPrefix)
		found = purpose{in.plan.tracepoint(format.Name).Request, call != format.Name && in.plan.isWhole(call)}
		in.purposes[format] = found
	}
	return found
}

func (in *interpreter) requestFor(tracer ftrace.Tracer, function string) *report.Request {
	requests := in.plan.patterns[tracer]
	return requests[max(0, slices.IndexFunc(requests, func(r *report.Request) bool { return matches(pattern(r), function) }))]
}

// graphEvent follows every call, shown or not: a call is left out with all that it calls.
func (in *interpreter) graphEvent(r *ftrace.Record, shown bool) *report.Event {
	t := in.threads.byID[ptrace.TID(r.TID())]
	if t == nil {
		return nil
	}
	depth, _ := r.Int("depth")
	e := t.newEvent(ptrace.TID(r.TID()), r)
	e.Name, e.Phase = symbolOf(r, "func"), report.Enter
	if r.Format.Name == ftrace.GraphExitEvent {
		// Depth alone will not do: an interrupt that comes just before an exit has the same.
		e.Depth--
		for e.Depth >= 0 && (t.calls[e.Depth].depth != depth || t.calls[e.Depth].name != e.Name) {
			e.Depth--
		}
		if e.Depth < 0 {
			return nil
		}
		ended := t.calls[e.Depth]
		e.Phase, e.Duration, e.Request = report.Exit, e.Time.Sub(ended.entered), ended.request
		t.calls = t.calls[:e.Depth]
	} else {
		if shown && e.Depth > 0 {
			e.Request = t.calls[e.Depth-1].request
		} else if shown && (depth == 0 || t.lostCalls || in.startsGraph(e.Name)) {
			e.Request = in.requestFor(ftrace.Graph, e.Name)
		}
		t.calls = append(t.calls, call{depth, e.Name, e.Time, e.Request})
	}
	if e.Request == nil {
		return nil
	}
	return e
}

// startsGraph tells a root from the rest of a call that began before its thread was known,
// such as a new thread's first stop.
func (in *interpreter) startsGraph(function string) bool {
	return matches(pattern(in.requestFor(ftrace.Graph, function)), function)
}

func (t *thread) newEvent(tid ptrace.TID, r *ftrace.Record) *report.Event {
	return &report.Event{Time: r.Time, PID: t.pid, TID: tid, CPU: r.CPU, Kind: report.Kernel, Depth: len(t.calls)}
}

// loss also forgets the open calls, whose exits may be among what was lost.
func (in *interpreter) loss(it *item) *report.Event {
	name := "kernel events"
	if it.marker {
		name = "markers of the program's own activity"
	} else {
		for _, t := range in.threads.byID {
			t.calls, t.lostCalls, t.syscall = nil, true, openSyscall{}
		}
	}
	return &report.Event{Time: it.Time, CPU: it.CPU, Kind: report.Lost, Name: name, Count: it.Lost}
}

func fields(r *ftrace.Record) []expr.Field {
	list := make([]expr.Field, 0, len(r.Format.Fields))
	misplaced := false
	for i := range r.Format.Fields {
		field := &r.Format.Fields[i]
		if _, isCopy := copiedArgument(field); field.Name == "__syscall_nr" || isCopy && field.Offset >= len(r.Data) {
			continue
		}
		value := field.Value(r.Data)
		if bits, ok := value.(uint64); ok && strings.Contains(field.Type, "*") {
			value = arch.Addr(bits)
		} else if ok && (field.Type == "int" || field.Type == "pid_t") { // a system call's argument, widened
			value = int64(int32(bits))
		}
		// A 32-bit kernel records one register for each argument of a system call, even for those that take a pair.
		misplaced = misplaced || field.Size == 4 && isPair(field)
		if misplaced {
			value = expr.Word("<unavailable>")
		}
		list = append(list, expr.Field{Name: field.Name, Value: value})
	}
	return list
}
