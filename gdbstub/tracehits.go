package gdbstub

import (
	"errors"
	"maps"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/gdbstub/internal/tracing"
)

// A tracepoint collects once for each arrival of a thread: from its breakpoint, or when a step ends on it.
// A thread that stops there meets the breakpoint again when it is resumed, which Server.collected allows for.

// syncTracepoints gives the experiment the breakpoints that it needs, and no others.
func (s *Server) syncTracepoints() error {
	wanted := s.experiment.Addresses()
	var problems []error
	for key, present := range s.sites {
		if present.traced && (!wanted[key.addr] || key.pid != s.traced) {
			problems = append(problems, s.changeSite(key, func(site *site) { site.traced = false }))
		}
	}
	for addr := range wanted {
		problems = append(problems, s.changeSite(siteKey{pid: s.traced, addr: addr}, func(site *site) { site.traced = true }))
	}
	return errors.Join(problems...)
}

func (s *Server) isTraced(key siteKey) bool { return s.sites[key] != nil && s.sites[key].traced }

// tracepointAt returns the thread's pc, if a tracepoint is there.
func (s *Server) tracepointAt(thread Thread) (arch.Addr, bool) {
	pc, err := threadState{s.target, thread}.Register(s.target.Description(thread.PID).PC)
	return arch.Addr(pc), err == nil && s.isTraced(siteKey{pid: thread.PID, addr: arch.Addr(pc)})
}

// passTracepoints collects at a breakpoint, and reports whether the thread is to stop:
// because the client wants that, or to begin stepping, or to have the breakpoints of a finished run removed.
func (s *Server) passTracepoints(thread Thread, addr arch.Addr, wanted bool) bool {
	id := tracing.ThreadID(thread.TID)
	arrived := s.collected[thread] != addr
	delete(s.collected, thread)
	if arrived {
		s.experiment.Hit(id, threadState{s.target, thread}, addr)
	}
	own := !wanted && arrived && (s.experiment.OwesSteps(id) || !s.experiment.Running())
	if own {
		s.ownStops[thread] = HitBreakpoint
	}
	if own || wanted {
		s.collected[thread] = addr
	}
	return own || wanted
}

// traceSample collects from a sample that a thread has left in passing a tracepoint.
func (s *Server) traceSample(thread Thread, replaying bool, sample *agent.Sample) {
	if !replaying {
		s.experiment.Hit(tracing.ThreadID(thread.TID), sampledState{sample, s.target.Description(thread.PID)}, sample.Regs.PC())
	}
}

// sampledState shows a sample to the experiment as if it were the thread.
type sampledState struct {
	*agent.Sample
	description *arch.Description
}

func (s sampledState) Register(number int) (uint64, error) {
	return readRegister(s.description, number, s.Registers)
}

func (s sampledState) Registers(numbers []int) ([]byte, error) {
	return s.description.Read(numbers, &s.Regs, s.XState)
}

// traceStop does what the experiment needs at a stop, and reports whether that was the stop's only purpose.
func (s *Server) traceStop(stop Stop) (own bool, err error) {
	thread := stop.Thread
	reason, expected := s.ownStops[thread]
	delete(s.ownStops, thread)
	if s.traced != thread.PID {
		return expected && reason == stop.Reason, nil
	}
	if stop.Reason == Stepped || stop.Reason == HitWatchpoint {
		id, state := tracing.ThreadID(thread.TID), threadState{s.target, thread}
		s.experiment.Stepped(id, state)
		if pc, traced := s.tracepointAt(thread); traced {
			s.experiment.Hit(id, state, pc)
			s.collected[thread] = pc
		}
	}
	if !s.experiment.Running() {
		err = s.syncTracepoints()
	}
	return expected && reason == stop.Reason, err
}

// prepareTracing changes the actions of threads that a while-stepping has a claim on.
func (s *Server) prepareTracing(actions map[Thread]Action) {
	if !s.experiment.Running() {
		return
	}
	for thread, action := range actions {
		if addr, marked := s.collected[thread]; marked {
			if pc, traced := s.tracepointAt(thread); !traced || pc != addr {
				delete(s.collected, thread)
			}
		}
		if s.experiment.OwesSteps(tracing.ThreadID(thread.TID)) {
			if _, pending := s.ownStops[thread]; !action.Step && !pending {
				s.ownStops[thread] = Stepped
			}
			actions[thread] = Action{Step: true, Signal: action.Signal}
		}
	}
}

// traceEnded stops the experiment if its process has gone. The frames stay.
func (s *Server) traceEnded(pid ID) {
	if pid == s.traced {
		s.experiment.Stop(tracing.Failed, "the process has ended, or run another program")
	}
	maps.DeleteFunc(s.ownStops, func(thread Thread, _ Reason) bool { return thread.PID == pid })
}
