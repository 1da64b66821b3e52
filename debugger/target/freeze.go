package target

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// freezer ends the PT histories and the kernel events, once, when --freeze-on's event happens.
// It is nil without that option, and its methods then do nothing.
type freezer struct {
	table   *processTable
	journal *kernel.Journal // or nil
	event   string
	// trigger is nil for an address of the program's.
	trigger *kernel.Trigger
	addr    arch.Addr
	// at is when the event happened, or 0. Once settled, all that follows from it has been done.
	at      clock.Time
	settled bool
}

// freezePeriod is how often a running program's trigger is looked at.
const freezePeriod = 10 * time.Millisecond

func openFreezer(tracer *ptrace.Tracer, table *processTable, journal *kernel.Journal, options *Recording) (_ *freezer, err error) {
	f := &freezer{table: table, journal: journal, event: options.FreezeOn}
	switch {
	case f.event == "":
		return nil, nil
	case options.Mode != RecordPT && options.Mode != RecordPTSoft && journal == nil:
		return nil, errors.New("--freeze-on has nothing to freeze: add --record=pt, --record=pt-soft or --kernel-events")
	case strings.HasPrefix(f.event, "*:"): // a trace event of any system
	case strings.HasPrefix(f.event, "*") || strings.HasPrefix(f.event, "0x"):
		addr, err := strconv.ParseUint(strings.TrimPrefix(f.event, "*"), 0, 47)
		if err != nil {
			return nil, fmt.Errorf("--freeze-on: %q is not an address of the program's, such as 0x401136", f.event)
		}
		f.addr = arch.Addr(addr)
		return f, nil
	}
	f.trigger, err = kernel.OpenTrigger(f.event)
	if err != nil {
		return nil, fmt.Errorf("--freeze-on: %w", err)
	}
	tracer.OnBorrow(f.trigger.Borrow)
	return f, nil
}

func (f *freezer) close() error {
	if f == nil || f.trigger == nil {
		return nil
	}
	return f.trigger.Close()
}

// arm sets the trigger in a paused process, for the program and the engine that it now has.
func (f *freezer) arm(p *process) (err error) {
	if f == nil || f.at != 0 || p.freezerArmedIn == p.Engine {
		return nil
	}
	isFirst := p.freezerArmedIn == nil
	p.freezerArmedIn = p.Engine
	if f.trigger == nil {
		return f.setBreakpoint(p)
	}
	if isFirst {
		err = f.trigger.Follow(p.Engine.Threads())
	}
	if flow := p.controlFlow(); flow != nil {
		for _, point := range f.trigger.Points {
			err = errors.Join(err, flow.FreezeOn(point))
		}
	}
	return err
}

// setBreakpoint watches the address with a hardware breakpoint, which needs no code to be there
// yet. It stands in for the client's own, if there is one.
func (f *freezer) setBreakpoint(p *process) error {
	return p.underlying().SetBreakpoint(inferior.Breakpoint{Addr: f.addr, Hardware: true, Hit: func(tid ptrace.TID, replaying bool) bool {
		if !replaying && f.at == 0 {
			f.freeze(clock.Now())
		}
		own, set := p.Points.Breakpoint(f.addr, true)
		return set && own.Holds(tid, replaying)
	}})
}

// beforeBreakpointChange has the breakpoint set again if the client's is about to replace it.
func (f *freezer) beforeBreakpointChange(p *process, addr arch.Addr, hardware bool) {
	if f != nil && f.trigger == nil && hardware && addr == f.addr {
		p.freezerArmedIn = nil
	}
}

func (f *freezer) freeze(at clock.Time) {
	f.at = at
	if f.journal != nil {
		f.journal.Freeze(at)
	}
	for _, p := range f.table.processes {
		if flow := p.controlFlow(); flow != nil && len(flow.Threads()) > 0 {
			if err := flow.Freeze(at); err != nil {
				f.table.remark(p.Process, fmt.Sprintf("cannot freeze the trace: %v", err))
			}
		}
	}
}

// deadline returns when check is due, or the zero time.
func (f *freezer) deadline() time.Time {
	if f == nil || f.settled || f.trigger == nil {
		return time.Time{}
	}
	return time.Now().Add(freezePeriod)
}

// check acts on the event if it has happened. The processes then go on as they were.
func (f *freezer) check() error {
	if f == nil || f.settled || f.at == 0 && (f.trigger == nil || f.trigger.Fired() == 0) {
		return nil
	}
	f.settled = true
	for _, p := range f.table.processes {
		if err := p.Suspend(); err != nil {
			return err
		}
	}
	if f.at == 0 {
		f.freeze(f.trigger.Fired())
		f.trigger.Stop()
	}
	for _, p := range f.table.processes {
		f.table.remark(p.Process, fmt.Sprintf("frozen at %s, time %v; the program runs on", f.event, f.at))
		if flow := p.controlFlow(); flow != nil && len(flow.Threads()) > 0 {
			if err := flow.Keep(); err != nil {
				f.table.remark(p.Process, fmt.Sprintf("cannot keep the trace: %v", err))
			}
		}
		if _, wanted := p.Points.Breakpoint(f.addr, true); f.trigger == nil && !wanted {
			_ = p.underlying().ClearBreakpoint(f.addr, true) // it would only cost time
		}
	}
	return nil
}
