package native

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/inferior"
)

// SetBreakpoint inserts a breakpoint, or replaces the one of the same address and kind.
func (p *Process) SetBreakpoint(breakpoint inferior.Breakpoint) error {
	if breakpoint.Hardware {
		return p.setHardwareBreakpoint(breakpoint)
	}
	if p.solo != nil && p.solo.lifted != nil { // it may be this one that is lifted
		if err := p.halt((*thread).mayRunCode); err != nil {
			return err
		}
	}
	site, err := p.space.acquire(breakpoint.Addr)
	if err != nil {
		return fmt.Errorf("insert a breakpoint: %w", err)
	}
	site.client = &breakpoint
	return nil
}

// ClearBreakpoint removes a breakpoint. It is no error if there is none, as in a forked child.
func (p *Process) ClearBreakpoint(addr arch.Addr, hardware bool) error {
	if hardware {
		return p.clearHardwareBreakpoint(addr)
	}
	if site := p.space.sites[addr]; site != nil {
		site.client = nil
		p.space.retire(site)
	}
	return nil
}

// hitInt3 reports whether the int3 that a thread has executed is the engine's or the
// client's concern. Exits are those of the range that the thread was running through.
func (p *Process) hitInt3(t *thread, exits []arch.Addr) bool {
	addr := t.regs.PC() - 1
	site := p.space.sites[addr]
	isExit := slices.Contains(exits, addr)
	if site == nil && !isExit || site != nil && site.client == nil && site.original == int3 && !isExit {
		return p.hitUnknownInt3(t, addr)
	}
	if t.excusedAt == addr && site != nil && site.original == int3 {
		t.excusedAt = 0
		return false // the program's own, beneath a breakpoint that it has passed
	}
	t.jump(addr)
	switch {
	case isExit && !t.action.Range.Contains(addr):
		p.keep(t, inferior.Stop{Reason: inferior.Stepped})
	case site == nil:
	case site.client != nil && site.client.Stops(t.tid, false):
		p.keep(t, inferior.Stop{Reason: inferior.HitBreakpoint})
	default:
		t.excusedAt = addr
	}
	return true
}

func (p *Process) hitUnknownInt3(t *thread, addr arch.Addr) bool {
	switch {
	case holds(p.space.memory, addr, int3):
		if !p.settings.ClaimTraps {
			return false
		}
		t.jump(addr)
		p.keep(t, inferior.Stop{Reason: inferior.HitBreakpoint}).claimed = true
	case holds(p.space.memory, addr-1, 0xcd, 3): // int $3
		return false
	default: // it has been removed since
		t.jump(addr)
	}
	return true
}

// passBreakpoint prepares a thread to run the instruction beneath the int3 at its pc. At best
// that takes no further trap. At worst the int3 is lifted for one step, with the other threads halted.
func (p *Process) passBreakpoint(t *thread, how motion) (motion, error) {
	regs, err := t.registers()
	if err != nil {
		return how, err
	}
	site := p.space.sites[regs.PC()]
	if site == nil || t.excusedAt != regs.PC() {
		t.excusedAt = 0
		return how, nil
	}
	if len(t.deliver) > 0 {
		how = oneStep
	}
	inst, code, err := p.space.instruction(site.addr, t.mode())
	if err == nil && !p.settings.InPlace {
		if how != oneStep && p.emulateCall(t, &inst) {
			return how, nil
		}
		if t.detour = p.space.detourAround(site, &inst, code, t.tid); t.detour != nil {
			t.jump(t.detour.slot)
			return how, nil
		}
	}
	if err := p.halt((*thread).mayRunCode); err != nil || !p.startable(t) {
		return how, err
	}
	p.solo, t.lifted = t, site
	p.space.lift(site)
	if isSyscall(&inst) {
		return toSyscall, nil // the others need not wait for the call to return
	}
	return oneStep, nil
}

// emulateCall does a direct call for a thread, since a copy would push the wrong address.
func (p *Process) emulateCall(t *thread, inst *x86.Inst) bool {
	if inst.Flow != x86.Call || inst.OperandSize || len(p.watch.watches) > 0 || t.tid.HasShadowStack() {
		return false
	}
	pc := t.regs.PC()
	back := binary.LittleEndian.AppendUint64(nil, uint64(pc)+uint64(inst.Len))
	if inst.Mode == x86.Mode32 {
		back = back[:4]
	}
	if t.tid.Store(t.regs.SP()-arch.Addr(len(back)), back) != nil {
		return false
	}
	t.regs.Rsp -= uint64(len(back))
	t.jump(inst.Target(pc))
	t.excusedAt = 0
	return true
}

// completeInstruction ends a thread's excuse after a step, unless the instruction has more to repeat.
func (p *Process) completeInstruction(t *thread) {
	if t.excusedAt == t.regs.PC() {
		if inst, _, err := p.space.instruction(t.excusedAt, t.mode()); err == nil && inst.Repeats() {
			return
		}
	}
	t.excusedAt = 0
}

// clearWay undoes what was done to memory for one run of a thread, and returns the exits that it had.
func (p *Process) clearWay(t *thread) []arch.Addr {
	if p.solo == t {
		p.solo = nil
	}
	if site := t.lifted; site != nil {
		t.lifted = nil
		if p.space.sites[site.addr] == site {
			_ = p.space.plant(site) // fails only for code that has been unmapped
		}
	}
	return p.removeExits(t)
}
