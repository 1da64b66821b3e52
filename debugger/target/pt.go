package target

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/pt"
)

func (t *Target) enablePT() {
	t.abilities.Monitor = append(t.abilities.Monitor, gdbstub.MonitorCommand{
		Name: "save-pt", Usage: "FILE", Help: "write the history's control flow as a perf.data with Intel PT", Run: t.forProcess(t.monitorSavePT),
	})
	if t.config.Mode != RecordOff || pt.Probe() == nil {
		t.abilities.BranchTracer = t
	}
}

// Check refuses options that cannot work on this machine, before any process is touched.
func (r *Recording) Check() error {
	if r.Mode != RecordPT {
		if r.PT.Kernel || r.PT.Streaming || len(r.PT.Filters) > 0 {
			return errors.New("--pt-kernel, --pt-stream and --pt-filter need --record=pt")
		}
		return nil
	}
	if err := pt.Probe(); err != nil {
		return fmt.Errorf("--record=pt: %w", err)
	}
	return nil
}

// softwareReach is how far back packets are made in software: by default, about 250 million instructions.
func (t *Target) softwareReach() recorder.Tick { return recorder.Tick(t.config.History / 64) }

func (t *Target) openHardware(p *process, bytes uint64) (pt.Source, error) {
	config := t.config.PT
	config.BufferBytes = bytes
	return pt.OpenHardware(ptrace.TID(p.pid), config)
}

// traced returns the engine of a process that has a PT history, or nil.
func (p *process) traced() *pt.Process {
	traced, _ := p.engine.(*pt.Process)
	return traced
}

// underlying returns the engine below any PT history.
func (p *process) underlying() inferior.Process {
	if traced := p.traced(); traced != nil {
		return traced.Engine()
	}
	return p.engine
}

// startTracing puts a PT history over the engine: the full recorder for packets made in software, or else the native one.
func (t *Target) startTracing(p *process) error {
	const threadsShare = 512 // of --history, for each
	engine := p.engine
	traced, err := pt.Start(engine, pt.Config{
		Bound:    t.config.History,
		Notify:   func(text string) { t.remark(p, "backstep: %s", text) },
		Resuming: func() { t.lendTerminal(p) },
		Open: func() (pt.Source, error) {
			if recorded, ok := engine.(*full.Process); ok {
				return pt.NewSoftware(recorded, recorded.Extent().Begin, t.softwareReach()), nil
			}
			return t.openHardware(p, t.config.History/threadsShare)
		},
	})
	if err != nil {
		return err
	}
	// The history has to hear of the points that are set already.
	for watchpoint := range p.watchpoints {
		err = errors.Join(err, engine.ClearWatchpoint(watchpoint), traced.SetWatchpoint(watchpoint))
	}
	for _, breakpoint := range p.breakpoints {
		err = errors.Join(err, traced.SetBreakpoint(breakpoint))
	}
	traced.Configure(p.settings)
	p.engine = traced
	return err
}

// fallBackToPT traces a process with the native engine that the full recorder cannot have, if --record=auto and the machine allow.
func (t *Target) fallBackToPT(p *process, why error) bool {
	if t.config.Mode != RecordAuto || !slices.Contains(t.processes, p) || pt.Probe() != nil || t.startTracing(p) != nil {
		return false
	}
	t.remark(p, "backstep: recording only control flow, with Intel PT: %v", why)
	return true
}

// runNatively takes a process from the full recorder, which has given up.
func (t *Target) runNatively(p *process, why string) error {
	err := t.swapEngine(p, t.nativeEngine)
	if err == nil {
		t.fallBackToPT(p, errors.New(why))
	}
	return err
}

// pastRegisters reads those registers that a PT history proves.
func (p *process) pastRegisters(tid ptrace.TID, numbers []int) ([]byte, error) {
	regs, known, err := p.traced().PastRegisters(tid)
	if err != nil {
		return nil, err
	}
	var values []byte
	var missing []int
	description := p.description()
	for _, n := range numbers {
		// With no vector state, only a general register can be read.
		if mask, err := description.Read([]int{n}, &known, nil); err != nil || slices.Contains(mask, 0) {
			values, missing = append(values, make([]byte, description.Size(n))...), append(missing, n)
			continue
		}
		value, _ := description.Read([]int{n}, &regs, nil) // as its mask could
		values = append(values, value...)
	}
	if len(missing) > 0 {
		return values, &gdbstub.UnavailableError{Numbers: missing}
	}
	return values, nil
}
