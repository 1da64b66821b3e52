package driver

import (
	"slices"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// Park has a paused engine that no process shows get the events of its threads, until Unpark.
func (d *Driver) Park(engine inferior.Process) { d.parked = append(d.parked, engine) }

// Unpark undoes Park, if there was one.
func (d *Driver) Unpark(engine inferior.Process) {
	d.parked = slices.DeleteFunc(d.parked, func(other inferior.Process) bool { return other == engine })
}

// Show parks a paused process's engine, and puts another history in its place. The Points go to that
// if it is of the same program, and are dropped otherwise. A live engine must be shown again before the process is detached or killed.
func (d *Driver) Show(p *Process, engine inferior.Process, sameProgram bool) {
	for key := range p.Points.breakpoints {
		_ = p.Engine.ClearBreakpoint(key.addr, key.hardware) // a history cannot refuse
	}
	for w := range p.Points.watchpoints {
		_ = p.Engine.ClearWatchpoint(w) // likewise
	}
	if !sameProgram {
		p.Points.forget()
	}
	d.Unpark(engine)
	d.Park(p.Engine)
	d.install(p, engine)
}

func (d *Driver) handleParked(event ptrace.Event) error {
	for _, engine := range d.parked {
		if engine.Owns(event.TID) {
			return engine.Handle(event)
		}
	}
	return nil
}
