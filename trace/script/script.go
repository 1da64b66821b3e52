// Package script runs a user's Starlark handlers over the events of a trace.
package script

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"go.starlark.net/lib/json"
	"go.starlark.net/lib/math"
	"go.starlark.net/starlark"
	"go.starlark.net/syntax"

	"github.com/backstep-dev/backstep/debuginfo/suggest"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/trace/report"
	"github.com/backstep-dev/backstep/trace/script/internal/quiet"
)

func init() { quiet.End() }

// Limits on a script's size, and on the steps of one call, which ends an endless loop in seconds.
const maxBytes, maxSteps = 16 << 20, 200_000_000

// The handlers that a script can define, and the events of each.
const onHit, onKernel, onEnd = "on_hit", "on_kernel", "on_end"

var handlerParameters = map[string]int{onHit: 1, onKernel: 1, onEnd: 0}

// Script is a loaded script. Its globals stay mutable, as the handlers' state.
type Script struct {
	// Requests are what the script's top level asked for.
	Requests []*report.Request

	thread   *starlark.Thread
	globals  starlark.StringDict
	handlers map[*report.Request]starlark.Callable
	timers   []*timer
	printed  []string
}

// Load runs the top level of a script.
func Load(path string) (*Script, error) {
	source, err := read(path)
	if err != nil {
		return nil, err
	}
	s := &Script{handlers: map[*report.Request]starlark.Callable{}}
	s.thread = &starlark.Thread{Print: func(_ *starlark.Thread, text string) { s.printed = append(s.printed, text) }}
	s.thread.SetMaxExecutionSteps(maxSteps)
	builtins := starlark.StringDict{
		"breakpoint": s.requester("breakpoint", report.Request{Kind: report.Breakpoint}),
		"watch":      s.requester("watch", report.Request{Kind: report.Watch}),
		"kernel":     s.requester("kernel", report.Request{Kind: report.Kernel}),
		"graph":      s.requester("graph", report.Request{Kind: report.Kernel, Graph: true}),
		"histogram":  starlark.NewBuiltin("histogram", newHistogram),
		"counter":    starlark.NewBuiltin("counter", newCounter),
		"folded":     builtin("folded", folded),
		"every":      builtin("every", s.every),
		"exit":       builtin("exit", s.exit),
		"json":       json.Module,
		"math":       math.Module,
	}
	options := &syntax.FileOptions{Set: true, While: true, TopLevelControl: true, GlobalReassign: true}
	_, program, err := starlark.SourceProgramOptions(options, path, source, builtins.Has)
	if err != nil {
		return nil, err
	}
	s.globals, err = program.Init(s.thread, builtins)
	if err != nil {
		return nil, located(err)
	}
	return s, s.checkHandlers()
}

func read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("the script: %w", err)
	}
	defer func() { _ = file.Close() }()
	source, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("the script: %w", err)
	case len(source) > maxBytes:
		return nil, fmt.Errorf("the script %s is over the limit of %d MiB", path, maxBytes>>20)
	case bytes.IndexByte(source, 0) >= 0:
		return nil, fmt.Errorf("the script %s is not UTF-8 text; save it as such", path)
	}
	return bytes.ReplaceAll(bytes.TrimPrefix(source, []byte("\ufeff")), []byte("\r\n"), []byte("\n")), nil
}

// checkHandlers refuses a handler that would never be called, or could not be.
func (s *Script) checkHandlers() error {
	for _, name := range s.globals.Keys() {
		if _, isHandler := handlerParameters[name]; isHandler {
			if _, ok := s.globals[name].(starlark.Callable); !ok {
				return fmt.Errorf("the script's %s must be a function, not of type %s", name, s.globals[name].Type())
			}
		}
		function, ok := s.globals[name].(*starlark.Function)
		if !ok || !strings.HasPrefix(name, "on_") || s.isGiven(function) {
			continue
		}
		if count, known := handlerParameters[name]; !known {
			return fmt.Errorf("%v: nothing calls %s: the handlers are on_hit(event), on_kernel(event) and on_end()%s",
				function.Position(), name, suggest.Hint(name, maps.Keys(handlerParameters)))
		} else if function.NumParams() != count {
			return fmt.Errorf("%v: %s must take %d arguments", function.Position(), name, count)
		}
	}
	return nil
}

// isGiven reports whether a function was passed as a handler.
func (s *Script) isGiven(function starlark.Callable) bool {
	return slices.Contains(slices.Collect(maps.Values(s.handlers)), function) ||
		slices.ContainsFunc(s.timers, func(t *timer) bool { return t.handler == function })
}

// ErrExit is Handle's error once the script has called exit. End is still to be called.
var ErrExit = errors.New("the script has ended the trace")

func (s *Script) exit(unpack unpacker) (starlark.Value, error) {
	if s.globals == nil {
		return nil, errors.New("exit can be called only from a handler")
	}
	return nil, cmp.Or(unpack(), ErrExit)
}

// located puts the script's line before an error.
func located(err error) error {
	if failure, ok := errors.AsType[*starlark.EvalError](err); ok {
		for _, frame := range slices.Backward(failure.CallStack) {
			if frame.Pos.Line > 0 {
				return fmt.Errorf("%v: in %s: %s", frame.Pos, frame.Name, printable.Escape(failure.Msg))
			}
		}
	}
	return err
}

func (s *Script) requester(name string, template report.Request) *starlark.Builtin {
	return starlark.NewBuiltin(name, func(_ *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, named []starlark.Tuple) (starlark.Value, error) {
		if s.globals != nil {
			return nil, fmt.Errorf("%s can be called only while the script loads, not from a handler", name)
		}
		request, values := template, &starlark.List{}
		var handler starlark.Callable
		parameters := []any{"what", &request.What, "handler??", &handler, "stack?", &request.Stack}
		if request.Kind != report.Kernel {
			parameters = append(parameters, "values?", &values, "condition?", &request.Condition)
		} else {
			parameters = append(parameters, "kernel_stack?", &request.KernelStack)
		}
		if err := starlark.UnpackArgs(name, args, named, parameters...); err != nil {
			return nil, err
		}
		for value := range values.Elements() {
			text, ok := starlark.AsString(value)
			if !ok {
				return nil, fmt.Errorf("%s: values must be strings, not %s", name, value.Type())
			}
			request.Values = append(request.Values, text)
		}
		s.Requests = append(s.Requests, &request)
		if handler != nil {
			s.handlers[&request] = handler
		}
		return starlark.None, nil
	})
}

// Handle gives an event to its handler. It emits the event if there is none or that returns
// True, and then whatever the script printed.
func (s *Script) Handle(e *report.Event, emit func(*report.Event)) error {
	s.emitPrinted(e, emit) // by the top level
	if err := s.advance(e.Time, emit); err != nil || e.Kind == report.Progress {
		return err
	}
	var handler starlark.Value
	switch own := s.handlers[e.Request]; {
	case own != nil:
		handler = own
	case e.Kind == report.Kernel:
		handler = s.globals[onKernel]
	case e.Kind != report.Lost:
		handler = s.globals[onHit]
	}
	result, err := s.call(handler, event{Event: e})
	if handler == nil || result == starlark.True {
		emit(e)
	}
	s.emitPrinted(e, emit)
	return err
}

// End calls on_end.
func (s *Script) End(emit func(*report.Event)) error {
	_, err := s.call(s.globals[onEnd])
	s.emitPrinted(&report.Event{Time: clock.Now()}, emit)
	if errors.Is(err, ErrExit) {
		return nil
	}
	return err
}

func (s *Script) call(handler starlark.Value, args ...starlark.Value) (starlark.Value, error) {
	if handler == nil {
		return starlark.None, nil
	}
	s.thread.Steps = 0
	result, err := starlark.Call(s.thread, handler, args, nil)
	if errors.Is(err, ErrExit) {
		return nil, ErrExit
	} else if err != nil {
		return nil, located(err)
	}
	return result, nil
}

func (s *Script) emitPrinted(at *report.Event, emit func(*report.Event)) {
	for _, text := range s.printed {
		emit(&report.Event{Time: at.Time, PID: at.PID, TID: at.TID, CPU: at.CPU, Kind: report.Print, Name: "print", Text: text})
	}
	s.printed = s.printed[:0]
}
