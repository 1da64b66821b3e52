package gdbstub

import (
	"errors"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/gdbstub/internal/tracing"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

var errInTraceFrame = errors.New("a trace frame cannot be changed: leave it with `tfind none`")

// view is what the client is looking at: the current thread, or a trace frame that stands in for the target.
type view struct {
	*link
	threads *selection
	tracer  *tracer
	frame   *tracing.Frame // nil for the target itself
}

func (v *view) register(t *table) {
	t.add("QTFrame", hasBreakpoints, v.selectFrame)
	t.add("qTV", hasBreakpoints, v.variableValue)
	t.offer("qXfer:traceframe-info:read", hasBreakpoints, v.document(v.frameDocument))
}

// viewed is current, except that a trace frame can be looked at after its process has gone.
func (v *view) viewed(args *wire.Args) (Thread, error) {
	if v.frame != nil {
		return Thread{PID: v.tracer.pid}, args.End()
	}
	return v.threads.current(args)
}

// changed is current, for a packet that changes the target.
func (v *view) changed(args *wire.Args) (Thread, error) {
	if v.frame != nil {
		return Thread{}, errInTraceFrame
	}
	return v.threads.current(args)
}

// registerSet returns the registers that this client expects in a g packet.
func (v *view) registerSet(pid ID) []int {
	description := v.target.Description(pid)
	if v.frame != nil {
		description = v.frame.Description()
	}
	if v.client.xml {
		return description.All
	}
	return description.Basic
}

func (v *view) variableValue(args *wire.Args) error {
	number := args.Expect(":").Int()
	value, known := v.tracer.experiment.Variable(number), v.tracer.experiment.HasValue(number)
	if v.frame != nil {
		value, known = v.frame.Variables()[number]
	}
	if known {
		v.out.Text("V").Number(uint64(value))
	} else {
		v.out.Text("U")
	}
	return args.End()
}

// parseFrameSearch returns a test for the frames after the selected one, or nil if a number comes next.
func parseFrameSearch(args *wire.Args) func(*tracing.Frame) bool {
	between := func(inside bool) func(*tracing.Frame) bool {
		low, high := args.Addr(), args.Expect(":").Addr()
		return func(f *tracing.Frame) bool { return (low <= f.PC() && f.PC() <= high) == inside }
	}
	switch {
	case args.Accept("pc:"):
		pc := args.Addr()
		return func(f *tracing.Frame) bool { return f.PC() == pc }
	case args.Accept("tdp:"):
		number := int(int32(args.Number()))
		return func(f *tracing.Frame) bool { return f.Tracepoint == number }
	case args.Accept("range:"):
		return between(true)
	case args.Accept("outside:"):
		return between(false)
	}
	return nil
}

func (v *view) selectFrame(args *wire.Args) error {
	const none = -1
	number := none
	matches := parseFrameSearch(args.Expect(":"))
	switch {
	case matches != nil && v.frame != nil:
		number = v.frame.Number + 1
	case matches != nil:
		number = 0
	case !args.Accept("-1"):
		number = int(int32(args.Number()))
	}
	if err := args.End(); err != nil {
		return err
	}
	if number == none {
		v.frame = nil
		return nil
	}
	frame := v.tracer.experiment.Buffer.Frame(number)
	for matches != nil && frame != nil && !matches(frame) {
		frame = v.tracer.experiment.Buffer.Frame(frame.Number + 1)
	}
	if frame == nil {
		v.out.Text("F-1")
		return nil
	}
	v.frame = frame
	v.out.Printf("F%xT%x", frame.Number, frame.Tracepoint)
	return nil
}

func (v *view) frameDocument(string) ([]byte, error) {
	if v.frame == nil {
		return nil, errors.New("no trace frame is selected")
	}
	var m markup
	m.add("<traceframe-info>")
	for start, data := range v.frame.Memory() {
		m.add(`<memory start="%#x" length="%#x"/>`, start, len(data))
	}
	for _, number := range slices.Sorted(maps.Keys(v.frame.Variables())) {
		m.add(`<tvar id="%d"/>`, number)
	}
	m.add("</traceframe-info>")
	return m.Bytes(), nil
}
