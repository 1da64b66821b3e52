package tracing

import (
	"fmt"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// Tracepoint is one location of one of the client's tracepoints.
type Tracepoint struct {
	Enabled bool

	number           int
	addr             arch.Addr
	steps, passCount uint64
	condition        agent.Expression
	actions          []action
	stepActions      []action
	inStepActions    bool     // further actions belong to the while-stepping
	sources          []string // as the client sent them, for the next client

	hits, usage uint64
}

type action struct {
	text string
	// code collects memory and variables. It is nil for the action that collects the registers.
	code agent.Expression
}

// maxNumber is the most that a frame's header can hold.
const maxNumber = 0xffff

// Find parses a tracepoint's number and address, and returns it. If there is none, that is a mistake in args.
func (e *Experiment) Find(args *wire.Args) *Tracepoint {
	if t := e.lookUp(args.Int(), args.Expect(":").Addr()); t != nil {
		return t
	}
	args.Fail("a tracepoint that has been defined")
	return new(Tracepoint)
}

func (e *Experiment) lookUp(number int, addr arch.Addr) *Tracepoint {
	for _, t := range e.tracepoints {
		if t.number == number && t.addr == addr {
			return t
		}
	}
	return nil
}

// Define takes the arguments of a QTDP packet, and reports whether the definition is complete.
func (e *Experiment) Define(args *wire.Args) (complete bool, err error) {
	if args.Accept("-") {
		return e.Find(args).addActions(args.Expect(":"))
	}
	t := &Tracepoint{number: int(args.AtMost(maxNumber)), addr: args.Expect(":").Addr()}
	t.Enabled = args.Expect(":").Letter("ED") == 'E'
	t.steps, t.passCount = args.Expect(":").Number(), args.Expect(":").Number()
	if args.Accept(":X") {
		t.condition = args.Bytecode()
	}
	complete = !args.Accept("-")
	if err := args.End(); err != nil {
		return false, err
	}
	if e.lookUp(t.number, t.addr) != nil {
		return false, fmt.Errorf("tracepoint %d at %v is already defined", t.number, t.addr)
	}
	e.tracepoints = append(e.tracepoints, t)
	return complete, nil
}

func (t *Tracepoint) addActions(args *wire.Args) (complete bool, err error) {
	stepping := args.Accept("S") || t.inStepActions
	var actions []action
	for complete = true; args.More() && complete; complete = !args.Accept("-") {
		before := *args
		code := parseAction(args)
		after := *args
		actions = append(actions, action{strings.TrimSuffix(before.Rest(), after.Rest()), code})
	}
	if err := args.End(); err != nil {
		return false, err
	}
	t.inStepActions = stepping
	if stepping {
		t.stepActions = append(t.stepActions, actions...)
	} else {
		t.actions = append(t.actions, actions...)
	}
	return complete, nil
}

func parseAction(args *wire.Args) agent.Expression {
	switch args.Letter("RMX") {
	case 'R':
		args.Until("MX-") // a mask; a frame has all the registers or none
		return nil
	case 'M':
		base := -1
		if !args.Accept("-1") {
			base = int(int32(args.Number()))
		}
		return agent.TraceAt(base, args.Expect(",").Addr(), args.Expect(",").Number())
	}
	return append(agent.Expression{}, args.Bytecode()...) // not nil, even if it is empty
}

// Probe returns what a target can do by itself for the tracepoints at an address.
func (e *Experiment) Probe(addr arch.Addr) *agent.Probe {
	probe, conditional := &agent.Probe{Samples: true}, true
	for _, t := range e.tracepoints {
		if t.addr != addr || !t.Enabled {
			continue
		}
		if t.condition != nil {
			probe.Conditions = append(probe.Conditions, t.condition)
			probe.Reads = append(probe.Reads, t.condition)
		}
		conditional = conditional && t.condition != nil
		probe.Samples = probe.Samples && t.steps == 0
		for _, a := range t.actions {
			if a.code == nil {
				probe.Vectors = true
			} else {
				probe.Reads = append(probe.Reads, a.code)
			}
		}
	}
	if !conditional {
		probe.Conditions = nil
	}
	if !probe.Samples && !conditional {
		return nil
	}
	return probe
}

// AddSource keeps a piece of the tracepoint's definition in the user's words.
func (t *Tracepoint) AddSource(source string) { t.sources = append(t.sources, source) }

// Usage returns the count of hits, and the bytes that they took.
func (t *Tracepoint) Usage() (hits, bytes uint64) { return t.hits, t.usage }

// UploadTracepoints returns the replies to qTfP and qTsP.
func (e *Experiment) UploadTracepoints() (lines []string) {
	for _, t := range e.tracepoints {
		add := func(kind byte, text string) {
			lines = append(lines, fmt.Sprintf("%c%x:%x:%s", kind, t.number, uint64(t.addr), text))
		}
		definition := fmt.Sprintf("%c:%x:%x", "DE"[digit(t.Enabled)], t.steps, t.passCount)
		if t.condition != nil {
			definition += fmt.Sprintf(":X%x,%x", len(t.condition), []byte(t.condition))
		}
		add('T', definition)
		for _, a := range t.actions {
			add('A', a.text)
		}
		for _, a := range t.stepActions {
			add('S', a.text)
		}
		for _, source := range t.sources {
			add('Z', source)
		}
	}
	return lines
}
