package gdbstub

import (
	"maps"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/tracing"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// tracePackets serves the packets that define, start, stop and upload a trace experiment.
type tracePackets struct {
	*link
	control *runControl
	tracer  *tracer
	threads *selection
	view    *view
	uploads []string // what is left for qTsP or qTsV
}

func (p *tracePackets) register(t *table) {
	t.add("QTinit", hasBreakpoints, bare(p.clearExperiment))
	t.add("QTDP", hasBreakpoints, p.defineTracepoint, "ConditionalTracepoints+", "InstallInTrace+", "tracenz+")
	t.add("QTDPsrc", hasBreakpoints, p.defineSource, "TracepointSource+")
	t.add("QTDV", hasBreakpoints, p.defineVariable, "TraceStateVariables+")
	t.add("QTro", hasBreakpoints, p.defineReadOnly)
	t.add("QTEnable", hasBreakpoints, p.enableTracepoint(true), "EnableDisableTracepoints+")
	t.add("QTDisable", hasBreakpoints, p.enableTracepoint(false))
	t.add("QTBuffer", hasBreakpoints, p.configureBuffer, "QTBuffer:size+")
	t.add("QTDisconnected", hasBreakpoints, storing(parseFlag, &p.tracer.experiment.Disconnected), "DisconnectedTracing+")
	t.add("QTNotes", hasBreakpoints, p.setNotes)
	t.add("QTStart", hasBreakpoints, taking(p.threads.current, p.startTracing))
	t.add("QTStop", hasBreakpoints, bare(p.stopTracing))
	t.add("qTStatus", hasBreakpoints, p.traceStatus)
	t.add("qTP", hasBreakpoints, p.tracepointStatus)
	t.add("qTBuffer", hasBreakpoints, p.readTraceBuffer)
	t.add("qTfP", hasBreakpoints, p.upload(p.tracer.experiment.UploadTracepoints))
	t.add("qTsP", hasBreakpoints, bare(p.uploadMore))
	t.add("qTfV", hasBreakpoints, p.upload(p.tracer.experiment.UploadVariables))
	t.add("qTsV", hasBreakpoints, bare(p.uploadMore))
}

func (p *tracePackets) clearExperiment() error {
	p.view.frame = nil
	p.tracer.experiment.Clear()
	return p.tracer.sync()
}

func (p *tracePackets) defineTracepoint(args *wire.Args) error {
	complete, err := p.tracer.experiment.Define(args.Expect(":"))
	if err != nil || !complete {
		return err
	}
	return p.tracer.sync()
}

func (p *tracePackets) defineSource(args *wire.Args) error {
	p.tracer.experiment.Find(args.Expect(":")).AddSource(args.Expect(":").Rest())
	return args.End()
}

func (p *tracePackets) defineVariable(args *wire.Args) error {
	number, initial := args.Expect(":").Int(), args.Expect(":").Number()
	args.Expect(":").Number() // whether it is built in, which its name says too
	name, err := parseText(args)
	if err == nil {
		p.tracer.experiment.DefineVariable(number, name, int64(initial))
	}
	return err
}

func (p *tracePackets) defineReadOnly(args *wire.Args) error {
	var ranges []arch.Range
	for args.Accept(":") {
		ranges = append(ranges, arch.Range{Start: args.Addr(), End: args.Expect(",").Addr()})
	}
	err := args.End()
	if err == nil {
		p.tracer.experiment.SetReadOnly(ranges)
	}
	return err
}

func (p *tracePackets) enableTracepoint(enable bool) handler {
	return func(args *wire.Args) error {
		tracepoint := p.tracer.experiment.Find(args.Expect(":"))
		if err := args.End(); err != nil {
			return err
		}
		tracepoint.Enabled = enable
		return p.tracer.sync()
	}
}

func (p *tracePackets) configureBuffer(args *wire.Args) error {
	if args.Accept(":circular") {
		return storing(parseFlag, &p.tracer.experiment.Buffer.Circular)(args)
	}
	size := uint64(tracing.DefaultBufferSize)
	if !args.Expect(":size:").Accept("-1") {
		size = args.Number()
	}
	if err := args.End(); err != nil {
		return err
	}
	return p.tracer.experiment.Buffer.Resize(size)
}

func (p *tracePackets) setNotes(args *wire.Args) error {
	notes := map[string]*string{"user": &p.tracer.experiment.User, "notes": &p.tracer.experiment.Notes, "tstop": &p.tracer.experiment.StopNote}
	for args.Expect(":"); args.More(); args.Accept(";") {
		note, text := notes[args.Until(":")], args.Expect(":").Hex()
		if note != nil {
			*note = string(text)
		}
	}
	return args.End()
}

func (p *tracePackets) startTracing(thread Thread) error {
	p.view.frame = nil
	return p.tracer.start(thread.PID, p.view.registerSet(thread.PID), maps.Keys(p.control.stops))
}

func (p *tracePackets) stopTracing() error {
	p.tracer.experiment.Stop(tracing.Requested, "")
	return p.tracer.sync()
}

func (p *tracePackets) traceStatus(args *wire.Args) error {
	p.out.Text(p.tracer.experiment.Status())
	return args.End()
}

func (p *tracePackets) tracepointStatus(args *wire.Args) error {
	hits, bytes := p.tracer.experiment.Find(args.Expect(":")).Usage()
	p.out.Printf("V%x:%x", hits, bytes)
	if args.End() != nil {
		return wire.ErrUnsupported // gdb asks about tracepoints that it has not sent yet
	}
	return nil
}

func (p *tracePackets) readTraceBuffer(args *wire.Args) error {
	offset, size := args.Expect(":").Number(), args.Expect(",").Number()
	data := p.tracer.experiment.Buffer.Bytes()
	data = data[min(offset, uint64(len(data))):]
	if len(data) == 0 {
		p.out.Text("l")
	}
	p.out.Hex(data[:min(size, uint64(len(data)), wire.MaxPacket/2)])
	return args.End()
}

func (p *tracePackets) upload(list func() []string) handler {
	return bare(func() error {
		p.uploads = list()
		return p.uploadMore()
	})
}

func (p *tracePackets) uploadMore() error {
	if len(p.uploads) == 0 {
		p.out.Text("l")
	} else {
		p.out.Prose(p.uploads[0])
		p.uploads = p.uploads[1:]
	}
	return nil
}
