package kernel

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/debuginfo/suggest"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/trace/report"
)

// Tracepoint is a trace event that has been asked for.
type Tracepoint struct {
	Format  *ftrace.Format
	Filter  string
	Request *report.Request
}

// functionPrefix marks a request for the function tracer.
const functionPrefix = "function:"

// plan is what the requests come to.
type plan struct {
	tracepoints []Tracepoint
	patterns    map[ftrace.Tracer][]*report.Request
	// functions are all that the tracers can trace, if any is wanted.
	functions []string
	kprobes   []*ftrace.Probe
	// compat are the system calls of 32-bit programs for which the kernel has no like event.
	compat []Tracepoint
}

func pattern(request *report.Request) string {
	return strings.TrimPrefix(strings.TrimPrefix(request.What, KprobePrefix), functionPrefix)
}

func matches(pattern, name string) bool {
	ok, _ := path.Match(pattern, name)
	return ok
}

func makePlan(fs *ftrace.FS, requests []*report.Request) (*plan, error) {
	p := &plan{patterns: map[ftrace.Tracer][]*report.Request{}}
	available, err := fs.Events()
	if err != nil {
		return nil, err
	}
	for _, request := range requests {
		switch {
		case strings.HasPrefix(request.What, KprobePrefix):
			err = p.addKprobes(fs, request)
		case request.Graph:
			err = p.addFunctions(fs, ftrace.Graph, request)
		case strings.HasPrefix(request.What, functionPrefix):
			err = p.addFunctions(fs, ftrace.Function, request)
		default:
			err = p.addEvents(fs, available, request)
		}
		if err != nil {
			return nil, errors.Join(err, p.closeKprobes())
		}
	}
	return p, nil
}

func (p *plan) addFunctions(fs *ftrace.FS, tracer ftrace.Tracer, request *report.Request) error {
	if err := fs.Offers(tracer); err != nil {
		return fmt.Errorf("%w; trace events, such as -k 'syscalls:*', do not need it", err)
	}
	if p.functions == nil {
		var err error
		p.functions, err = fs.Functions()
		if err != nil {
			return ftrace.Refusal(err)
		}
	}
	wanted := pattern(request)
	if !slices.ContainsFunc(p.functions, func(name string) bool { return matches(wanted, name) }) {
		return fmt.Errorf("the kernel has no traceable function %q%s", wanted, suggest.Hint(wanted, slices.Values(p.functions)))
	}
	p.patterns[tracer] = append(p.patterns[tracer], request)
	return nil
}

// splitRequest takes "[SYSTEM:]NAME [if FILTER]".
func splitRequest(what string) (wanted, filter string) {
	wanted, filter, _ = strings.Cut(strings.TrimSpace(what), " ")
	return strings.Replace(wanted, "/", ":", 1), strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(filter), "if "))
}

// eventsNamed allows wildcards in SYSTEM and NAME. A system's name alone stands for all its
// events, and syscalls:CALL for both of a system call's.
func eventsNamed(wanted string, available []string) (events []string) {
	for _, form := range []string{wanted, "*:" + wanted, wanted + ":*"} {
		events = slices.DeleteFunc(slices.Clone(available), func(e string) bool { return !matches(form, e) })
		if len(events) > 0 {
			return events
		}
	}
	call, isCall := strings.CutPrefix(wanted, syscallSystem)
	return slices.DeleteFunc(slices.Clone(available), func(e string) bool {
		name := eventName(call)
		return !isCall || !matches(EntryPrefix+name, e) && !matches(ExitPrefix+name, e)
	})
}

// tracepoint returns nil for one that has not been asked for.
func (p *plan) tracepoint(name string) *Tracepoint {
	for _, list := range [][]Tracepoint{p.tracepoints, p.compat} {
		if i := slices.IndexFunc(list, func(t Tracepoint) bool { return t.Format.Name == name }); i >= 0 {
			return &list[i]
		}
	}
	return nil
}

func (p *plan) addEvents(fs *ftrace.FS, available []string, request *report.Request) error {
	wanted, filter := splitRequest(request.What)
	events := eventsNamed(wanted, available)
	if len(events) == 0 {
		return fmt.Errorf("the kernel has no event %q%s", wanted, suggest.Hint(wanted[strings.IndexByte(wanted, ':')+1:], slices.Values(available)))
	}
	for _, event := range events {
		if i := slices.IndexFunc(p.tracepoints, func(t Tracepoint) bool { return t.Format.Name == event }); i >= 0 {
			if earlier := &p.tracepoints[i]; earlier.Filter == "" || filter == "" {
				earlier.Filter = ""
			} else {
				earlier.Filter = "(" + earlier.Filter + ") || (" + filter + ")"
			}
			continue
		}
		format, err := fs.Format(event)
		if err != nil {
			return err
		}
		p.tracepoints = append(p.tracepoints, Tracepoint{format, filter, request})
	}
	return nil
}

// onlySystemCalls reports whether nothing that was asked for can happen while a trap is handled.
func (p *plan) onlySystemCalls() bool {
	return len(p.patterns) == 0 && !slices.ContainsFunc(p.tracepoints, func(t Tracepoint) bool { return !isSystemCall(t.Format.Name) })
}

func isSystemCall(event string) bool {
	return strings.HasPrefix(event, "syscalls:") || strings.HasPrefix(event, "raw_syscalls:")
}

// SplitList splits a list of events at the commas that are outside a filter's quotes.
func SplitList(list string) []string {
	quoted := false
	return strings.FieldsFunc(list, func(r rune) bool {
		quoted = quoted != (r == '"')
		return r == ',' && !quoted
	})
}
