package ftrace

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/privilege"
)

// Tracer is a way to trace kernel functions.
type Tracer string

// The tracers. Function records calls. Graph records calls and returns, of the chosen functions
// and of all that they call.
const (
	Function Tracer = "function"
	Graph    Tracer = "function_graph"
)

// The events that the tracers write.
const (
	FunctionEvent   = "ftrace:function"
	GraphEntryEvent = "ftrace:funcgraph_entry"
	GraphExitEvent  = "ftrace:funcgraph_exit"
)

var tracers = map[Tracer]struct {
	config string
	events []string
}{
	Function: {"CONFIG_FUNCTION_TRACER", []string{FunctionEvent}},
	Graph:    {"CONFIG_FUNCTION_GRAPH_TRACER", []string{GraphEntryEvent, GraphExitEvent}},
}

// Offers returns an error that is errors.ErrUnsupported if the kernel lacks the tracer.
func (fs *FS) Offers(tracer Tracer) error {
	if !fs.top.offers(tracer) {
		return fmt.Errorf("the %s tracer: %w: the kernel was built without %s", tracer, errors.ErrUnsupported, tracers[tracer].config)
	}
	return nil
}

func (d directory) offers(tracer Tracer) bool {
	names, _ := d.read("available_tracers")
	return slices.Contains(strings.Fields(names), string(tracer))
}

// NewTracer creates a stopped instance that traces the functions which match the patterns.
//
// The graph tracer's choice of functions is global, and before Linux 6.10 so is the tracer. These
// are borrowed only if nobody is using them, and Close restores them.
func (fs *FS) NewTracer(tracer Tracer, patterns []string, ringKiB int) (*Instance, error) {
	if err := fs.Offers(tracer); err != nil {
		return nil, err
	}
	in, err := fs.create(newName())
	if err != nil {
		return nil, err
	}
	listDir, listFile := in.dir, "set_ftrace_filter"
	if tracer == Graph {
		listDir, listFile = fs.top, "set_graph_function"
		in, err = fs.borrow(in)
		if err != nil {
			return nil, err
		}
	}
	in.pidList = "set_ftrace_pid"
	err = errors.Join(in.learn(tracers[tracer].events...), in.prepare(ringKiB))
	if err == nil {
		err = listDir.set(listFile, strings.Join(patterns, " "))
	}
	if err == nil {
		// Until Start names the threads, an empty list would slow down every thread of the machine.
		err = in.dir.apply([]setting{{in.pidList, fmt.Sprint(unusedPID())}, {"options/function-fork", "1"}, {"current_tracer", string(tracer)}})
	}
	if err == nil { // an open ring would have kept the tracer from changing
		in.rings, err = openRings(fs.top, in.dir)
	}
	if err != nil {
		return nil, errors.Join(Refusal(err), in.Close())
	}
	return in, nil
}

// unusedPID returns the id that is least likely to name a thread.
func unusedPID() int {
	highest := 32768
	if text, err := os.ReadFile("/proc/sys/kernel/pid_max"); err == nil {
		_, _ = fmt.Sscan(string(text), &highest)
	}
	return highest - 1
}

// Refusal adds the cause to a permission error from the tracers' files.
func Refusal(err error) error {
	switch enabled, known := privilege.Sysctl("ftrace_enabled"); {
	case !errors.Is(err, os.ErrPermission):
		return err
	case privilege.LockedDown():
		return fmt.Errorf("%w; %s", err, privilege.LockdownAdvice)
	case known && enabled == 0:
		return fmt.Errorf("%w; kernel.ftrace_enabled is 0: set it to 1", err)
	case !privilege.HasGlobally(unix.CAP_SYS_ADMIN):
		return fmt.Errorf("%w; %s", err, privilege.Lack("SYS_ADMIN"))
	}
	return fmt.Errorf("%w; %s", err, privilege.ModuleAdvice)
}

// borrowedFiles are the top-level settings that running a tracer there changes.
var borrowedFiles = []string{"trace_clock", "buffer_size_kb", "options/function-fork", "options/overwrite", "tracing_on"}

// What an instance has borrowed is written in its name, which lasts exactly as long as the need
// to restore it: NAME.graph, followed by .VALUE for each of borrowedFiles if it took the tracer too.
const loanMark = "graph"

// borrow replaces a new instance by one that may use the global parts of the graph tracer.
func (fs *FS) borrow(probe *Instance) (*Instance, error) {
	topLevel := !probe.dir.offers(Graph)
	if err := errors.Join(probe.Close(), fs.checkIdle(topLevel)); err != nil {
		return nil, err
	}
	parts := []string{newName(), loanMark}
	for _, file := range borrowedFiles {
		if topLevel {
			value, err := fs.top.read(file)
			if err != nil {
				return nil, err
			}
			parts = append(parts, currentChoice(value))
		}
	}
	in, err := fs.create(strings.Join(parts, "."))
	if err == nil && topLevel {
		in.dir = fs.top
	}
	return in, err
}

// currentChoice finds the setting in "[local] global" or "7 (expanded: 1408)".
func currentChoice(value string) string {
	for _, marks := range [][2]string{{"[", "]"}, {"expanded: ", ")"}} {
		if _, rest, ok := strings.Cut(value, marks[0]); ok {
			value, _, _ = strings.Cut(rest, marks[1])
		}
	}
	return value
}

func (fs *FS) checkIdle(topLevel bool) error {
	// Each of these, unless it is clear, is someone's trace or would leave calls out of ours.
	files := []string{"set_graph_function", "current_tracer", "set_graph_notrace", "max_graph_depth", "tracing_thresh"}
	if topLevel {
		files = append(files, "set_event", "set_ftrace_pid", "set_ftrace_notrace_pid", "set_ftrace_filter", "set_ftrace_notrace", "trace")
		if size, _ := fs.top.read("buffer_size_kb"); size == "X" { // which could not be restored
			return inUse("buffer_size_kb", size)
		}
	}
	for _, file := range files {
		text, err := fs.top.read(file)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return Refusal(err)
		}
		for line := range strings.Lines(text) {
			idle := strings.HasPrefix(line, "#") || line == "nop" || line == "no pid" || line == "0"
			if !idle && (topLevel || file != "current_tracer" || line == string(Graph)) {
				return inUse(file, strings.TrimSpace(line))
			}
		}
	}
	return nil
}

func inUse(file, value string) error {
	return fmt.Errorf("the kernel has one function_graph tracer, and it is in use: tracefs's %s holds %q; end that trace or clear the file", file, value)
}

// remove deletes an instance, after restoring what its name says that it borrowed.
func (fs *FS) remove(name string) error {
	parts := strings.Split(name, ".")
	var undo []setting
	if len(parts) == 2+len(borrowedFiles) {
		undo = []setting{{"tracing_on", "0"}, {"current_tracer", "nop"}, {"set_ftrace_pid", ""}, {"trace", ""}}
		for i, file := range borrowedFiles {
			undo = append(undo, setting{file, parts[2+i]})
		}
	}
	if len(parts) > 1 {
		undo = append(undo, setting{"set_graph_function", ""})
	}
	var failures []error
	for _, s := range undo {
		failures = append(failures, fs.top.set(s.file, s.value))
	}
	return errors.Join(append(failures, describe("remove", "instances/"+name, os.Remove(fs.top.path("instances/"+name))))...)
}
