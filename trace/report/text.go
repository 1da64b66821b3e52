package report

import (
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
)

// The widths of the columns.
const secondsWidth, tidWidth, cpuWidth, sourceWidth = 6, 8, 4, 8

const eventColumn = secondsWidth + len(".123456789") + tidWidth + cpuWidth + len("  ") + sourceWidth

type textFormat struct {
	started bool
	entry   *Event // held back in case its exit comes next
	calls   openCalls
	// lead is how the last hit's line began. The hits of a recording share their times.
	lead   []byte
	leadOf hitLead
}

type hitLead struct {
	time   clock.Time
	tid    ptrace.TID
	cpu    int
	engine string
}

func (f *textFormat) Append(out []byte, e *Event) []byte {
	if e.Phase == Exit && f.entry != nil && f.entry.TID == e.TID && f.entry.Depth == e.Depth {
		out = fmt.Appendf(appendLead(out, f.entry), "%s();  %v\n", printable.Escape(e.Name), e.Duration)
		f.entry = nil
		return out
	}
	out = f.releaseEntry(out)
	if e.Kind == Print {
		return appendPrinted(out, e)
	}
	if !f.started {
		f.started = true
		out = fmt.Appendf(out, "#%*s%*s%*s  %-*sEVENT\n", secondsWidth+9, "SECONDS", tidWidth, "TID", cpuWidth, "CPU", sourceWidth, "SOURCE")
	}
	if e.Phase == Enter {
		f.entry = e
		return out
	}
	held := false
	if e.Syscall != nil {
		out, held = f.calls.take(out, e)
	}
	if held {
		return out
	}
	if e.Site == nil {
		return AppendText(out, e)
	}
	if lead := (hitLead{e.Time, e.TID, e.CPU, e.Site.Engine}); lead != f.leadOf || f.lead == nil {
		f.lead, f.leadOf = appendLead(f.lead[:0], e), lead
	}
	return appendAfterLead(append(out, f.lead...), e)
}

func appendPrinted(out []byte, e *Event) []byte {
	for line := range strings.SplitSeq(e.Text, "\n") {
		out = append(append(out, printable.Escape(strings.ReplaceAll(line, "\t", "    "))...), '\n')
	}
	return out
}

func (f *textFormat) Pause(out []byte) []byte {
	return f.calls.release(f.releaseEntry(out), clock.Now().Add(-patience))
}

func (f *textFormat) releaseEntry(out []byte) []byte {
	if f.entry != nil {
		out, f.entry = AppendText(out, f.entry), nil
	}
	return out
}

func (f *textFormat) End(out []byte) []byte {
	return f.calls.release(f.releaseEntry(out), math.MaxInt64)
}

func appendSpaces(out []byte, n int) []byte {
	for range n {
		out = append(out, ' ')
	}
	return out
}

func appendPadded(out []byte, n int64, width int) []byte {
	var room [20]byte
	digits := strconv.AppendInt(room[:0], n, 10)
	return append(appendSpaces(out, width-len(digits)), digits...)
}

// appendLead indents what the kernel does under the hits that come before it.
func appendLead(out []byte, e *Event) []byte {
	out = appendPadded(out, int64(e.Time)/1e9, secondsWidth)
	point := len(out)
	out = strconv.AppendInt(out, 1e9+int64(e.Time)%1e9, 10)
	out[point] = '.'
	out = appendPadded(appendPadded(out, int64(e.TID), tidWidth), int64(e.CPU), cpuWidth)
	source, depth := string(e.Kind), e.Depth
	if e.Site != nil {
		source = e.Site.Engine
	} else if e.Kind == Kernel {
		depth++
	}
	return appendSpaces(append(append(out, "  "...), source...), sourceWidth-len(source)+2*depth)
}

// AppendText appends an event's line, and one for each frame of its stack.
func AppendText(out []byte, e *Event) []byte { return appendAfterLead(appendLead(out, e), e) }

func appendAfterLead(out []byte, e *Event) []byte {
	switch {
	case e.Kind == Lost:
		out = fmt.Appendf(out, "%d %s lost", e.Count, e.Name)
	case e.Syscall != nil:
		out = append(out, SyscallText(e.Syscall)...)
	case e.Phase == Enter:
		out = append(append(out, printable.Escape(e.Name)...), "() {"...)
	case e.Phase == Exit:
		out = fmt.Appendf(out, "} %s  %v", printable.Escape(e.Name), e.Duration)
	case e.Kind == Watch:
		out = append(append(out, "watch "...), printable.Escape(e.Name)...)
	default:
		out = append(out, printable.Escape(e.Name)...)
	}
	if e.Site != nil && e.Site.Instruction != "" {
		out = append(appendSpaces(out, max(2, 12-len(e.Name))), printable.Escape(e.Site.Instruction)...)
	}
	if e.Text != "" {
		out = append(append(out, "  "...), printable.Escape(e.Text)...)
	} else if len(e.Fields)+len(e.Values) > 0 && e.Syscall == nil {
		out = appendTextFields(appendTextFields(append(out, "  "...), e.Fields, " "), e.Values, " ")
	}
	if e.Phase == "" && e.Duration != 0 {
		out = append(append(out, "  "...), e.Duration.String()...)
	}
	if e.Kind == Watch {
		out = appendFrame(append(out, "  in "...), &e.Site.Frame)
	} else if e.Site != nil {
		out = appendLine(out, "  at ", &e.Site.Frame)
	}
	if e.Moment.Part != 0 {
		out = append(e.Moment.Append(append(out, "  ["...)), ']')
	}
	for i := range e.Stack {
		out = appendFrame(fmt.Appendf(out, "\n%*s#%-2d ", eventColumn+4, "", i), &e.Stack[i])
		if e.Stack[i].Guessed {
			out = append(out, " (guessed)"...)
		} else if e.Stack[i].Kernel {
			out = append(out, " (kernel)"...)
		}
	}
	if e.StackCut {
		out = fmt.Appendf(out, "\n%*s(the rest of the stack is unknown)", eventColumn+4, "")
	}
	return append(out, '\n')
}

func appendFrame(out []byte, f *symbols.Frame) []byte {
	return appendLine(append(out, printable.Escape(FunctionName(f))...), " at ", f)
}

// FunctionName returns the name of a frame's function, or else its file and offset, or else its address.
func FunctionName(f *symbols.Frame) string {
	switch {
	case f.Function != "":
		return f.Function
	case f.Object != "":
		return path.Base(f.Object) + "+" + f.Offset.String()
	}
	return f.PC.String()
}

func appendLine(out []byte, before string, f *symbols.Frame) []byte {
	if f.File == "" {
		return out
	}
	out = append(append(out, before...), printable.Escape(path.Base(f.File))...)
	return strconv.AppendInt(append(out, ':'), int64(f.Line), 10)
}

func appendTextFields(out []byte, fields []expr.Field, separator string) []byte {
	for i, field := range fields {
		if i > 0 {
			out = append(out, separator...)
		}
		out = appendTextValue(append(append(out, printable.Escape(field.Name)...), '='), field.Value)
	}
	return out
}

func appendTextValue(out []byte, value any) []byte {
	switch v := value.(type) {
	case int64:
		return strconv.AppendInt(out, v, 10)
	case uint64:
		return strconv.AppendUint(out, v, 10)
	case arch.Addr:
		return strconv.AppendUint(append(out, "0x"...), uint64(v), 16)
	case string:
		return strconv.AppendQuote(out, v)
	case expr.Word:
		return append(out, printable.Escape(string(v))...)
	case []expr.Field:
		return append(appendTextFields(append(out, '{'), v, ", "), '}')
	case []any:
		out = append(out, '[')
		for i, element := range v {
			if i > 0 {
				out = append(out, ", "...)
			}
			out = appendTextValue(out, element)
		}
		return append(out, ']')
	}
	return fmt.Append(out, value)
}
