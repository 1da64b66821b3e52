package kernel

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/trace/report"
)

// KprobePrefix marks a request for the calls of a kernel function, with their arguments.
const KprobePrefix = "kprobe:"

// addKprobes takes "kprobe:FUNC [if FILTER]". The function tracer serves a wildcard, and a kernel that has no kprobes.
func (p *plan) addKprobes(fs *ftrace.FS, request *report.Request) error {
	function, filter := splitRequest(strings.TrimPrefix(request.What, KprobePrefix))
	if strings.ContainsAny(function, "*?[") && filter == "" {
		return p.addFunctions(fs, ftrace.Function, request)
	}
	const arguments = 4 // which every architecture has in registers
	probe, err := fs.NewKprobe(function, arguments)
	if errors.Is(err, errors.ErrUnsupported) && filter == "" {
		if instead := p.addFunctions(fs, ftrace.Function, request); instead != nil {
			return fmt.Errorf("%w\nThe function tracer cannot stand in: %w", err, instead)
		}
		return nil
	} else if err != nil {
		return err
	}
	p.kprobes = append(p.kprobes, probe)
	format, err := fs.Format(probe.Event())
	if err == nil {
		p.tracepoints = append(p.tracepoints, Tracepoint{Format: format, Filter: filter, Request: request})
	}
	return err
}

func (p *plan) closeKprobes() (err error) {
	for _, probe := range p.kprobes {
		err = errors.Join(err, probe.Close())
	}
	return err
}

// List names the events or the functions that a request stands for.
func List(fs *ftrace.FS, request *report.Request) ([]string, error) {
	wanted, _ := splitRequest(request.What)
	name := pattern(&report.Request{What: wanted})
	var names []string
	if name == wanted && !request.Graph {
		available, err := fs.Events()
		if err != nil {
			return nil, err
		}
		names = eventsNamed(wanted, available)
	} else {
		functions, err := fs.Functions()
		if err != nil {
			return nil, ftrace.Refusal(err)
		}
		for _, function := range functions {
			if matches(name, function) {
				names = append(names, strings.TrimSuffix(wanted, name)+function)
			}
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("the kernel has nothing that matches %q", wanted)
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

// nameKprobe hides the private system that a kprobe's event is in, and the address that is the same each time.
func nameKprobe(e *report.Event) {
	if e.Request != nil && strings.HasPrefix(e.Request.What, KprobePrefix) {
		e.Name, _ = splitRequest(e.Request.What)
		e.Fields, e.Text = e.Fields[1:], ""
		for i := range e.Fields {
			if bits, ok := e.Fields[i].Value.(uint64); ok && bits >= 1<<31 {
				e.Fields[i].Value = arch.Addr(bits)
			}
		}
	}
}
