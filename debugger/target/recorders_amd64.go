package target

import (
	"errors"
	"fmt"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/pt"
)

// errNoRecorder says why nothing can be recorded on this architecture, if so.
var errNoRecorder error

type translations = full.Library

var (
	_ recorder.History     = (*full.Process)(nil)
	_ inferior.CallHost    = (*full.Process)(nil)
	_ recorder.ControlFlow = (*pt.Process)(nil)
)

func checkPT(options PTOptions) error {
	if _, err := hardwareConfig(options); err != nil {
		return err
	}
	if err := pt.Probe(); err != nil {
		return fmt.Errorf("--record=pt: %w", err)
	}
	return nil
}

// trustPT says why the processor's PT is not to be used unasked. That wraps errors.ErrUnsupported if there is none.
func trustPT() error { return pt.Trusted() }

func hardwareConfig(options PTOptions) (pt.HardwareConfig, error) {
	config := pt.HardwareConfig{Kernel: options.Kernel, Streaming: options.Streaming}
	for _, text := range options.Filters {
		filter, err := pt.ParseFilter(text)
		if err != nil {
			return config, fmt.Errorf("--pt-filter %s: %w", text, err)
		}
		config.Filters = append(config.Filters, filter)
	}
	return config, nil
}

// offerPT adds the abilities that give a history to the client as packets.
func offerPT(abilities *gdbstub.Abilities, r *recording, events kernelEvents) {
	abilities.Monitor = append(abilities.Monitor, gdbstub.MonitorCommand{
		Name: "save-pt", Usage: "FILE", Help: "write the history's control flow as a perf.data with Intel PT",
		Run: forProcess(r.table, ptSaver{r.recorders, events, r.config.Ending}.save),
	}, gdbstub.MonitorCommand{
		Name: "pt-frames", Usage: "checked|assumed", Help: "in a PT history, show only frames that later evidence bears out, or assume that saved registers were left alone",
		Run: forProcess(r.table, monitorPTFrames),
	})
	if r.config.Mode != RecordOff || pt.Probe() == nil {
		abilities.BranchTracer = branchTracer{r}
	}
}

func monitorPTFrames(p *process, args []string) (string, error) {
	traced, ok := p.Engine.(*pt.Process)
	if !ok {
		return "", errors.New("this is for a PT history: see --record=pt and --record=pt-soft")
	}
	switch strings.Join(args, " ") {
	case "checked":
		traced.AssumeFrames(false)
		return "Only frames that later evidence bears out are shown.", nil
	case "assumed":
		traced.AssumeFrames(true)
		return "Saved registers are assumed to come back unchanged. After a stray write, frames and values in the past may be wrong.", nil
	}
	return "", errors.New("say `monitor pt-frames checked` or `monitor pt-frames assumed`")
}

func (r recorders) startFull(p *process) error {
	return r.table.driver.ChangeEngine(p.Process, func(tracer *ptrace.Tracer, handover inferior.Handover) (inferior.Process, error) {
		var earlier func(*full.Process, string)
		if r.config.Mode != RecordPTSoft {
			earlier = func(history *full.Process, ending string) {
				r.table.keepEarlier(p, history, ending, full.IsSystemProgram(p.executable))
			}
		}
		return full.Start(tracer, handover, full.Config{
			History: r.config.History, StopAtExit: r.config.StopAtExit, Chaos: r.config.Chaos, ChaosSeed: r.config.Seed, Paranoid: r.config.Paranoid,
			Notify:   func(text string) { r.table.remark(p.Process, text) },
			Resuming: func() { r.lendTerminal(p) },
			Ended:    func(ended *full.Ended) { p.recording.ended = ended },
			Earlier:  earlier,
			Library:  r.library,
		})
	})
}

// startPT puts a PT history over the engine: the full recorder for packets made in software, or else the native one.
func (r recorders) startPT(p *process) error {
	const threadsShare = 512 // of --history, for each
	engine := p.Engine
	traced, err := pt.Start(engine, pt.Config{
		Bound:    r.config.History,
		Notify:   func(text string) { r.table.remark(p.Process, text) },
		Resuming: func() { r.lendTerminal(p) },
		Open: func() (pt.Source, error) {
			if recorded, ok := engine.(*full.Process); ok {
				return r.openSoftware(recorded), nil
			}
			return r.openHardware(p, r.config.History/threadsShare)
		},
	})
	if err != nil {
		return err
	}
	return r.table.driver.Wrap(p.Process, traced)
}

// openSoftware makes packets from the end of a full history: by default, about 250 million instructions.
func (r recorders) openSoftware(recorded *full.Process) pt.Source {
	return pt.NewSoftware(recorded, recorded.Extent().Begin, recorder.Tick(r.config.History/64))
}

func (r recorders) openHardware(p *process, bytes uint64) (pt.Source, error) {
	config, err := hardwareConfig(r.config.PT)
	if err != nil {
		return nil, err
	}
	config.BufferBytes, config.Tracer = bytes, r.tracer
	return pt.OpenHardware(p.PID, config)
}
