package gdbstub

import (
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
)

// breakpoints are those that the server has put in the target. It evaluates their conditions and commands.
type breakpoints struct {
	*backend
	variables agent.Variables // the trace state variables, which conditions may use
	sites     map[siteKey]site
	watches   map[watchKey]bool
}

type siteKey struct {
	pid      ID
	addr     arch.Addr
	hardware bool
}

// site is one of the target's breakpoints, which the client's breakpoint and tracepoints share.
type site struct {
	client *clientBreakpoint
	tracer siteTracer // nil if no tracepoint is here
}

// siteTracer is told of the threads that reach a site with tracepoints.
type siteTracer interface {
	// pass reports whether the thread is to stop, given whether the client's breakpoint wants that.
	pass(thread Thread, addr arch.Addr, wanted bool) bool
	// probe and sample are for Breakpoint's Probe and Sampled.
	probe(addr arch.Addr) *agent.Probe
	sample(thread Thread, replaying bool, sample *agent.Sample)
}

type clientBreakpoint struct {
	// The breakpoint is hit if any condition holds. It then runs its commands, or stops if it has none.
	conditions, commands []agent.Expression
	// persistent commands go on after the client has left.
	persistent bool
	kind       uint64
}

type watchKey struct {
	pid ID
	Watchpoint
}

func (b *breakpoints) changeWatch(key watchKey, insert bool) error {
	points := b.target.Abilities().Breakpoints
	if !insert {
		delete(b.watches, key)
		return points.ClearWatchpoint(key.pid, key.Watchpoint)
	}
	if b.watches[key] {
		return nil
	}
	err := points.SetWatchpoint(key.pid, key.Watchpoint)
	if err == nil {
		b.watches[key] = true
	}
	return err
}

func (b *breakpoints) setClient(key siteKey, client *clientBreakpoint) error {
	return b.setSite(key, site{client, b.sites[key].tracer})
}

func (b *breakpoints) setTracer(key siteKey, tracer siteTracer) error {
	return b.setSite(key, site{b.sites[key].client, tracer})
}

// setSite replaces a site, and brings the target into line with it. If the target refuses, the old site stays.
func (b *breakpoints) setSite(key siteKey, changed site) error {
	points := b.target.Abilities().Breakpoints
	if changed == (site{}) {
		delete(b.sites, key)
		return points.ClearBreakpoint(key.pid, key.addr, key.hardware)
	}
	breakpoint := Breakpoint{Addr: key.addr, Hardware: key.hardware}
	if changed.client != nil {
		breakpoint.Kind = changed.client.kind
	}
	if changed.tracer != nil || len(changed.client.conditions)+len(changed.client.commands) > 0 {
		breakpoint.Hit = func(thread Thread, replaying bool) bool {
			wanted := changed.client != nil && b.stopsAt(changed.client, thread, replaying)
			if changed.tracer != nil && !replaying {
				return changed.tracer.pass(thread, key.addr, wanted)
			}
			return wanted
		}
	}
	switch {
	case changed.client == nil:
		breakpoint.Probe, breakpoint.Sampled = changed.tracer.probe(key.addr), changed.tracer.sample
	case changed.tracer == nil && len(changed.client.conditions) > 0:
		breakpoint.Probe = &agent.Probe{Conditions: changed.client.conditions}
	}
	err := points.SetBreakpoint(key.pid, breakpoint)
	if err == nil {
		b.sites[key] = changed
	}
	return err
}

// stopsAt evaluates a breakpoint. An expression that fails stops the thread, for the client to look into.
func (b *breakpoints) stopsAt(breakpoint *clientBreakpoint, thread Thread, replaying bool) bool {
	machine := agent.Machine{Target: threadState{b.target, thread}, Variables: b.variables, Output: b.options.Output}
	if replaying {
		machine.Variables, machine.Output = frozenVariables{b.variables}, io.Discard
	}
	holds := len(breakpoint.conditions) == 0
	for i := 0; !holds && i < len(breakpoint.conditions); i++ {
		value, err := machine.Evaluate(breakpoint.conditions[i])
		if err != nil {
			return true
		}
		holds = value != 0
	}
	if !holds || len(breakpoint.commands) == 0 {
		return holds
	}
	return slices.ContainsFunc(breakpoint.commands, func(command agent.Expression) bool { return machine.Run(command) != nil })
}

// frozenVariables ignores assignments.
type frozenVariables struct{ agent.Variables }

func (frozenVariables) SetVariable(int, int64) {}

// persistIn reports whether a process has commands that go on after the client has left.
func (b *breakpoints) persistIn(pid ID) bool {
	for key, site := range b.sites {
		if key.pid == pid && site.client != nil && site.client.persistent {
			return true
		}
	}
	return false
}

// dropClient takes out all but persistent commands, and the tracepoints of a run that goes on.
func (b *breakpoints) dropClient(stillTracing bool) error {
	var problems []error
	for key, site := range b.sites {
		if site.client != nil && !site.client.persistent {
			site.client = nil
		}
		if !stillTracing {
			site.tracer = nil
		}
		problems = append(problems, b.setSite(key, site))
	}
	for key := range b.watches {
		problems = append(problems, b.changeWatch(key, false))
	}
	return errors.Join(problems...)
}

func (b *breakpoints) forgetProcess(pid ID) {
	maps.DeleteFunc(b.sites, func(key siteKey, _ site) bool { return key.pid == pid })
	maps.DeleteFunc(b.watches, func(key watchKey, _ bool) bool { return key.pid == pid })
}
