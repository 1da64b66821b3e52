package report

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/backstep-dev/backstep/ptrace"
)

// perfettoFormat writes the Trace Event Format, an event a line. Kernel calls are slices, as are
// system calls whose entry and exit are both traced. All else is an instant on its thread.
type perfettoFormat struct {
	started bool
	entered map[ptrace.TID]*Event // the system call that a thread is in
	open    map[ptrace.TID]int    // the slices of kernel calls
}

const perfettoHead = `{"displayTimeUnit":"ns","traceEvents":[` + "\n"

func (f *perfettoFormat) Append(out []byte, e *Event) []byte {
	phase := cmp.Or(map[Phase]string{Enter: "B", Exit: "E"}[e.Phase], "i")
	if f.entered == nil {
		f.entered, f.open = map[ptrace.TID]*Event{}, map[ptrace.TID]int{}
	}
	if e.Phase != "" {
		out = f.nest(out, e)
	}
	if call, ok := strings.CutPrefix(e.Name, "syscalls:sys_exit_"); ok {
		if entry := f.entered[e.TID]; entry != nil && entry.Name == "syscalls:sys_enter_"+call {
			o := f.begin(out, entry, call, "X").key("dur")
			out = append(appendMicroseconds(o, int64(e.Time-entry.Time)), "}\n"...)
		}
		delete(f.entered, e.TID)
	} else if strings.HasPrefix(e.Name, "syscalls:sys_enter_") {
		f.entered[e.TID] = e
	}
	o := f.begin(out, e, e.Name, phase)
	if e.Kind == Lost {
		o = o.text("s", "g")
	} else if phase == "i" {
		o = o.text("s", "t")
	}
	cpuKey := "cpu"
	if e.Phase == Exit {
		cpuKey = "exit_cpu" // a slice has the arguments of both its ends
	}
	return append(append(o.key("args"), '{').number(cpuKey, int64(e.CPU)).details(e), "}}\n"...)
}

// nest ends the slices whose exits were lost, since a viewer would put all later ones inside them.
func (f *perfettoFormat) nest(out []byte, e *Event) []byte {
	before, after := e.Depth, e.Depth+1
	if e.Phase == Exit {
		before, after = after, before
	}
	for range f.open[e.TID] - before {
		out = append(f.begin(out, e, "", "E"), "}\n"...)
	}
	f.open[e.TID] = after
	if after == 0 {
		delete(f.open, e.TID)
	}
	return out
}

func (f *perfettoFormat) begin(out []byte, e *Event, name, phase string) object {
	if f.started {
		out = append(out, ',')
	} else {
		out, f.started = append(out, perfettoHead...), true
	}
	o := object(append(out, '{')).text("name", name).text("cat", string(e.Kind)).text("ph", phase)
	return appendMicroseconds(o.number("pid", int64(e.PID)).number("tid", int64(e.TID)).key("ts"), int64(e.Time))
}

func appendMicroseconds(out []byte, nanoseconds int64) []byte {
	return fmt.Appendf(out, "%d.%03d", nanoseconds/1000, nanoseconds%1000)
}

func (f *perfettoFormat) Pause(out []byte) []byte { return out }

func (f *perfettoFormat) End(out []byte) []byte {
	if !f.started {
		out = append(out, perfettoHead...)
	}
	return append(out, "]}\n"...)
}
