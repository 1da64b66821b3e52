package ptdump

import (
	"fmt"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/report"
)

const kindCall report.Kind = "call"

func eventAt(s perfdata.Stamp, kind report.Kind, name string) *report.Event {
	return &report.Event{Time: clock.Time(s.Time), PID: ptrace.TID(s.PID), TID: ptrace.TID(s.TID), CPU: s.CPU, Kind: kind, Name: name}
}

// A callTree is the views of calls. It keeps each thread's stack, and writes every entry, exit and gap.
type callTree struct {
	out     *output
	writer  callWriter
	threads map[perfdata.ID]*callStack
}

// A callWriter puts events in one format.
type callWriter interface {
	Write(*report.Event)
	Close() error
}

func newCallTree(out *output, writer callWriter) *callTree {
	return &callTree{out, writer, map[perfdata.ID]*callStack{}}
}

func (c *callTree) show(t *trace) error {
	for _, s := range t.Samples {
		c.writer.Write(eventAt(s.Stamp, report.Kernel, s.Name))
	}
	var stack *callStack
	return eachStep(t, c.out.progress, func(who perfdata.Stamp, step pt.Step) error {
		if stack == nil || stack.now.TID != who.TID {
			stack = c.stackOf(who.TID)
		}
		who.Time = max(stack.now.Time, uint64(t.time(step.TSC)))
		stack.now = who
		stack.step(step)
		if e := step.Event; e != nil && e.Lost() {
			c.writer.Write(eventAt(who, report.Lost, e.String()))
			if e.Kind == pt.Gap && e.Err != errPacketsLost {
				c.out.addGaps(e.Err)
			}
		}
		return c.out.err()
	})
}

func (c *callTree) stackOf(tid perfdata.ID) *callStack {
	if c.threads[tid] == nil {
		c.threads[tid] = &callStack{writer: c.writer}
	}
	return c.threads[tid]
}

func (c *callTree) finish() error {
	for _, tid := range slices.Sorted(maps.Keys(c.threads)) {
		c.threads[tid].popTo(0)
	}
	return c.writer.Close()
}

// callText is the format of --calls.
type callText struct{ out *output }

func newCallText(out *output) callText {
	out.printf("#%15s %7s %3s  FUNCTION\n", "SECONDS", "TID", "CPU")
	return callText{out}
}

func (callText) Close() error { return nil }

func (w callText) Write(e *report.Event) {
	const maxIndent = 64
	switch {
	case e.Kind == report.Lost:
		w.out.printf("# %s\n", printable.Escape(e.Name))
	case e.Phase == report.Enter:
		deeper := ""
		if e.Depth > maxIndent {
			deeper = fmt.Sprintf("[%d] ", e.Depth)
		}
		w.out.printf("%16v %7d %3d  %*s%s%s\n", e.Time, e.TID, e.CPU, 2*min(e.Depth, maxIndent), "", deeper, printable.Escape(e.Name))
	}
}

// perfettoJSON is the format of --format perfetto.
type perfettoJSON struct {
	*report.Writer
	last map[ptrace.TID]clock.Time
}

func newPerfettoJSON(out *output) perfettoJSON {
	format, _ := report.NewFormat("perfetto") // it is one of them
	return perfettoJSON{report.NewWriter(out, format), map[ptrace.TID]clock.Time{}}
}

func (w perfettoJSON) Write(e *report.Event) {
	if e.Kind != report.Kernel { // many calls fall between two timing packets, and a slice needs a length to be seen
		e.Time = max(e.Time, w.last[e.TID]+1)
		w.last[e.TID] = e.Time
	}
	w.Writer.Write(e)
}
