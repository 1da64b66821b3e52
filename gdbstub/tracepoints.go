package gdbstub

import (
	"errors"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/tracing"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

func (s *session) clearExperiment(args *wire.Args) error {
	if err := args.End(); err != nil {
		return err
	}
	s.frame = nil
	s.experiment.Clear()
	return s.syncTracepoints()
}

func (s *session) defineTracepoint(args *wire.Args) error {
	complete, err := s.experiment.Define(args.Expect(":"))
	if err != nil || !complete {
		return err
	}
	return s.syncTracepoints()
}

func (s *session) defineSource(args *wire.Args) error {
	s.experiment.Find(args.Expect(":")).AddSource(args.Expect(":").Rest())
	return args.End()
}

func (s *session) defineVariable(args *wire.Args) error {
	number, initial := args.Expect(":").Int(), args.Expect(":").Number()
	args.Expect(":").Number() // whether it is built in, which its name says too
	name, err := parseText(args)
	if err == nil {
		s.experiment.DefineVariable(number, name, int64(initial))
	}
	return err
}

func (s *session) defineReadOnly(args *wire.Args) error {
	var ranges []arch.Range
	for args.Accept(":") {
		ranges = append(ranges, arch.Range{Start: args.Addr(), End: args.Expect(",").Addr()})
	}
	err := args.End()
	if err == nil {
		s.experiment.SetReadOnly(ranges)
	}
	return err
}

func enableTracepoint(enable bool) func(*session, *wire.Args) error {
	return func(s *session, args *wire.Args) error {
		tracepoint := s.experiment.Find(args.Expect(":"))
		if err := args.End(); err != nil {
			return err
		}
		tracepoint.Enabled = enable
		return s.syncTracepoints()
	}
}

func (s *session) configureBuffer(args *wire.Args) error {
	if args.Accept(":circular") {
		return parseFlag(args, &s.experiment.Buffer.Circular)
	}
	size := uint64(tracing.DefaultBufferSize)
	if !args.Expect(":size:").Accept("-1") {
		size = args.Number()
	}
	if err := args.End(); err != nil {
		return err
	}
	return s.experiment.Buffer.Resize(size)
}

func (s *session) setDisconnected(args *wire.Args) error {
	return parseFlag(args, &s.experiment.Disconnected)
}

func (s *session) setNotes(args *wire.Args) error {
	notes := map[string]*string{"user": &s.experiment.User, "notes": &s.experiment.Notes, "tstop": &s.experiment.StopNote}
	for args.Expect(":"); args.More(); args.Accept(";") {
		note, text := notes[args.Until(":")], args.Expect(":").Hex()
		if note != nil {
			*note = string(text)
		}
	}
	return args.End()
}

func (s *session) startTracing(args *wire.Args) error {
	thread, err := s.current(args)
	if err != nil {
		return err
	}
	s.traced, s.frame = thread.PID, nil
	s.experiment.Start(s.target.Description(thread.PID), s.registerSet(thread.PID))
	if err := s.syncTracepoints(); err != nil {
		s.experiment.Stop(tracing.Failed, err.Error())
		return errors.Join(err, s.syncTracepoints())
	}
	// A thread that stands at a tracepoint got there before the run began.
	clear(s.collected)
	for thread := range s.stops {
		if pc, traced := s.tracepointAt(thread); traced {
			s.collected[thread] = pc
		}
	}
	return nil
}

func (s *session) stopTracing(args *wire.Args) error {
	if err := args.End(); err != nil {
		return err
	}
	s.experiment.Stop(tracing.Requested, "")
	return s.syncTracepoints()
}

func (s *session) traceStatus(args *wire.Args) error {
	s.out.Text(s.experiment.Status())
	return args.End()
}

func (s *session) tracepointStatus(args *wire.Args) error {
	hits, bytes := s.experiment.Find(args.Expect(":")).Usage()
	s.out.Printf("V%x:%x", hits, bytes)
	if args.End() != nil {
		return errUnsupported // gdb asks about tracepoints that it has not sent yet
	}
	return nil
}

func (s *session) variableValue(args *wire.Args) error {
	number := args.Expect(":").Int()
	value, known := s.experiment.Variable(number), s.experiment.HasValue(number)
	if s.frame != nil {
		value, known = s.frame.Variables()[number]
	}
	if known {
		s.out.Text("V").Number(uint64(value))
	} else {
		s.out.Text("U")
	}
	return args.End()
}

func (s *session) readTraceBuffer(args *wire.Args) error {
	offset, size := args.Expect(":").Number(), args.Expect(",").Number()
	data := s.experiment.Buffer.Bytes()
	if data = data[min(offset, uint64(len(data))):]; len(data) == 0 {
		s.out.Text("l")
	}
	s.out.Hex(data[:min(size, uint64(len(data)), wire.MaxPacket/2)])
	return args.End()
}

func (s *session) uploadTracepoints(args *wire.Args) error {
	s.uploads = s.experiment.UploadTracepoints()
	return s.uploadMore(args)
}

func (s *session) uploadVariables(args *wire.Args) error {
	s.uploads = s.experiment.UploadVariables()
	return s.uploadMore(args)
}

func (s *session) uploadMore(args *wire.Args) error {
	if len(s.uploads) == 0 {
		s.out.Text("l")
	} else {
		s.out.Prose(s.uploads[0])
		s.uploads = s.uploads[1:]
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

func (s *session) selectFrame(args *wire.Args) error {
	const none = -1
	number := none
	matches := parseFrameSearch(args.Expect(":"))
	switch {
	case matches != nil && s.frame != nil:
		number = s.frame.Number + 1
	case matches != nil:
		number = 0
	case !args.Accept("-1"):
		number = int(int32(args.Number()))
	}
	if err := args.End(); err != nil {
		return err
	}
	if number == none {
		s.frame = nil
		return nil
	}
	frame := s.experiment.Buffer.Frame(number)
	for matches != nil && frame != nil && !matches(frame) {
		frame = s.experiment.Buffer.Frame(frame.Number + 1)
	}
	if frame == nil {
		s.out.Text("F-1")
		return nil
	}
	s.frame = frame
	s.out.Printf("F%xT%x", frame.Number, frame.Tracepoint)
	return nil
}

func (s *session) frameDocument(string) ([]byte, error) {
	if s.frame == nil {
		return nil, errors.New("no trace frame is selected")
	}
	var m markup
	m.add("<traceframe-info>")
	for start, data := range s.frame.Memory() {
		m.add(`<memory start="%#x" length="%#x"/>`, start, len(data))
	}
	for _, number := range slices.Sorted(maps.Keys(s.frame.Variables())) {
		m.add(`<tvar id="%d"/>`, number)
	}
	m.add("</traceframe-info>")
	return m.Bytes(), nil
}
