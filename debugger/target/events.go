package target

import (
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// events is the client's choice of which happenings are stops.
type events struct {
	table  *processTable
	policy gdbstub.EventPolicy
}

// SetEventPolicy applies to every process, and to those that are still to come.
func (e *events) SetEventPolicy(policy gdbstub.EventPolicy) error {
	e.policy = policy
	e.apply(&e.table.driver.Settings)
	for _, p := range e.table.processes {
		p.Points.Configure(e.apply)
	}
	return nil
}

func (e *events) apply(settings *inferior.Settings) {
	settings.PassSignals = 0
	for _, signal := range e.policy.Pass {
		settings.PassSignals = settings.PassSignals.With(signal)
	}
	settings.ThreadEvents, settings.ClaimTraps = e.policy.Threads, e.policy.ClaimTraps
	settings.LibraryBreakpoint = e.policy.LibraryBreakpoint
	settings.StopsAtClone = nil
	if e.policy.Clones != nil {
		settings.StopsAtClone = e.stopsAtClone
	}
}

func (e *events) stopsAtClone(tid ptrace.TID) bool {
	owner := e.table.driver.Owner(tid)
	return owner != nil && e.policy.Clones(thread(owner, tid))
}

// CatchSyscalls picks the system calls that stop a process.
func (e *events) CatchSyscalls(pid gdbstub.ID, catch func(number int) bool) error {
	return e.table.with(pid, func(p *process) error {
		p.Points.Configure(func(s *inferior.Settings) { s.CatchSyscall = catch })
		return nil
	})
}
