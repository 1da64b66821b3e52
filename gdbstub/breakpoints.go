package gdbstub

import (
	"errors"
	"io"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

type siteKey struct {
	pid      ID
	addr     arch.Addr
	hardware bool
}

// site is one of the target's breakpoints, which the client's breakpoint and tracepoints share.
type site struct {
	client *clientBreakpoint
	traced bool
}

type clientBreakpoint struct {
	// The breakpoint is hit if any condition holds. It then runs its commands, or stops if it has none.
	conditions, commands []agent.Expression
	// persistent commands go on after the client has left.
	persistent bool
}

type watchKey struct {
	pid ID
	Watchpoint
}

// The types of a Z packet.
const softwareType, hardwareType = 0, 1

var watchTypes = map[int]Access{2: Write, 3: Read, 4: ReadWrite}

func (s *session) insertPoint(args *wire.Args) error { return s.changePoint(args, true) }
func (s *session) removePoint(args *wire.Args) error { return s.changePoint(args, false) }

func (s *session) changePoint(args *wire.Args, insert bool) error {
	kind := args.Int()
	addr, size := parseSpan(args.Expect(","))
	access, watch := watchTypes[kind]
	var breakpoint *clientBreakpoint
	switch {
	case watch && (size == 0 || addr+arch.Addr(size) < addr):
		args.Fail("a range of at least one byte, inside the address space,")
	case watch:
	case kind != softwareType && kind != hardwareType:
		return errUnsupported
	case insert:
		breakpoint = parseBreakpoint(args)
	}
	thread, err := s.current(args)
	switch {
	case err != nil:
		return err
	case watch:
		return s.changeWatch(watchKey{thread.PID, Watchpoint{arch.Span(addr, size), access}}, insert)
	}
	s.stepOver.notePoint(addr, insert)
	return s.changeSite(siteKey{thread.PID, addr, kind == hardwareType}, func(site *site) { site.client = breakpoint })
}

func parseBreakpoint(args *wire.Args) *clientBreakpoint {
	breakpoint := new(clientBreakpoint)
	list := &breakpoint.conditions
	for args.More() {
		switch {
		case args.Accept(";cmds:"):
			breakpoint.persistent, list = args.Number() != 0, &breakpoint.commands
			args.Expect(",")
		case args.Accept(";"):
		default:
			*list = append(*list, args.Expect("X").Bytecode())
		}
	}
	return breakpoint
}

func (s *Server) changeWatch(key watchKey, insert bool) error {
	points := s.target.Abilities().Breakpoints
	if !insert {
		delete(s.watches, key)
		return points.ClearWatchpoint(key.pid, key.Watchpoint)
	}
	if _, present := s.watches[key]; present {
		return nil
	}
	err := points.SetWatchpoint(key.pid, key.Watchpoint)
	if err == nil {
		s.watches[key] = struct{}{}
	}
	return err
}

// changeSite edits a site, and brings the target into line with it.
func (s *Server) changeSite(key siteKey, edit func(*site)) error {
	points := s.target.Abilities().Breakpoints
	var changed site
	if old := s.sites[key]; old != nil {
		changed = *old
	}
	if edit(&changed); changed == (site{}) {
		delete(s.sites, key)
		return points.ClearBreakpoint(key.pid, key.addr, key.hardware)
	}
	breakpoint := Breakpoint{Addr: key.addr, Hardware: key.hardware}
	if changed.traced || len(changed.client.conditions)+len(changed.client.commands) > 0 {
		breakpoint.Hit = func(thread Thread, replaying bool) bool {
			wanted := changed.client != nil && s.stopsAt(changed.client, thread, replaying)
			if changed.traced && !replaying {
				return s.passTracepoints(thread, key.addr, wanted)
			}
			return wanted
		}
	}
	switch {
	case changed.client == nil:
		breakpoint.Probe, breakpoint.Sampled = s.experiment.Probe(key.addr), s.traceSample
	case !changed.traced && len(changed.client.conditions) > 0:
		breakpoint.Probe = &agent.Probe{Conditions: changed.client.conditions}
	}
	err := points.SetBreakpoint(key.pid, breakpoint)
	if err == nil {
		s.sites[key] = &changed
	}
	return err
}

// stopsAt evaluates a breakpoint. An expression that fails stops the thread, for the client to look into.
func (s *Server) stopsAt(breakpoint *clientBreakpoint, thread Thread, replaying bool) bool {
	machine := agent.Machine{Target: threadState{s.target, thread}, Variables: s.experiment, Output: s.options.Output}
	if replaying {
		machine.Variables, machine.Output = frozenVariables{s.experiment}, io.Discard
	}
	failed := false
	holds := len(breakpoint.conditions) == 0 || slices.ContainsFunc(breakpoint.conditions, func(condition agent.Expression) bool {
		value, err := machine.Evaluate(condition)
		failed = err != nil
		return failed || value != 0
	})
	if !holds || failed || len(breakpoint.commands) == 0 {
		return holds
	}
	return slices.ContainsFunc(breakpoint.commands, func(command agent.Expression) bool { return machine.Run(command) != nil })
}

// frozenVariables ignores assignments.
type frozenVariables struct{ agent.Variables }

func (frozenVariables) SetVariable(int, int64) {}

// threadState shows one thread to agent expressions.
type threadState struct {
	target Target
	thread Thread
}

func (t threadState) Register(number int) (uint64, error) {
	return readRegister(t.target.Description(t.thread.PID), number, t.Registers)
}

func readRegister(description *arch.Description, number int, read func([]int) ([]byte, error)) (uint64, error) {
	if number >= len(description.All) {
		return 0, noSuchRegister(number)
	}
	value, err := read(description.All[number : number+1])
	return arch.Word(value), err
}

func (t threadState) Registers(numbers []int) ([]byte, error) {
	return t.target.ReadRegisters(t.thread, numbers)
}

func (t threadState) ReadMemory(addr arch.Addr, buffer []byte) (int, error) {
	return t.target.ReadMemory(t.thread.PID, addr, buffer)
}

func (s *Server) dropClientBreakpoints() error {
	var problems []error
	for key := range s.sites {
		problems = append(problems, s.changeSite(key, func(site *site) {
			if site.client != nil && !site.client.persistent {
				site.client = nil
			}
			site.traced = site.traced && s.experiment.Running()
		}))
	}
	for key := range s.watches {
		problems = append(problems, s.changeWatch(key, false))
	}
	return errors.Join(problems...)
}
