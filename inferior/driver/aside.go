package driver

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/program"
	"github.com/backstep-dev/backstep/ptrace"
)

// departure is why the driver steps aside from a process: tracing would change what it does.
type departure struct {
	why string // as in "it ..."
	// execStack, unless 0, is the stack pointer after an exec that must be made again.
	execStack arch.Addr
}

// Leaving reports whether a launched program is to run untraced as soon as it is resumed.
func (p *Process) Leaving() bool { return p.departure != nil }

// Untraced reports whether the driver has stepped aside from the process. Its only stop is then its end.
func (p *Process) Untraced() bool {
	switch p.Engine.(type) {
	case *untraced, *released:
		return true
	}
	return false
}

// checkRights follows an exec. It plans a departure if being traced has cost the program its rights.
func (d *Driver) checkRights(p *Process) {
	if p.Untraced() {
		return
	}
	if kind := program.LostRights(p.PID); kind != "" {
		regs, _ := p.Engine.Registers(p.PID) // fails only if it has been killed
		p.departure = &departure{"runs " + kind + ", whose privileges tracing would remove", regs.SP()}
	}
}

// intercept acts on the stops that can make the driver step aside. It reports whether the client is not to hear of this one.
func (d *Driver) intercept(p *Process, stop *inferior.Stop) (bool, error) {
	switch stop.Reason {
	case inferior.Execed:
		d.checkRights(p)
		return p.Leaving() && d.stepAside(p), nil
	case inferior.TraceRequested:
		tracee := d.traceeOf(p, stop)
		writes := stop.Request.Count > 0
		if tracee != nil && writes {
			if _, recorded := tracee.Engine.(inferior.WriteLogger); recorded {
				return d.passWrite(p, tracee, stop)
			}
		}
		if tracee != nil && !writes && !tracee.Untraced() {
			tracee.departure = &departure{why: "is about to get another tracer (ptrace)"}
			if d.stepAside(tracee) && tracee == p {
				return true, nil
			}
		}
		return true, p.Engine.Resume(map[ptrace.TID]inferior.Action{stop.TID: p.steps[stop.TID]})
	}
	return false, nil
}

// traceeOf returns the process of ours that a trace request is for, or nil.
func (d *Driver) traceeOf(p *Process, stop *inferior.Stop) *Process {
	switch request := stop.Request; {
	case request.Tracer != 0:
		// Many programs give leave just in case. A tracer that we trace will be seen to attach.
		tracer := ptrace.TID(request.Tracer)
		if d.Owner(tracer) != nil || !procfs.IsChild(tracer, p.PID) {
			return nil
		}
		return p
	case request.Tracee == 0:
		return p
	}
	named := func(tid ptrace.TID) bool { return procfs.KnownAs(tid, stop.TID, stop.Request.Tracee) }
	for _, other := range d.processes {
		if other != p && slices.ContainsFunc(other.Engine.Threads(), named) {
			return other
		}
	}
	return nil
}

// stepAside carries out a departure, and reports whether the process has gone. One that has not is
// ending, or runs on as it did.
func (d *Driver) stepAside(p *Process) bool {
	leaving := p.departure
	p.departure = nil
	stat, _ := procfs.ReadStat(p.PID) // it is stopped, or has died
	subject := fmt.Sprintf("process %d (%s)", p.PID, stat.Name)
	var handover inferior.Handover
	err := p.Suspend()
	if err == nil {
		handover, err = d.release(p)
	}
	if err != nil {
		if !errors.Is(err, unix.ESRCH) {
			d.Warn(p, fmt.Sprintf("%s %s, but cannot be released: %v", subject, leaving.why, err))
		}
		return false
	}
	d.Warn(p, fmt.Sprintf("%s runs on without backstep: it %s", subject, leaving.why))
	p.Points.forget()
	if p.ownChild {
		d.install(p, &untraced{tracer: d.tracer, pid: p.PID})
	} else {
		d.install(p, &released{pid: p.PID, started: stat.Started, due: time.Now()})
	}
	if !p.ownChild && !d.KeepsOthers {
		d.remove(p)
	} else if d.SteppedAside != nil {
		d.SteppedAside(p)
	}
	d.tracer.Wake() // the client may have nothing left to wait for, or a warning to pass on
	handover.PassReported(nil)
	if leaving.execStack != 0 {
		err = native.DetachAndExec(d.tracer, handover, leaving.execStack)
	} else {
		err = native.Detach(d.tracer, handover)
	}
	if err != nil && !errors.Is(err, unix.ESRCH) {
		d.Warn(p, fmt.Sprintf("%s may not run as it would have: %v", subject, err))
	}
	return true
}
