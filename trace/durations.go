package trace

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/decode/unwind"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/report"
)

// Calls that never return are forgotten when there are so many: at one place on a stack, and in all.
const maxNestedCalls, maxOpenCalls = 4096, 1 << 18

// callTimer joins the two ends of each call into one event, and passes it on if it has taken long enough.
type callTimer struct {
	least time.Duration
	// asked has the user's request for each of the probes that stand in for it.
	asked map[*report.Request]*report.Request
	open  map[callKey][]*report.Event
	count int
}

type callKey struct {
	request  *report.Request
	pid      ptrace.TID
	frame    arch.Addr
	function string
}

func newCallTimer(least time.Duration) *callTimer {
	return &callTimer{least: least, asked: map[*report.Request]*report.Request{}, open: map[callKey][]*report.Event{}}
}

// timeCalls replaces each function's probe by one at its entry and one at its return.
func (t *callTimer) timeCalls(probes []*probe, requests []*report.Request) (timed []*probe, err error) {
	if !slices.ContainsFunc(requests, func(r *report.Request) bool { return r.Kind != report.Watch }) {
		return nil, errors.New("--slower-than needs calls to time: give -b FUNC, -k syscalls or --graph FUNC")
	}
	for _, pr := range probes {
		if pr.Kind == report.Watch {
			timed = append(timed, pr)
			continue
		}
		if pr.starred != nil {
			pr.takeStarAsWildcard()
		}
		if pr.function == "" || pr.exact {
			return nil, fmt.Errorf("%v: --slower-than times calls, so the location must be a function", pr)
		}
		timed = append(timed, t.end(pr, false), t.end(pr, true))
	}
	return timed, nil
}

// end makes the probe of one end. Arguments are evaluated at the entry, unless the user has asked for the return.
func (t *callTimer) end(pr *probe, atReturn bool) *probe {
	isOthers := func(text string) bool { return atReturn != (pr.atReturn || strings.Contains(text, "$retval")) }
	request := *pr.Request
	request.Values, request.Stack = slices.DeleteFunc(slices.Clone(request.Values), isOthers), request.Stack && !atReturn
	if isOthers(request.Condition) {
		request.Condition = ""
	}
	t.asked[&request] = pr.Request
	end := &probe{Request: &request, location: pr.location, times: pr.Request}
	end.atReturn = atReturn
	return end
}

// goroutineRegisters hold Go's g, by DWARF's numbers. A goroutine's stack moves, but its calls nest.
var goroutineRegisters = map[elf.Machine]int{elf.EM_X86_64: 14, elf.EM_AARCH64: 28, elf.EM_ARM: 10}

// markCall gives a hit the stack pointer that its call returns with, which no switch of stacks or threads changes.
func (s *site) markCall(e *report.Event, thread expr.Thread) {
	regs := thread.Registers()
	e.Kind, e.Name, e.Request, e.Phase = report.Breakpoint, s.name, s.probe.Request, report.Enter
	if s.probe.atReturn {
		e.Phase = report.Exit
	}
	switch g, known := goroutineRegisters[s.image.ABI.Machine]; {
	case known && s.scope.IsGo():
		e.Call = arch.Addr(*regs.ByDWARF()[g])
	case s.viaCaller:
		e.Call = regs.SP()
	case s.frame != nil:
		cfa, _ := s.frame.CFA(new(unwind.Innermost(regs, thread))) // 0 matches no return
		e.Call = arch.Addr(cfa)
	default:
		_, e.Call, _ = hostarch.Of(regs).ReturnAddress(regs, thread) // only the address needs memory
	}
}

// passes reports whether an event is to be shown. It rewrites the end of a call as the whole of it.
func (t *callTimer) passes(e *report.Event) bool {
	switch {
	case e.Kind == report.Lost:
		t.forget() // an older call's entry must not be taken for one that was lost
	case e.Kind == report.Breakpoint:
		key := callKey{t.asked[e.Request], e.PID, e.Call, strings.TrimSuffix(e.Name, returnSuffix)}
		return t.pair(key, e, e.Phase == report.Enter)
	case e.Phase != "":
		isLong := e.Phase == report.Exit && e.Duration >= t.least
		e.Phase = ""
		return isLong
	case strings.Contains(e.Name, "syscalls:sys_e"):
		key := callKey{pid: e.TID, function: strings.Replace(e.Name, ":sys_exit", ":sys_enter", 1)}
		return t.pair(key, e, key.function == e.Name)
	case e.Duration != 0:
		return e.Duration >= t.least
	}
	return true
}

func (t *callTimer) forget() {
	clear(t.open)
	t.count = 0
}

func (t *callTimer) pair(key callKey, e *report.Event, isEntry bool) bool {
	calls := t.open[key]
	if isEntry {
		if t.count == maxOpenCalls {
			t.forget()
			calls = nil
		} else if len(calls) == maxNestedCalls {
			calls = calls[1:]
			t.count--
		}
		t.open[key] = append(calls, new(*e))
		t.count++
		return false
	}
	if len(calls) == 0 {
		return false // it began before the trace
	}
	entry := calls[len(calls)-1]
	t.open[key] = calls[:len(calls)-1]
	t.count--
	if len(calls) == 1 {
		delete(t.open, key)
	}
	if e.Kind == report.Breakpoint && (entry.Site == nil || e.Site == nil) {
		return false // its condition was false
	}
	e.Phase, e.Duration = "", time.Duration(e.Time-entry.Time)
	e.Values, e.Fields = append(entry.Values, e.Values...), append(entry.Fields, e.Fields...)
	if e.Kind == report.Breakpoint {
		e.Request, e.Site, e.Backtrace = key.request, entry.Site, entry.Backtrace
	} else if entry.Text != "" {
		e.Text = entry.Text + " " + e.Text
	}
	return e.Duration >= t.least
}

// isSecondEnd picks one of a timed request's probes, so that nothing is said twice.
func (p *probe) isSecondEnd() bool { return p.times != nil && p.atReturn }
