package calls

import (
	"strconv"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/strace"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// Each of these appends a whole line.

// AppendText gives the moment, "|" for standard output or "!" for standard error, and the text.
func (l *Line) AppendText(out []byte) []byte {
	const column = 26
	out = pad(l.Moment.Append(out), len(out)+column)
	out = append(out, "|!"[l.FD-1], ' ')
	return append(append(out, l.Printable()...), '\n')
}

// AppendJSON gives an object.
func (l *Line) AppendJSON(out []byte) []byte {
	o := newObject(out, l.Moment, l.Time, l.PID, l.TID).number("fd", int64(l.FD)).text("text", string(l.Text))
	if l.Missing > 0 {
		o = o.number("missing", int64(l.Missing))
	}
	return o.end()
}

// AppendText gives the thread, the line as strace has it, and the moment.
func (e *Entry) AppendText(out []byte) []byte {
	const column = 6
	out = pad(strconv.AppendInt(out, int64(e.TID), 10), len(out)+column)
	out = append(out, e.Text...)
	if m := e.Match; m != nil {
		out = append(out, " /* "+strace.Quote(m.Text)+" at byte "+strconv.FormatInt(m.Offset, 10)+" */"...)
	}
	return append(e.Moment.Append(append(out, "  <"...)), ">\n"...)
}

// AppendJSON gives an object.
func (e *Entry) AppendJSON(out []byte) []byte {
	o := newObject(out, e.Moment, e.Time, e.PID, e.TID).text("kind", string(e.Kind)).text("name", e.Name)
	if e.Kind == CallEntry {
		o = o.texts("args", e.Args).result(e.Result)
	}
	if e.Match != nil {
		o = o.text("match", string(e.Match.Text)).number("match_offset", e.Match.Offset)
	}
	return o.text("text", e.Text).end()
}

// pad adds spaces up to a length, and at least one.
func pad(out []byte, length int) []byte {
	out = append(out, ' ')
	for len(out) < length {
		out = append(out, ' ')
	}
	return out
}

// object is JSON that lacks its last brace.
type object []byte

func newObject(out []byte, at recorder.Moment, time clock.Time, pid, tid ptrace.TID) object {
	o := object(append(at.Append(append(out, `{"moment":"`...)), '"'))
	return o.number("time_ns", int64(time)).number("pid", int64(pid)).number("tid", int64(tid))
}

func (o object) key(name string) object { return append(append(append(o, `,"`...), name...), `":`...) }

func (o object) number(name string, value int64) object {
	return strconv.AppendInt(o.key(name), value, 10)
}

func (o object) text(name, value string) object { return printable.AppendJSON(o.key(name), value) }

func (o object) texts(name string, values []string) object {
	o = append(o.key(name), '[')
	for i, value := range values {
		if i > 0 {
			o = append(o, ',')
		}
		o = printable.AppendJSON(o, value)
	}
	return append(o, ']')
}

// result is as the C library gives it.
func (o object) result(result *int64) object {
	if result == nil {
		return append(o.key("result"), "null"...)
	}
	if errno := syscalls.Errno(uint64(*result)); errno != 0 {
		return o.number("result", -1).text("error", strace.ErrorName(errno))
	}
	return o.number("result", *result)
}

func (o object) end() []byte { return append(o, "}\n"...) }
