package driver

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

var errUntraced = errors.New("the program runs on without backstep")

// untraced is the engine of a launched program that the driver has stepped aside from. It is still
// the tracer's child, so its end can be reported. It never stops, and nothing of it can be seen.
type untraced struct {
	hidden
	tracer *ptrace.Tracer
	pid    ptrace.TID
	ended  bool
	stops  []inferior.Stop
}

func (u *untraced) PID() ptrace.TID { return u.pid }

func (u *untraced) Threads() []ptrace.TID {
	if u.ended {
		return nil
	}
	return []ptrace.TID{u.pid}
}

func (u *untraced) Owns(tid ptrace.TID) bool { return tid == u.pid && !u.ended }

func (u *untraced) Handle(event ptrace.Event) error {
	switch {
	case event.Gone():
		u.ended, u.stops = true, []inferior.Stop{endOf(event)}
	case event.Kind == ptrace.Signalled: // PTRACE_TRACEME has made us its tracer again
		if event.Signal == unix.SIGTRAP { // as at an exec
			event.Signal = 0
		}
		_ = u.pid.Detach(event.Signal) // fails only if it has been killed
	}
	return nil
}

func (u *untraced) NextStop() (inferior.Stop, bool) {
	if len(u.stops) == 0 {
		return inferior.Stop{}, false
	}
	stop := u.stops[0]
	u.stops = nil
	return stop, true
}

func (u *untraced) Kill() error {
	if u.ended {
		return nil
	}
	u.ended = true
	return u.tracer.Kill(u.pid)
}

// hidden is the rest of that engine.
type hidden struct{}

func (hidden) Registers(ptrace.TID) (regs arch.Registers, err error)   { return regs, errUntraced }
func (hidden) SetRegisters(ptrace.TID, arch.Registers) error           { return errUntraced }
func (hidden) ExtraRegisters(ptrace.TID) (arch.ExtraRegisters, error)  { return nil, errUntraced }
func (hidden) SetExtraRegisters(ptrace.TID, arch.ExtraRegisters) error { return errUntraced }
func (hidden) Siginfo(ptrace.TID) (info ptrace.Siginfo, err error)     { return info, errUntraced }
func (hidden) SetSiginfo(ptrace.TID, ptrace.Siginfo) error             { return errUntraced }
func (hidden) ReadMemory(arch.Addr, []byte) (int, error)               { return 0, errUntraced }
func (hidden) WriteMemory(arch.Addr, []byte) error                     { return errUntraced }
func (hidden) SetBreakpoint(inferior.Breakpoint) error                 { return errUntraced }
func (hidden) ClearBreakpoint(arch.Addr, bool) error                   { return nil }
func (hidden) SetWatchpoint(inferior.Watchpoint) error                 { return errUntraced }
func (hidden) ClearWatchpoint(inferior.Watchpoint) error               { return nil }
func (hidden) Configure(inferior.Settings)                             {}
func (hidden) Resume(map[ptrace.TID]inferior.Action) error             { return nil }
func (hidden) Deadline() (never time.Time)                             { return never }
func (hidden) Pause() error                                            { return nil }
func (hidden) Release() (inferior.Handover, error)                     { return inferior.Handover{}, errUntraced }
