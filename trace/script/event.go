package script

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/trace/report"
)

// event is what a handler gets. Its attributes are made only when they are used.
type event struct {
	*report.Event
	plain
}

var eventAttributes = map[string]func(*report.Event) any{
	"time_ns":     func(e *report.Event) any { return int64(e.Time) },
	"pid":         func(e *report.Event) any { return int64(e.PID) },
	"tid":         func(e *report.Event) any { return int64(e.TID) },
	"cpu":         func(e *report.Event) any { return int64(e.CPU) },
	"kind":        func(e *report.Event) any { return string(e.Kind) },
	"name":        func(e *report.Event) any { return e.Name },
	"values":      func(e *report.Event) any { return e.Values },
	"fields":      func(e *report.Event) any { return e.Fields },
	"stack":       func(e *report.Event) any { return e.Stack },
	"phase":       func(e *report.Event) any { return string(e.Phase) },
	"depth":       func(e *report.Event) any { return int64(e.Depth) },
	"duration_ns": func(e *report.Event) any { return int64(e.Duration) },
	"site":        func(e *report.Event) any { return e.Site },
	"syscall":     syscallOf,
	"moment":      momentOf,
}

func momentOf(e *report.Event) any {
	if e.Moment.Part == 0 {
		return nil
	}
	return e.Moment.String()
}

func syscallOf(e *report.Event) any {
	if e.Syscall == nil {
		return nil
	}
	return report.SyscallText(e.Syscall)
}

// folded joins the functions of any list of frames.
func folded(unpack unpacker) (starlark.Value, error) {
	var stack *starlark.List
	if err := unpack("stack", &stack); err != nil {
		return nil, err
	}
	var frames []symbols.Frame
	for element := range stack.Elements() {
		frame, ok := element.(*starlarkstruct.Struct)
		if !ok || frame.Constructor() != frameConstructor {
			return nil, fmt.Errorf("folded: a stack holds frames, not values of type %s", element.Type())
		}
		function, _ := frame.Attr("function") // a frame has both
		inKernel, _ := frame.Attr("kernel")
		name, _ := starlark.AsString(function)
		frames = append(frames, symbols.Frame{Place: symbols.Place{Function: name}, Kernel: inKernel == starlark.True})
	}
	return starlark.String(report.Fold(frames)), nil
}

const frameConstructor = starlark.String("frame")

func (e event) Attr(name string) (starlark.Value, error) {
	if get := eventAttributes[name]; get != nil {
		return convert(get(e.Event)), nil
	}
	return nil, nil
}

func (e event) AttrNames() []string { return slices.Sorted(maps.Keys(eventAttributes)) }
func (e event) Type() string        { return "event" }
func (e event) String() string {
	line := report.AppendText(nil, e.Event)
	return string(line[:len(line)-1])
}

// plain is the rest of starlark.Value, for values that are true and cannot be keys.
type plain struct{}

func (plain) Freeze()               {}
func (plain) Truth() starlark.Bool  { return true }
func (plain) Hash() (uint32, error) { return 0, errors.New("unhashable") }

func convert(value any) starlark.Value {
	switch v := value.(type) {
	case int64:
		return starlark.MakeInt64(v)
	case uint64:
		return starlark.MakeUint64(v)
	case arch.Addr:
		return starlark.MakeUint64(uint64(v))
	case float64:
		return starlark.Float(v)
	case bool:
		return starlark.Bool(v)
	case string:
		return starlark.String(v)
	case expr.Word:
		return starlark.String(v)
	case []any:
		return list(v)
	case []symbols.Frame:
		return list(v)
	case []expr.Field:
		dict := starlark.NewDict(len(v))
		for _, field := range v {
			_ = dict.SetKey(starlark.String(field.Name), convert(field.Value)) // a string is hashable
		}
		return dict
	case symbols.Frame:
		return starlarkstruct.FromStringDict(frameConstructor, starlark.StringDict{
			"function": convert(report.FunctionName(&v)), "file": convert(v.File), "line": starlark.MakeInt(v.Line), "pc": convert(v.PC),
			"guessed": starlark.Bool(v.Guessed), "kernel": starlark.Bool(v.Kernel),
		})
	case *report.Site:
		if v != nil {
			return convert(v.Frame)
		}
	}
	return starlark.None
}

func list[T any](items []T) *starlark.List {
	values := make([]starlark.Value, len(items))
	for i, item := range items {
		values[i] = convert(item)
	}
	return starlark.NewList(values)
}
