//go:build amd64

package pt

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// points remembers the breakpoints and watchpoints that the engine is given, for moves through the past.
type points struct {
	engine      inferior.Process
	at          *cursor
	breakpoints map[breakpointKey]inferior.Breakpoint
	watchpoints []inferior.Watchpoint
}

type breakpointKey struct {
	addr     arch.Addr
	hardware bool
}

// SetBreakpoint implements inferior.Process. In the past it accepts any address, since code may have been there.
func (p *points) SetBreakpoint(b inferior.Breakpoint) error {
	if err := p.engine.SetBreakpoint(b); err != nil {
		if _, unmapped := p.engine.ReadMemory(b.Addr, make([]byte, 1)); !p.at.InPast() || unmapped == nil {
			return err
		}
	}
	p.breakpoints[breakpointKey{b.Addr, b.Hardware}] = b
	return nil
}

// ClearBreakpoint implements inferior.Process.
func (p *points) ClearBreakpoint(addr arch.Addr, hardware bool) error {
	delete(p.breakpoints, breakpointKey{addr, hardware})
	return p.engine.ClearBreakpoint(addr, hardware)
}

// SetWatchpoint implements inferior.Process.
func (p *points) SetWatchpoint(w inferior.Watchpoint) error {
	err := p.engine.SetWatchpoint(w)
	if err == nil {
		p.watchpoints = append(p.watchpoints, w)
	}
	return err
}

// ClearWatchpoint implements inferior.Process.
func (p *points) ClearWatchpoint(w inferior.Watchpoint) error {
	if i := slices.Index(p.watchpoints, w); i >= 0 {
		p.watchpoints = slices.Delete(p.watchpoints, i, i+1)
	}
	return p.engine.ClearWatchpoint(w)
}

func (p *points) hit(tid ptrace.TID, pc arch.Addr) (stop *inferior.Stop) {
	for _, hardware := range []bool{true, false} {
		if b, ok := p.breakpoints[breakpointKey{pc, hardware}]; ok && b.Stops(tid, true) {
			stop = &inferior.Stop{Reason: inferior.HitBreakpoint, TID: tid, Hardware: hardware}
		}
	}
	return stop
}
