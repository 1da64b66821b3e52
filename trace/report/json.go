package report

import (
	"fmt"
	"math"
	"strconv"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/printable"
)

// object is a JSON object being appended to. encoding/json is several times too slow, sorts
// keys, and lets through the control characters above 0x7e.
type object []byte

func (o object) next() object {
	if o[len(o)-1] != '{' {
		return append(o, ',')
	}
	return o
}

// key takes a name of ours, which needs no escapes.
func (o object) key(name string) object {
	return append(append(append(o.next(), '"'), name...), '"', ':')
}

func (o object) number(name string, n int64) object { return strconv.AppendInt(o.key(name), n, 10) }
func (o object) value(name string, v any) object    { return appendJSONValue(o.key(name), v) }
func (o object) text(name, text string) object      { return printable.AppendJSON(o.key(name), text) }

func (o object) optional(name, text string) object {
	if text == "" {
		return o
	}
	return o.text(name, text)
}

func (o object) frame(f *symbols.Frame) object {
	o = o.text("function", FunctionName(f))
	o = strconv.AppendUint(o.key("pc"), uint64(f.PC), 10)
	if f.File != "" {
		o = o.text("file", f.File).number("line", int64(f.Line))
	}
	if f.Object != "" {
		o = o.text("object", f.Object).value("offset", f.Offset)
	}
	if f.Kernel {
		o = o.value("kernel", true)
	}
	if f.Guessed {
		o = o.value("guessed", true)
	}
	if f.Inlined {
		o = o.value("inlined", true)
	}
	return o
}

// details appends what only some events have.
func (o object) details(e *Event) object {
	if e.Moment.Part != 0 {
		o = append(e.Moment.Append(append(o.key("moment"), '"')), '"')
	}
	if e.Site != nil {
		o = o.text("engine", e.Site.Engine).frame(&e.Site.Frame).optional("instruction", e.Site.Instruction)
	}
	if len(e.Values) > 0 {
		o = appendJSONFields(o.key("values"), e.Values)
	}
	if e.Fields != nil {
		o = appendJSONFields(o.key("fields"), e.Fields)
	}
	if e.Syscall != nil && isLastOf(e.Syscall) {
		o = o.text("syscall", SyscallText(e.Syscall))
	}
	if e.Kind == Lost {
		o = o.number("count", int64(e.Count))
	}
	if len(e.Stack) > 0 {
		o = append(o.key("stack"), '[')
		for i := range e.Stack {
			o = append(append(o, '{').frame(&e.Stack[i]), "},"...)
		}
		o[len(o)-1] = ']'
	}
	if e.StackCut {
		o = o.value("stack_truncated", true)
	}
	return o.optional("text", e.Text)
}

type jsonFormat struct{}

func (jsonFormat) Append(out []byte, e *Event) []byte {
	o := object(append(out, '{')).number("time_ns", int64(e.Time)).number("pid", int64(e.PID)).number("tid", int64(e.TID))
	o = o.number("cpu", int64(e.CPU)).text("kind", string(e.Kind)).text("name", e.Name)
	if e.Phase != "" {
		o = o.text("phase", string(e.Phase)).number("depth", int64(e.Depth))
	}
	if e.Phase == Exit || e.Duration != 0 {
		o = o.number("duration_ns", int64(e.Duration))
	}
	return append(o.details(e), "}\n"...)
}

func (jsonFormat) Pause(out []byte) []byte { return out }
func (jsonFormat) End(out []byte) []byte   { return out }

func appendJSONFields(out []byte, fields []expr.Field) []byte {
	o := object(append(out, '{'))
	for _, field := range fields {
		o = appendJSONValue(append(printable.AppendJSON(o.next(), field.Name), ':'), field.Value)
	}
	return append(o, '}')
}

func appendJSONValue(out []byte, value any) []byte {
	switch v := value.(type) {
	case arch.Addr:
		return strconv.AppendUint(out, uint64(v), 10)
	case string:
		return printable.AppendJSON(out, v)
	case expr.Word:
		return printable.AppendJSON(out, string(v))
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return printable.AppendJSON(out, fmt.Sprint(v))
		}
	case []expr.Field:
		return appendJSONFields(out, v)
	case []any:
		out = append(out, '[')
		for i, element := range v {
			if i > 0 {
				out = append(out, ',')
			}
			out = appendJSONValue(out, element)
		}
		return append(out, ']')
	}
	return appendTextValue(out, value)
}
