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
	"github.com/backstep-dev/backstep/recorder/pt"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// freezer ends the PT histories and the kernel events, once, when --freeze-on's event happens.
type freezer struct {
	// trigger is nil for an address of the program's.
	trigger *kernel.Trigger
	addr    arch.Addr
	// at is when the event happened, or 0. Once settled, all that follows from it has been done.
	at      clock.Time
	settled bool
}

// freezePeriod is how often a running program's trigger is looked at.
const freezePeriod = 10 * time.Millisecond

// OpenFreezer prepares for Config.FreezeOn, after OpenJournal. The function that it returns undoes that.
func (t *Target) OpenFreezer() (closeFreezer func() error, err error) {
	event, nothing := t.config.FreezeOn, func() error { return nil }
	switch {
	case event == "":
		return nothing, nil
	case t.config.Mode != RecordPT && t.config.Mode != RecordPTSoft && t.journal == nil:
		return nil, errors.New("--freeze-on has nothing to freeze: add --record=pt, --record=pt-soft or --kernel-events")
	case strings.HasPrefix(event, "*") || strings.HasPrefix(event, "0x"):
		if addr, err := strconv.ParseUint(strings.TrimPrefix(event, "*"), 0, 47); err == nil {
			t.freezer = &freezer{addr: arch.Addr(addr)}
			return nothing, nil
		} else if !strings.HasPrefix(event, "*:") {
			return nil, fmt.Errorf("--freeze-on: %q is not an address of the program's, such as 0x401136", event)
		}
	}
	trigger, err := kernel.OpenTrigger(event)
	if err != nil {
		return nil, fmt.Errorf("--freeze-on: %w", err)
	}
	t.freezer = &freezer{trigger: trigger}
	journalBorrow := t.tracer.OnBorrow
	t.tracer.OnBorrow = func(tid ptrace.TID) func() {
		triggerBack, journalBack := trigger.Borrow(tid), func() {}
		if journalBorrow != nil {
			journalBack = journalBorrow(tid)
		}
		return func() { triggerBack(); journalBack() }
	}
	return trigger.Close, nil
}

// armFreezer sets the trigger in a paused process, for the program and the engine that it now has.
func (t *Target) armFreezer(p *process) error {
	f := t.freezer
	if f == nil || f.at != 0 || p.armed == p.engine {
		return nil
	}
	if f.trigger == nil {
		p.armed = p.engine
		return t.setFreezePoint(p)
	}
	var err error
	if p.armed == nil {
		err = f.trigger.Follow(p.engine.Threads())
	}
	if p.armed = p.engine; p.traced() != nil {
		for _, point := range f.trigger.Points {
			err = errors.Join(err, p.traced().FreezeOn(pt.Trigger{Tracepoint: point.ID, Filter: point.Filter}))
		}
	}
	return err
}

// setFreezePoint watches the address with a hardware breakpoint, which needs no code to be there
// yet. It stands in for the client's own, if there is one.
func (t *Target) setFreezePoint(p *process) error {
	f := t.freezer
	return p.underlying().SetBreakpoint(inferior.Breakpoint{Addr: f.addr, Hardware: true, Hit: func(tid ptrace.TID, replaying bool) bool {
		if !replaying && f.at == 0 {
			t.freeze(clock.Now())
		}
		own, set := p.breakpoints[breakpointKey{f.addr, true}]
		return set && own.Holds(tid, replaying)
	}})
}

// keepFreezePoint follows the client's setting or clearing a breakpoint.
func (t *Target) keepFreezePoint(p *process, key breakpointKey) {
	if t.freezer != nil && t.freezer.trigger == nil && key == (breakpointKey{t.freezer.addr, true}) {
		p.armed = nil
	}
}

func (t *Target) freeze(at clock.Time) {
	if t.freezer.at = at; t.journal != nil {
		t.journal.Freeze(at)
	}
	for _, p := range t.processes {
		if traced := p.traced(); traced != nil && len(traced.Threads()) > 0 {
			if err := traced.Freeze(at); err != nil {
				t.remark(p, "backstep: cannot freeze the trace: %v", err)
			}
		}
	}
}

// freezerDeadline returns when checkFreezer is due, or the zero time.
func (t *Target) freezerDeadline() time.Time {
	if t.freezer == nil || t.freezer.settled || t.freezer.trigger == nil {
		return time.Time{}
	}
	return time.Now().Add(freezePeriod)
}

// checkFreezer acts on the event if it has happened. The processes then go on as they were.
func (t *Target) checkFreezer() error {
	f := t.freezer
	if f == nil || f.settled || f.at == 0 && (f.trigger == nil || f.trigger.Fired() == 0) {
		return nil
	}
	f.settled = true
	for _, p := range t.processes {
		if err := p.suspend(); err != nil {
			return err
		}
	}
	if f.at == 0 {
		t.freeze(f.trigger.Fired())
		f.trigger.Stop()
	}
	for _, p := range t.processes {
		t.remark(p, "backstep: frozen at %s, time %v; the program runs on", t.config.FreezeOn, f.at)
		if traced := p.traced(); traced != nil && len(traced.Threads()) > 0 {
			if _, err := traced.Snapshot(); err != nil {
				t.remark(p, "backstep: cannot keep the trace: %v", err)
			}
		}
		if key := (breakpointKey{f.addr, true}); f.trigger == nil && p.breakpoints[key].Addr == 0 {
			_ = p.underlying().ClearBreakpoint(f.addr, true) // it would only cost time
		}
	}
	return nil
}
