package ptdump

import (
	"fmt"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/arch"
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

type thread struct {
	callStack
	now perfdata.Stamp
}

// eachCall passes on every entry, exit and gap.
func (d *dump) eachCall(write func(*report.Event)) error {
	type address struct {
		image pt.Image
		addr  arch.Addr
	}
	places := map[address]place{}
	name := func(im pt.Image, addr arch.Addr) place {
		at, known := places[address{im, addr}]
		if !known {
			at = im.(*image).place(addr)
			places[address{im, addr}] = at
		}
		return at
	}
	threads := map[perfdata.ID]*thread{}
	err := d.walk(func(who perfdata.Stamp, step pt.Step) error {
		t := threads[who.TID]
		if t == nil {
			t = newThread(write)
			threads[who.TID] = t
		}
		who.Time = max(t.now.Time, uint64(d.time(step.TSC)))
		t.now = who
		if t.step(step, name); step.Event != nil && step.Event.Lost() {
			write(eventAt(t.now, report.Lost, step.Event.String()))
		}
		_, err := d.out.Write(nil) // the first error so far
		return err
	})
	for _, tid := range slices.Sorted(maps.Keys(threads)) {
		threads[tid].popTo(0)
	}
	return err
}

func newThread(write func(*report.Event)) *thread {
	t := &thread{}
	t.report = func(f *frame, depth int, entered bool) {
		e := eventAt(t.now, kindCall, f.name)
		if !f.isFunction {
			e.Name = f.String()
		}
		if e.Phase, e.Depth = report.Exit, depth; entered {
			e.Phase = report.Enter
		}
		write(e)
	}
	return t
}

func (d *dump) calls() error {
	const maxIndent = 64
	d.printf("#%15s %7s %3s  FUNCTION\n", "SECONDS", "TID", "CPU")
	return d.eachCall(func(e *report.Event) {
		switch {
		case e.Kind == report.Lost:
			d.printf("# %s\n", printable.Escape(e.Name))
		case e.Phase == report.Enter:
			deeper := ""
			if e.Depth > maxIndent {
				deeper = fmt.Sprintf("[%d] ", e.Depth)
			}
			d.printf("%16v %7d %3d  %*s%s%s\n", e.Time, e.TID, e.CPU, 2*min(e.Depth, maxIndent), "", deeper, printable.Escape(e.Name))
		}
	})
}

func (d *dump) perfetto() error {
	format, err := report.NewFormat("perfetto")
	if err != nil {
		return err
	}
	writer := report.NewWriter(d.out, format)
	for _, s := range d.Samples {
		writer.Write(eventAt(s.Stamp, report.Kernel, s.Name))
	}
	last := map[ptrace.TID]clock.Time{}
	err = d.eachCall(func(e *report.Event) {
		// Many calls fall between two timing packets, and a slice needs a length to be seen.
		e.Time = max(e.Time, last[e.TID]+1)
		last[e.TID] = e.Time
		writer.Write(e)
	})
	if err != nil {
		return err
	}
	return writer.Close()
}
