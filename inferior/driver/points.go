package driver

import (
	"fmt"
	"iter"
	"maps"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
)

// Points are what the client has asked to stop a process: breakpoints, watchpoints and settings.
// They outlive any one engine.
type Points struct {
	engine      inferior.Process
	breakpoints map[breakpointKey]inferior.Breakpoint
	watchpoints map[inferior.Watchpoint]bool
	settings    inferior.Settings
}

type breakpointKey struct {
	addr     arch.Addr
	hardware bool
}

// forget is for when the engine has dropped them all. The maps are new, since a vfork's parent may share one.
func (ps *Points) forget() {
	ps.breakpoints = map[breakpointKey]inferior.Breakpoint{}
	ps.watchpoints = map[inferior.Watchpoint]bool{}
}

// SetBreakpoint inserts a breakpoint, or replaces the one of the same address and kind.
func (ps *Points) SetBreakpoint(b inferior.Breakpoint) error {
	err := ps.engine.SetBreakpoint(b)
	if err == nil {
		ps.breakpoints[breakpointKey{b.Addr, b.Hardware}] = b
	}
	return err
}

// ClearBreakpoint removes a breakpoint, if it is there.
func (ps *Points) ClearBreakpoint(addr arch.Addr, hardware bool) error {
	_, present := ps.Breakpoint(addr, hardware)
	delete(ps.breakpoints, breakpointKey{addr, hardware})
	if err := ps.engine.ClearBreakpoint(addr, hardware); present {
		return err
	}
	return nil
}

// Breakpoint returns the breakpoint of an address and kind, if there is one.
func (ps *Points) Breakpoint(addr arch.Addr, hardware bool) (inferior.Breakpoint, bool) {
	b, present := ps.breakpoints[breakpointKey{addr, hardware}]
	return b, present
}

// Breakpoints yields them all, in no order.
func (ps *Points) Breakpoints() iter.Seq[inferior.Breakpoint] { return maps.Values(ps.breakpoints) }

// SetWatchpoint inserts a watchpoint, unless it is there.
func (ps *Points) SetWatchpoint(w inferior.Watchpoint) error {
	if ps.watchpoints[w] {
		return nil
	}
	err := ps.engine.SetWatchpoint(w)
	if err == nil {
		ps.watchpoints[w] = true
	}
	return err
}

// ClearWatchpoint removes a watchpoint, if it is there.
func (ps *Points) ClearWatchpoint(w inferior.Watchpoint) error {
	if !ps.watchpoints[w] {
		return nil
	}
	delete(ps.watchpoints, w)
	return ps.engine.ClearWatchpoint(w)
}

// Watching reports whether there is any watchpoint.
func (ps *Points) Watching() bool { return len(ps.watchpoints) > 0 }

// Settings returns those in effect.
func (ps *Points) Settings() inferior.Settings { return ps.settings }

// Configure changes some of the settings.
func (ps *Points) Configure(change func(*inferior.Settings)) {
	change(&ps.settings)
	ps.engine.Configure(ps.settings)
}

// moveTo gives them all to an engine that has none, and warns of those that it refuses.
func (ps *Points) moveTo(engine inferior.Process, warn func(string)) {
	ps.engine = engine
	engine.Configure(ps.settings)
	for _, b := range ps.breakpoints {
		if err := engine.SetBreakpoint(b); err != nil {
			warn(fmt.Sprintf("the breakpoint at %v is lost: %v", b.Addr, err))
		}
	}
	for w := range ps.watchpoints {
		if err := engine.SetWatchpoint(w); err != nil {
			warn(fmt.Sprintf("the watchpoint at %v is lost: %v", w.Range.Start, err))
		}
	}
}
